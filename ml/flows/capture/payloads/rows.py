"""Parsers' events as rows of the event table."""

from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ml.events.parser import Event
from ml.events.table import LONGEST_TEXT, MOST_ANSWERS, SCHEMA
from ml.flows.capture.meter.arrow_arrays import numbers, strings
from ml.flows.capture.meter.identity_columns import key_columns
from ml.flows.capture.records import KEY

_LARGEST = (1 << 63) - 1


def event_rows(events: list[Event]) -> pa.Table:
    keys = np.frombuffer(bytearray().join([event["key"] for event in events]), KEY)
    swapped = np.array([event["swapped"] for event in events])
    for part in ("high", "low", "port"):
        src, dst = keys[f"src_{part}"], keys[f"dst_{part}"]
        src[swapped], dst[swapped] = dst[swapped], src[swapped]
    columns = key_columns(keys)
    for name in set().union(*events) - {"key", "swapped"}:
        columns[name] = _array([event.get(name) for event in events], SCHEMA.field(name).type)
    arrays = [columns[field.name] if field.name in columns else pa.nulls(len(events), field.type) for field in SCHEMA]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    valid = np.array([value is not None for value in values]) if None in values else None
    if pa.types.is_string(kind):
        return _texts(values if valid is None else [value or "" for value in values], valid)
    if pa.types.is_boolean(kind):
        return numbers(np.array([bool(value) for value in values]), np.int8, valid).cast(kind)
    if pa.types.is_list(kind):
        lists = [value[:MOST_ANSWERS] if value else () for value in values]
        bits = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
        buffers, items = [bits, pa.py_buffer(_offsets(lists))], _texts(list(chain.from_iterable(lists)), None)
        return pa.Array.from_buffers(kind, len(values), buffers, children=[items])
    filled = values if valid is None else [value or 0 for value in values]
    if max(filled) > _LARGEST:
        filled = [min(value, _LARGEST) for value in filled]
    return numbers(np.array(filled), np.int64, valid).view(kind)


def _texts(values: list[str], valid: np.ndarray | None) -> pa.Array:
    joined, offsets = "".join(values), _offsets(values)
    if joined.isascii() and joined.isprintable() and np.diff(offsets).max(initial=0) <= LONGEST_TEXT:
        return strings(joined.encode(), offsets, valid)
    encoded = [(value if value.isprintable() else _escaped(value))[:LONGEST_TEXT].encode() for value in values]
    return strings(b"".join(encoded), _offsets(encoded), valid)


def _escaped(value: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in value[:LONGEST_TEXT])


def _offsets(values: list[Any]) -> np.ndarray:
    return np.fromiter(chain((0,), map(len, values)), np.int32, len(values) + 1).cumsum(dtype=np.int32)
