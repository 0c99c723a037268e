"""Parses delimited rows without quotes, in one pass. On a table of short numbers, Arrow takes three times as long.

A number of up to 15 or 16 digits is one exact division, so it comes out as Arrow's would. Arrow reads any other cell.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.readers.numbers import MISSING
from ml.runtime.kernels import kernel

_SKIPPED, _NUMBER, _TEXT = range(3)
_LINE_END, _MINUS, _POINT, _ZERO = b"\n-.0"
_MOST_DIGITS, _EXACT = 18, 2**53
_POWERS = np.array([float(10**power) for power in range(_MOST_DIGITS + 1)])


def parse_plain_rows(
    text: bytes, separator: str, names: Sequence[str], types: Mapping[str, pa.DataType]
) -> pa.Table | None:
    """The columns in `types`, as float64 or text. None if a row is ragged, or a number is unreadable or mostly odd."""
    data = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
    lines, places = np.count_nonzero(data == _LINE_END), {name: names.index(name) for name in types}
    if lines * len(names) > 2 * len(data):
        return None
    kinds, slots = np.full(len(names), _SKIPPED, np.int8), np.zeros(len(names), np.int64)
    for name, kind in types.items():
        own = _NUMBER if kind == pa.float64() else _TEXT
        slots[places[name]], kinds[places[name]] = np.count_nonzero(kinds == own), own
    # Arrow's allocator reuses its memory, where NumPy's would have the system clear it for every block.
    cells = np.count_nonzero(kinds == _NUMBER) * lines
    numbers = np.frombuffer(pa.allocate_buffer(8 * cells), np.float64).reshape(-1, lines)
    spans, odd = np.empty((np.count_nonzero(kinds == _TEXT), lines, 2), np.int32), np.empty((cells // 2, 4), np.int32)
    rows, count = _split(data, ord(separator), kinds, slots, numbers, spans, odd)
    if rows < 0:
        return None
    odd, written = odd[:count], _texts(data, odd[:count, 2:].copy())
    try:
        values = pc.if_else(pc.is_in(written, pa.array(MISSING)), None, written).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    numbers[odd[:, 0], odd[:, 1]] = values.to_numpy(zero_copy_only=False)
    may_lack = np.bincount(odd[:, 0], minlength=len(numbers)) > 0
    columns = {
        name: pa.array(numbers[slots[at], :rows], from_pandas=bool(may_lack[slots[at]]))
        if kinds[at] == _NUMBER
        else _texts(data, spans[slots[at], :rows])
        for name, at in places.items()
    }
    return pa.table(columns)


def _texts(data: np.ndarray, spans: np.ndarray) -> pa.Array:
    return pa.StringArray.from_buffers(len(spans), *map(pa.py_buffer, _gather(data, spans)))


@kernel
def _split(
    data: np.ndarray,
    separator: int,
    kinds: np.ndarray,
    slots: np.ndarray,
    numbers: np.ndarray,
    spans: np.ndarray,
    odd: np.ndarray,
) -> tuple[int, int]:
    """Return the rows, or -1, and how many numbers are listed in `odd` by their slot, row, start and end."""
    # Numba checks a signed index for being negative at every use.
    at, one = np.uint64(0), np.uint64(1)
    row = count = 0
    while at < np.uint64(len(data)):
        if data[at] == _LINE_END:
            at += one
            continue
        for column in range(len(kinds)):
            start, is_plain = at, False
            if kinds[column] == _NUMBER:
                negative = data[at] == _MINUS
                at += np.uint64(negative)
                whole, digits, before_point = np.int64(0), 0, -1
                while True:
                    digit = np.int64(data[at]) - _ZERO
                    if 0 <= digit <= 9:
                        whole, digits = whole * 10 + digit, digits + 1
                    elif data[at] == _POINT and before_point < 0:
                        before_point = digits
                    else:
                        break
                    at += one
                ends_here = data[at] == separator or data[at] == _LINE_END
                is_plain = bool(ends_here and 0 < digits <= _MOST_DIGITS and whole <= _EXACT)
                if is_plain:
                    value = float(whole) if before_point < 0 else whole / _POWERS[digits - before_point]
                    numbers[slots[column], row] = -value if negative else value
            if not is_plain:
                while data[at] != separator and data[at] != _LINE_END:
                    at += one
                if kinds[column] == _TEXT:
                    spans[slots[column], row, 0], spans[slots[column], row, 1] = start, at
                elif kinds[column] == _NUMBER:
                    if count == len(odd):
                        return -1, 0
                    odd[count, 0], odd[count, 1], odd[count, 2], odd[count, 3] = slots[column], row, start, at
                    count += 1
            if (data[at] == _LINE_END) != (column == len(kinds) - 1):
                return -1, 0
            at += one
        row += 1
    return row, count


@kernel
def _gather(data: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some spans of the data, as the offsets and the bytes of an Arrow array."""
    offsets = np.zeros(len(spans) + 1, np.int32)
    for index in range(len(spans)):
        offsets[index + 1] = offsets[index] + spans[index, 1] - spans[index, 0]
    gathered = np.empty(offsets[-1], np.uint8)
    for index in range(len(spans)):
        for step in range(spans[index, 1] - spans[index, 0]):
            gathered[np.uint64(offsets[index] + step)] = data[np.uint64(spans[index, 0] + step)]
    return offsets, gathered
