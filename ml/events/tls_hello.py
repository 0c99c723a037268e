"""The fields of TLS's two hellos, for kernels. A message lies in `data` from `start` to `end`, and may be cut."""

import numpy as np

from ml.runtime.byte_buffers import u8, u16, u32
from ml.runtime.byte_spans import after, bounds, first_bytes, size_of, span
from ml.runtime.jit import short_kernel, step, subroutine

TLS_1_2, TLS_1_3 = 0x0303, 0x0304
NO_VERSION = -1
_SERVER_NAME, _GROUPS, _POINT_FORMATS, _SIGNATURES, _ALPN, _SUPPORTED_VERSIONS = 0, 10, 11, 13, 16, 43
_MOST_EXTENSIONS = 256
_SESSION_AT = 38
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_IS_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])
_JA4_VERSIONS = np.array([0x0002, 0x0300, 0x0301, 0x0302, 0x0303, 0x0304])
_JA4_NAMES = np.frombuffer(b"s2s31011121300", np.uint8)
_JA4_COUNTS = len("13d1516h2")
_COMMA, _DASH, _SPACE, _UNDERSCORE, _DOMAIN, _ADDRESS = b",- _di"


@step
def room_for_fingerprints(message: int) -> int:
    """All that `read_client_hello` may write."""
    return 12 * size_of(message) + 64


@subroutine
def read_client_hello(data: np.ndarray, message: int, to: int) -> tuple[int, int, int, int, int, int]:
    """The spans of the server's name, the first ALPN, and JA3 and JA4 before hashing; the version; and the new `to`.

    The fingerprints are written at `to`, and a cut hello has none. JA4's three parts are separated by spaces.
    """
    start, end = bounds(message)
    at = start + _SESSION_AT
    at += 1 + u8(data, at) if at < end else 0
    ciphers = span(at + 2, at + 2 + (u16(data, at) if at + 2 <= end else 0))
    at = bounds(ciphers)[1]
    if at >= end:
        return 0, 0, 0, 0, NO_VERSION, to
    extensions = span(min(at + 1 + u8(data, at) + 2, end), end)
    listed, name, alpn = _extension(data, extensions, _SERVER_NAME), 0, 0
    if size_of(listed) > 5:
        name = first_bytes(after(listed, 5), u16(data, bounds(listed)[0] + 3))
    offered = _extension(data, extensions, _ALPN)
    if size_of(offered) > 3 and u8(data, bounds(offered)[0] + 2):
        alpn = first_bytes(after(offered, 3), u8(data, bounds(offered)[0] + 2))
    if end - start < 4 + (u32(data, start) & 0xFFFFFF):
        return name, alpn, 0, 0, NO_VERSION, to

    version, at = NO_VERSION, _write_numbers(data, after(_extension(data, extensions, _SUPPORTED_VERSIONS), 1), to)
    for place in range(to, at, 2):
        version = max(version, u16(data, place))
    version = u16(data, start + 4) if version == NO_VERSION else version
    ciphers = span(to, _write_numbers(data, ciphers, to))
    kinds = span(bounds(ciphers)[1], _write_kinds(data, extensions, bounds(ciphers)[1]))
    ja3 = _ja3(data, span(start + 4, start + 6), ciphers, kinds, extensions, bounds(kinds)[1])
    ja4 = _ja4(data, ciphers, kinds, extensions, bounds(ja3)[1])
    _write_counts(data, bounds(ja4)[0], version, listed != 0, size_of(ciphers) // 2, size_of(kinds) // 2, alpn)
    return name, alpn, ja3, ja4, version, bounds(ja4)[1]


@short_kernel
def read_lone_client_hello(data: np.ndarray, message: int) -> tuple[int, int, int, int, int, int]:
    """The same for Python. `data` has `room_for_fingerprints` after the message."""
    return read_client_hello(data, message, bounds(message)[1])


@step
def chosen_version(data: np.ndarray, message: int) -> int:
    """That of a ServerHello. Drafts of TLS 1.3 have higher numbers than it, and count as it."""
    start, end = bounds(message)
    if end - start <= _SESSION_AT:
        return NO_VERSION
    chosen = _extension(data, after(message, _SESSION_AT + 6 + u8(data, start + _SESSION_AT)), _SUPPORTED_VERSIONS)
    start, end = bounds(chosen if size_of(chosen) else span(start + 4, start + 6))
    version = 0
    for at in range(start, end):
        version = min(version << 8 | u8(data, at), TLS_1_3)
    return version


@step
def _is_grease(number: int) -> bool:
    """Clients send these values at random to keep servers tolerant (RFC 8701). Fingerprints leave them out."""
    return number & 0x0F0F == 0x0A0A and number >> 8 == number & 255


@step
def _following(data: np.ndarray, at: int, end: int) -> int:
    """Where the extension at `at` ends. That is beyond `end` unless it is whole."""
    return at + 4 + (u16(data, at + 2) if at + 4 <= end else 0)


@subroutine
def _extension(data: np.ndarray, extensions: int, kind: int) -> int:
    """The data of the last of this type, or 0."""
    (at, end), found = bounds(extensions), 0
    for _ in range(_MOST_EXTENSIONS):
        following = _following(data, at, end)
        if following > end:
            break
        found, at = span(at + 4, following) if u16(data, at) == kind else found, following
    return found


@step
def _write_kinds(data: np.ndarray, extensions: int, to: int) -> int:
    at, end = bounds(extensions)
    for _ in range(_MOST_EXTENSIONS):
        following = _following(data, at, end)
        if following > end:
            break
        to, at = _write_numbers(data, span(at, at + 2), to), following
    return to


@subroutine
def _write_numbers(data: np.ndarray, numbers: int, to: int) -> int:
    """Copy 16-bit numbers, without GREASE."""
    start, end = bounds(numbers)
    for at in range(start, end - 1, 2):
        if not _is_grease(u16(data, at)):
            data[to], data[to + 1], to = data[at], data[at + 1], to + 2
    return to


@step
def _ja3(data: np.ndarray, version: int, ciphers: int, kinds: int, extensions: int, to: int) -> int:
    groups = span(to, _write_numbers(data, after(_extension(data, extensions, _GROUPS), 2), to))
    formats = after(_extension(data, extensions, _POINT_FORMATS), 1)
    first = to = bounds(groups)[1]
    for numbers, width in ((version, 2), (ciphers, 2), (kinds, 2), (groups, 2), (formats, 1)):
        start, end = bounds(numbers)
        for at in range(start, end, width):
            number, power = u16(data, at) if width == 2 else u8(data, at), 1
            while 10 * power <= number:
                power *= 10
            while power:
                data[to], to, power = _DIGITS[number // power % 10], to + 1, power // 10
            data[to], to = _DASH, to + 1
        to -= end > start
        data[to], to = _COMMA, to + 1
    return span(first, to - 1)


@step
def _ja4(data: np.ndarray, ciphers: int, kinds: int, extensions: int, to: int) -> int:
    """The room for its counts is left empty."""
    start, end = bounds(kinds)
    hashed = start
    for at in range(start, end, 2):
        if u16(data, at) not in (_SERVER_NAME, _ALPN):
            data[hashed], data[hashed + 1], hashed = data[at], data[at + 1], hashed + 2
    signatures = after(_extension(data, extensions, _SIGNATURES), 2) if hashed > start else 0
    signatures = span(to, _write_numbers(data, signatures, to))
    first = bounds(signatures)[1]
    to = _write_hexadecimal(data, _sorted(data, ciphers), first + _JA4_COUNTS, _SPACE)
    to = _write_hexadecimal(data, _sorted(data, span(start, hashed)), to, _SPACE)
    return span(first, _write_hexadecimal(data, signatures, to, _UNDERSCORE) if size_of(signatures) else to)


@step
def _write_counts(data: np.ndarray, to: int, version: int, is_named: bool, ciphers: int, kinds: int, alpn: int) -> None:
    place = 0
    while place < len(_JA4_VERSIONS) and _JA4_VERSIONS[place] != version:
        place += 1
    data[to], data[to + 1] = _JA4_NAMES[2 * place], _JA4_NAMES[2 * place + 1]
    data[to + 2] = _DOMAIN if is_named else _ADDRESS
    for at, count in ((to + 3, min(ciphers, 99)), (to + 5, min(kinds, 99))):
        data[at], data[at + 1] = _DIGITS[count // 10], _DIGITS[count % 10]
    start, end = bounds(alpn)
    first, last = (u8(data, start), u8(data, end - 1)) if alpn else (0, 0)
    if _IS_ALPHANUMERIC[first] and _IS_ALPHANUMERIC[last]:
        data[to + 7], data[to + 8] = first, last
    else:
        data[to + 7], data[to + 8] = _DIGITS[first >> 4], _DIGITS[last & 15]


@subroutine
def _write_hexadecimal(data: np.ndarray, numbers: int, to: int, before: int) -> int:
    start, end = bounds(numbers)
    data[to] = before
    for at in range(start, end):
        data[to + 1], data[to + 2], to = _DIGITS[u8(data, at) >> 4], _DIGITS[u8(data, at) & 15], to + 2
        if (at - start) & 1 and at + 1 < end:
            data[to + 1], to = _COMMA, to + 1
    return to + 1


@subroutine
def _sorted(data: np.ndarray, numbers: int) -> int:
    """Shell's sort, in place."""
    start, end = bounds(numbers)
    gap = size_of(numbers) // 2
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for last in range(start + 2 * gap, end, 2):
            at, number = last, u16(data, last)
            while at - 2 * gap >= start and u16(data, at - 2 * gap) > number:
                data[at], data[at + 1], at = data[at - 2 * gap], data[at - 2 * gap + 1], at - 2 * gap
            data[at], data[at + 1] = number >> 8, number & 255
    return numbers
