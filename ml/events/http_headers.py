"""Finds the end of an HTTP message's head, and the headers in it that matter, in one compiled pass."""

import numpy as np

from ml.runtime.byte_buffers import u8
from ml.runtime.byte_spans import bounds, copy, find, is_space, span
from ml.runtime.jit import step, subroutine

USED = (
    *(b"host", b"user-agent", b"server", b"content-length", b"content-encoding", b"transfer-encoding"),
    *(b"authorization", b"proxy-authorization"),
)
HOST, AGENT, SERVER, LENGTH, ENCODING, TRANSFER, AUTHORIZATION, PROXY_AUTHORIZATION = range(len(USED))

_SIZES = np.array([len(name) for name in USED])
_LETTERS = np.array([list(name.ljust(_SIZES.max())) for name in USED], np.uint8)
_TAB, _LINE_FEED, _RETURN, _SPACE, _COMMA, _COLON = b"\t\n\r ,:"
_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)


@subroutine
def scan_head(data: np.ndarray, unread: int, is_cut: bool, values: np.ndarray, to: int) -> tuple[int, int]:
    """The span of the head, or 0 if it has not ended, and that of all header names, joined by commas.

    The names are written at `to`, and are shorter than `unread`. `values` gets the spans of the `USED` headers, of
    which the first counts if one is repeated. A head that `is_cut` ends with the data.
    """
    first, end = bounds(unread)
    at, written = first, to
    for header in range(len(_SIZES)):
        values[header] = 0
    while True:
        at = start = find(data, at, end, _LINE_FEED) + 1
        # Some clients end their lines without a carriage return.
        blank = at + (u8(data, at) == _RETURN) if at < end else end
        if not is_cut and blank < end and u8(data, blank) == _LINE_FEED:
            return span(first, blank + 1), span(to, written)
        if at >= end:
            return unread if is_cut else 0, span(to, written)
        while at < end and u8(data, at) != _COLON and not is_space(u8(data, at)):
            at += 1
        name_end, colon = at, _after_blanks(data, at, end)
        if at == start or colon == end or u8(data, colon) != _COLON:
            continue
        if colon == at or (colon == at + 1 and u8(data, at) == _SPACE):
            data[written] = _COMMA
            written = copy(data, span(start, name_end), data, written + (written > to))
        header = _used_header(data, start, name_end)
        if header >= 0 and not values[header]:
            at = start = _after_blanks(data, colon + 1, end)
            while at < end and u8(data, at) != _LINE_FEED and u8(data, at) != _RETURN:
                at += 1
            values[header] = span(start, at)


@step
def _after_blanks(data: np.ndarray, at: int, end: int) -> int:
    while at < end and u8(data, at) in (_SPACE, _TAB):
        at += 1
    return at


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
