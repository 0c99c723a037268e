"""Finds the end of an HTTP message's head, and the headers in it that matter, in one compiled pass."""

import numpy as np

from ml.runtime.byte_buffers import u8
from ml.runtime.jit import short_kernel, step

USED = (
    *(b"host", b"user-agent", b"server", b"content-length", b"content-encoding", b"transfer-encoding"),
    *(b"authorization", b"proxy-authorization"),
)
ABSENT = b"\r"
"""No header's value can be this."""

_SIZES = np.array([len(name) for name in USED])
_LETTERS = np.array([list(name.ljust(_SIZES.max())) for name in USED], np.uint8)
_TAB, _LINE_FEED, _RETURN, _SPACE, _COMMA, _COLON = b"\t\n\r ,:"
_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)


class HeaderReader:
    """Its buffers serve every flow of one capture."""

    def __init__(self) -> None:
        self._spans = np.zeros((len(USED), 2), np.int64)
        self._text = np.zeros(0, np.uint8)
        self._view = self._text.data

    def read(self, data: bytes, is_cut: bool = False) -> tuple[int, list[bytes]]:
        """The head's size, or 0 if it has not ended. Then all header names, joined by commas, and the `USED` values.

        A head that `is_cut` ends with the data. Of a repeated header, the first counts.
        """
        if len(self._view) < 2 * (len(data) + len(USED)):
            self._text = np.zeros(4 * (len(data) + len(USED)), np.uint8)
            self._view = self._text.data
        size, written = _scan(data, is_cut, self._spans, self._text)  # type: ignore[arg-type]
        return size, self._view[:written].tobytes().split(b"\n")


@short_kernel
def _scan(data: np.ndarray, is_cut: bool, spans: np.ndarray, text: np.ndarray) -> tuple[int, int]:
    """Return the head's size and how much of `text` was written, with a line feed between its parts."""
    at, end, written = 0, len(data), 0
    for header in range(len(spans)):
        spans[header, 0] = -1
    while True:
        while at < end and u8(data, at) != _LINE_FEED:
            at += 1
        at = start = at + 1
        # Some clients end their lines without a carriage return.
        blank = at + (u8(data, at) == _RETURN) if at < end else end
        if not is_cut and blank < end and u8(data, blank) == _LINE_FEED:
            end = blank + 1
            break
        if at >= end:
            if is_cut:
                break
            return 0, 0
        while at < end and u8(data, at) not in (_COLON, _SPACE) and not _TAB <= u8(data, at) <= _RETURN:
            at += 1
        name_end, colon = at, _after_blanks(data, at)
        if at == start or colon == end or u8(data, colon) != _COLON:
            continue
        if colon == at or (colon == at + 1 and u8(data, at) == _SPACE):
            text[written] = _COMMA
            written = _copy(data, start, name_end, text, written + (written > 0))
        header = _used_header(data, start, name_end)
        if header >= 0 and spans[header, 0] < 0:
            at = spans[header, 0] = _after_blanks(data, colon + 1)
            while at < end and u8(data, at) not in (_LINE_FEED, _RETURN):
                at += 1
            spans[header, 1] = at
    for header in range(len(spans)):
        text[written], text[written + 1] = _LINE_FEED, _RETURN
        is_absent = spans[header, 0] < 0
        written = written + 2 if is_absent else _copy(data, spans[header, 0], spans[header, 1], text, written + 1)
    return end, written


@step
def _after_blanks(data: np.ndarray, at: int) -> int:
    while at < len(data) and u8(data, at) in (_SPACE, _TAB):
        at += 1
    return at


@step
def _copy(data: np.ndarray, start: int, end: int, text: np.ndarray, to: int) -> int:
    for place in range(end - start):
        text[np.uint64(to + place)] = u8(data, start + place)
    return to + end - start


@step
def _used_header(data: np.ndarray, start: int, end: int) -> int:
    """Its place in `USED`, or -1."""
    for header in range(len(_SIZES)):
        if _SIZES[header] == end - start:
            at = start
            while at < end and _LOWER_CASE[u8(data, at)] == _LETTERS[header, at - start]:
                at += 1
            if at == end:
                return header
    return -1
