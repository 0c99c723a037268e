"""The parts of a DNS message (RFC 1035), for kernels. A message lies in `data` from `start` to `end`."""

import numpy as np

from ml.events.table import MOST_ANSWERS
from ml.flows.capture.meter.identity_columns import format_ipv4, format_ipv6
from ml.runtime.byte_buffers import i64, u8, u16, u32
from ml.runtime.jit import int64, step

HEADER = 12
LONGEST_NAME = 255
A, AAAA, NB, NBSTAT = 1, 28, 32, 33
_NS, _CNAME, _PTR, _MX, _SRV, _DNAME = 2, 5, 12, 15, 33, 39
_MOST_QUESTIONS = 128
_DOT, _SPACE, _UPPER_A, _UPPER_Z, _LOWER_A = b". AZa"


@step
def is_dns(data: np.ndarray, start: int, end: int) -> bool:
    """Whether there is a header with a question or an answer, then a plain name, a type and a known class."""
    if end - start < HEADER + 5:
        return False
    questions, answers = u16(data, start + 4), u16(data, start + 6)
    if not 0 < (questions or answers) <= _MOST_QUESTIONS or u8(data, start + 8) > 1 or u8(data, start + 10):
        return False
    at = start + HEADER
    while at < end and 0 < u8(data, at) < 64:
        at += 1 + u8(data, at)
    if at + 5 > end or u8(data, at):
        return False
    # The top bit is mDNS's.
    return u16(data, at + 3) & 0x7FFF in (1, 3, 4, 254, 255)


@step
def copy_name(data: np.ndarray, start: int, end: int, at: int, text: np.ndarray, to: int) -> tuple[int, int]:
    """Write the name at `at` in lower case. Return where the next field begins, or -1, and where the text ends."""
    after, first = -1, to
    for _ in range(LONGEST_NAME // 2 + 2):
        if at >= end:
            break
        size = u8(data, at)
        if size == 0:
            return at + 1 if after < 0 else after, max(to - 1, first)
        if size >= 0xC0 and at + 2 <= end:
            after, at = at + 2 if after < 0 else after, start + (u16(data, at) & 0x3FFF)
            continue
        if size >= 64 or at + size >= end or to + size - first >= LONGEST_NAME:
            break
        for place in range(size):
            text[to + place] = _lower(u8(data, at + 1 + place))
        text[to + size] = _DOT
        at, to = at + size + 1, to + size + 1
    return -1, first


@step
def decode_netbios_name(text: np.ndarray, first: int, end: int) -> int:
    """Each half of a byte is one letter (RFC 1001). The sixteenth byte names a service, and is left out."""
    last = first
    for place in range(min(15, (end - first) // 2)):
        high, low = u8(text, first + 2 * place) - _LOWER_A, u8(text, first + 2 * place + 1) - _LOWER_A
        letter = (high & 15) << 4 | low & 15
        text[first + place] = _lower(letter)
        if letter not in (0, _SPACE):
            last = first + place + 1
    return last


@step
def copy_answers(
    data: np.ndarray, start: int, end: int, is_netbios: bool, text: np.ndarray, offsets: np.ndarray, count: int
) -> int:
    """Add the addresses and names that were captured to the `count` in `text`, and return how many there now are."""
    at, questions, most = start + HEADER, u16(data, start + 4), count + MOST_ANSWERS
    for number in range(min(questions + u16(data, start + 6), 2 * _MOST_QUESTIONS)):
        while at < end and 0 < u8(data, at) < 64:
            at += 1 + u8(data, at)
        at += 2 if at < end and u8(data, at) else 1
        if number < questions:
            at += 4
            continue
        if at + 10 > end or count == most:
            break
        kind, size, content = u16(data, at), u16(data, at + 8), at + 10
        at, to = content + size, int64(offsets[count])
        if at > end:
            break
        if (kind == A and size == 4) or (is_netbios and kind == NB and size >= 6):
            to = format_ipv4(text, to, u32(data, content + 2 * (kind == NB)))
        elif kind == AAAA and size == 16:
            to = format_ipv6(text, to, i64(data, content), i64(data, content + 8))
        elif kind in (_NS, _CNAME, _PTR, _MX, _SRV, _DNAME) and not is_netbios:
            to = copy_name(data, start, end, content + (2 if kind == _MX else 6 if kind == _SRV else 0), text, to)[1]
        if to > offsets[count]:
            count += 1
            offsets[count] = to
    return count


@step
def _lower(letter: int) -> int:
    return letter + 32 if _UPPER_A <= letter <= _UPPER_Z else letter
