"""Events as rows of the event table. Arrays are built from buffers, for the reason that `arrow_arrays` gives."""

from collections.abc import Iterable
from itertools import chain, compress, repeat
from operator import is_not
from typing import Any

import numpy as np
import pyarrow as pa

from ml.events.parser import Event
from ml.events.table import LONGEST_TEXT, MOST_ANSWERS, SCHEMA
from ml.flows.capture.meter.arrow_arrays import bits, numbers, strings
from ml.flows.capture.meter.identity_columns import key_columns
from ml.flows.capture.records import KEY

_LARGEST = (1 << 63) - 1


def event_rows(events: list[Event]) -> pa.Table:
    """Parsers' events, to which their readers have added `key` and `swapped`."""
    keys = np.frombuffer(bytearray().join([event.pop("key") for event in events]), KEY)
    return event_table(keys, _flags([event.pop("swapped") for event in events]), columns_of(events))


def columns_of(events: list[Event]) -> dict[str, pa.Array]:
    values = {name: list(map(dict.get, events, repeat(name))) for name in set().union(*events)}
    return {name: _array(own, SCHEMA.field(name).type) for name, own in values.items()}


def event_table(keys: np.ndarray, swapped: np.ndarray, columns: dict[str, pa.Array]) -> pa.Table:
    """Add the flows' identity, with the ends exchanged where `swapped`, and the columns that are all null."""
    for part in ("high", "low", "port"):
        src, dst = keys[f"src_{part}"], keys[f"dst_{part}"]
        src[swapped], dst[swapped] = dst[swapped], src[swapped]
    columns = columns | key_columns(keys)
    arrays = [columns[field.name] if field.name in columns else pa.nulls(len(keys), field.type) for field in SCHEMA]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def chosen(options: list[Any], choices: np.ndarray) -> pa.Array:
    return _array(options, pa.string()).take(numbers(choices, np.int32))


def marks(marked: np.ndarray) -> pa.Array:
    """True or null."""
    return pa.Array.from_buffers(pa.bool_(), len(marked), [bits(marked), bits(marked)])


def lists(items: pa.Array, offsets: np.ndarray, valid: np.ndarray | None) -> pa.Array:
    buffers = [bits(valid), pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


def printable_texts(
    text: np.ndarray, offsets: np.ndarray, valid: np.ndarray | None = None, kept: slice = slice(LONGEST_TEXT)
) -> pa.Array:
    """Bytes from the network as a column. `kept` is the part that stays of a text that is too long."""
    joined, sizes = text[: offsets[-1]].tobytes(), np.diff(offsets)
    is_odd = sizes > LONGEST_TEXT
    is_odd[np.searchsorted(offsets, np.flatnonzero(text[: offsets[-1]] - np.uint8(32) >= 95), "right") - 1] = True
    pieces, done = [], 0
    for row in np.flatnonzero(is_odd).tolist():
        start, end = offsets[row : row + 2].tolist()
        piece = _printable(joined[start:end].decode("utf-8", "backslashreplace"))[kept].encode()
        pieces += [joined[done:start], piece]
        done, sizes[row] = end, len(piece)
    return strings(b"".join([*pieces, joined[done:]]), np.concatenate([[0], sizes.cumsum()]), valid)


def domain_names(text: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """A name that escapes make too long loses its start, because its end says whose it is."""
    return printable_texts(text, offsets, kept=slice(-LONGEST_TEXT, None))


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_string(kind):
        # Texts repeat, so each distinct one is checked and encoded once.
        places = {text: place for place, text in enumerate(dict.fromkeys(values))}
        distinct = texts([text or "" for text in places], _flags(map(is_not, places, repeat(None))))
        return distinct.take(numbers(np.fromiter(map(places.__getitem__, values), np.int32, len(values)), np.int32))
    if pa.types.is_boolean(kind):
        return marks(_flags(map(bool, values)))
    valid = _flags(map(is_not, values, repeat(None)))
    if pa.types.is_list(kind):
        cut = [value[:MOST_ANSWERS] if value else () for value in values]
        return lists(texts(list(chain.from_iterable(cut))), _offsets(cut), valid)
    filled, given = np.zeros(len(values), np.int64), list(compress(values, valid.data))
    try:
        filled[valid] = np.fromiter(given, np.int64, len(given))
    except OverflowError:
        filled[valid] = [min(value, _LARGEST) for value in given]
    return numbers(filled, np.int64, valid).view(kind)


def _flags(values: Iterable[bool]) -> np.ndarray:
    return np.frombuffer(bytes(values), bool)


def texts(values: list[str], valid: np.ndarray | None = None) -> pa.Array:
    offsets = _offsets(values)
    if np.diff(offsets).max(initial=0) > LONGEST_TEXT:
        return texts([value[:LONGEST_TEXT] for value in values], valid)
    joined = "".join(values)
    if joined.isascii() and joined.isprintable():
        return strings(joined.encode(), offsets, valid)
    encoded = [_printable(value)[:LONGEST_TEXT].encode() for value in values]
    return strings(b"".join(encoded), _offsets(encoded), valid)


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _offsets(values: list[Any]) -> np.ndarray:
    return np.fromiter(chain((0,), map(len, values)), np.int32, len(values) + 1).cumsum(dtype=np.int32)
