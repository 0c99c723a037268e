"""Stretches of a byte buffer, for kernels. A span is one integer that holds a start and a size, and 0 is no span."""

import numpy as np

from ml.runtime.byte_buffers import u8
from ml.runtime.jit import step

_SIZE_BITS = 28
_TAB, _RETURN, _SPACE = b"\t\r "


@step
def span(start: int, end: int) -> int:
    return start << _SIZE_BITS | end - start


@step
def size_of(stretch: int) -> int:
    return stretch & (1 << _SIZE_BITS) - 1


@step
def bounds(stretch: int) -> tuple[int, int]:
    start = stretch >> _SIZE_BITS
    return start, start + size_of(stretch)


@step
def first_bytes(stretch: int, most: int) -> int:
    return stretch - max(size_of(stretch) - most, 0)


@step
def after(stretch: int, skipped: int) -> int:
    start, end = bounds(stretch)
    return span(start + min(skipped, end - start), end)


@step
def copy(source: np.ndarray, stretch: int, target: np.ndarray, to: int) -> int:
    """Return where the copy ends."""
    start, end = bounds(stretch)
    for place in range(end - start):
        target[np.uint64(to + place)] = source[np.uint64(start + place)]
    return to + end - start


@step
def find(data: np.ndarray, start: int, end: int, byte: int) -> int:
    """Its first place, or `end`."""
    while start < end and u8(data, start) != byte:
        start += 1
    return start


@step
def after_last(data: np.ndarray, start: int, end: int, byte: int) -> int:
    """The place after its last, or `start`."""
    while end > start and u8(data, end - 1) != byte:
        end -= 1
    return end


@step
def is_space(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _RETURN


@step
def right_stripped(data: np.ndarray, stretch: int) -> int:
    start, end = bounds(stretch)
    while end > start and is_space(u8(data, end - 1)):
        end -= 1
    return span(start, end)


def bytes_at(data: memoryview, stretch: int) -> bytes:
    start, end = bounds(stretch)
    return data[start:end].tobytes()
