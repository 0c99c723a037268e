"""64-bit hash keys, for grouping flows by several columns at once."""

import numpy as np

from ml.runtime.kernels import kernel


def key_of(*columns: np.ndarray) -> np.ndarray:
    """One hash key for each row of some integer columns."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        _mix(keys, column.astype(np.uint64))
    return keys


def among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which keys are also among others. Unlike `np.isin` it does not sort, so it takes linear time."""
    numbers, count = number(np.concatenate([others, keys]), len(others))
    found = np.zeros(count + 1, bool)
    found[numbers[: len(others)]] = True
    return found[numbers[len(others) :]]


def last_of_each(keys: np.ndarray) -> np.ndarray:
    """Where each distinct key occurs last, the latest first."""
    numbers, count = number(keys, 0)
    places = np.empty(count, np.int64)
    places[numbers] = np.arange(len(keys))
    return places


@kernel
def _mix(keys: np.ndarray, values: np.ndarray) -> None:
    for index in range(len(keys)):
        key = (keys[index] ^ values[index]) + np.uint64(0x9E3779B97F4A7C15)
        key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys[index] = key ^ (key >> np.uint64(31))


@kernel
def number(keys: np.ndarray, first: int) -> tuple[np.ndarray, int]:
    """Number the distinct keys of `keys[first:]` from 0, and say how many there are.

    A key before `first` gets the number of the equal key after it, or -1 if there is none.
    """
    size = 64
    while size < 3 * (len(keys) - first):
        size *= 2
    slots = np.full(size, -1, np.int32)
    found = np.empty(len(keys) - first, np.uint64)
    numbers = np.empty(len(keys), np.int32)
    count = 0
    for index in range(len(keys) - 1, -1, -1):
        slot = np.int64(keys[index] & np.uint64(size - 1))
        while slots[slot] >= 0 and found[slots[slot]] != keys[index]:
            slot = (slot + 1) & (size - 1)
        if slots[slot] < 0 and index >= first:
            slots[slot], found[count] = count, keys[index]
            count += 1
        numbers[index] = slots[slot]
    return numbers, count


@kernel
def group(numbers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions sorted by number and then by arrival, and where each number's begin. Negative numbers are left out."""
    bounds = np.zeros(count + 2, np.int64)
    for own in numbers:
        if own >= 0:
            bounds[own + 2] += 1
    for own in range(count):
        bounds[own + 2] += bounds[own + 1]
    order = np.empty(bounds[-1], np.int64)
    for index in range(len(numbers)):
        if numbers[index] >= 0:
            order[bounds[numbers[index] + 1]] = index
            bounds[numbers[index] + 1] += 1
    return order, bounds[:-1]
