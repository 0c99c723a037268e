"""Integers read from a byte buffer. Callers check the bounds."""

import numpy as np

from ml.runtime.jit import int64, step


@step
def u8(data: np.ndarray, at: int) -> int:
    # An unsigned index avoids Numba's check for a negative one.
    return int64(data[np.uint64(at)])


@step
def u16(data: np.ndarray, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@step
def u32(data: np.ndarray, at: int) -> int:
    return u16(data, at) << 16 | u16(data, at + 2)


@step
def i64(data: np.ndarray, at: int) -> int:
    return u32(data, at) << 32 | u32(data, at + 4)


@step
def little16(data: np.ndarray, at: int) -> int:
    return u8(data, at) | u8(data, at + 1) << 8


@step
def little32(data: np.ndarray, at: int) -> int:
    return little16(data, at) | little16(data, at + 2) << 16


@step
def word(data: np.ndarray, at: int, big_endian: bool) -> int:
    return u32(data, at) if big_endian else little32(data, at)


@step
def mix(seed: int, value: int) -> int:
    """Mix a value into a 64-bit hash."""
    product = (seed ^ value) * 0x2545F4914F6CDD1D
    return product ^ (product >> 32 & 0xFFFFFFFF)
