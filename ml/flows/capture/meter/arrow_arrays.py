"""Arrow arrays straight from NumPy buffers. `pyarrow.array` would import pandas, which metering does not need."""

import numpy as np
import pyarrow as pa


def numbers(values: np.ndarray, kind: np.typing.DTypeLike, valid: np.ndarray | None = None) -> pa.Array:
    values = np.ascontiguousarray(values, kind)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bits(valid), pa.py_buffer(values)])


def strings(text: np.ndarray | bytes, offsets: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    bounds = pa.py_buffer(offsets.astype(np.int32))
    return pa.StringArray.from_buffers(len(offsets) - 1, bounds, pa.py_buffer(text), bits(valid))


def bits(valid: np.ndarray | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
