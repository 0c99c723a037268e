"""Turning columns into network inputs.

There are two arrays. *Values* has one float32 column per feature, in real units, with a category as its index and NaN
where missing; the explainers perturb these. *Inputs* are values scaled and one-hot encoded; detectors read these.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from ml.errors import InputError

MAX_CATEGORIES = 16
# Limits the effect of one extreme value on a network, while leaving it far outside the usual range.
MAX_DEVIATIONS = 12.0
LARGEST = 1e30
# On the log scale. Without it, the smallest change in a nearly constant column would look extreme.
MIN_NOVEL_DEVIATION = 0.25


class EncodedFeature(BaseModel):
    """One column, and all that was fitted to encode it."""

    column: str
    categories: list[str] | None = None
    """The commonest categories. Any other, even one first seen when scoring, takes the index after them."""
    fill: float = 0.0
    unit: float = Field(default=1.0, gt=0)
    """Divides values before the signed log, so that a column in seconds spreads as well as one in microseconds."""
    mean: float = 0.0
    deviation: float = Field(default=1.0, gt=0)

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories) + 1


def fit_features(table: pa.Table, *, keep_constant: bool = False) -> list[EncodedFeature]:
    """Fit an encoding to each training column. Constant ones are dropped unless they are kept for novelty detection."""
    features = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        fit = _fit_categories if pa.types.is_string(column.type) else _fit_numbers
        if feature := fit(name, column.drop_null(), keep_constant):
            features.append(feature)
    if not features:
        raise InputError("Every feature has the same value in all training flows, so there is nothing to learn from.")
    return features


def to_values(features: Sequence[EncodedFeature], table: pa.Table) -> np.ndarray:
    values = np.empty((table.num_rows, len(features)), dtype=np.float32, order="F")
    for index, feature in enumerate(features):
        column = table[feature.column]
        if feature.categories is not None:
            known = pa.array(feature.categories, pa.string())
            column = pc.index_in(column.cast(pa.string()), known).fill_null(len(known))
        elif pa.types.is_string(column.type):
            raise InputError(f"The model needs numbers in {feature.column}, but this input holds text there.")
        np.clip(column.to_numpy(), -LARGEST, LARGEST, out=values[:, index], casting="unsafe")
    return values


def to_inputs(features: Sequence[EncodedFeature], values: np.ndarray) -> np.ndarray:
    inputs = np.empty((sum(feature.width for feature in features), len(values)), dtype=np.float32)
    at = 0
    for feature, column in zip(features, np.asfortranarray(values, dtype=np.float32).T, strict=True):
        if feature.categories is None:
            logged = signed_log(np.where(np.isnan(column), feature.fill, column) / feature.unit)
            np.clip((logged - feature.mean) / feature.deviation, -MAX_DEVIATIONS, MAX_DEVIATIONS, out=inputs[at])
        else:
            inputs[at : at + feature.width] = column == np.arange(feature.width)[:, None]
        at += feature.width
    return np.ascontiguousarray(inputs.T)


def per_feature(features: Sequence[EncodedFeature], amounts: np.ndarray) -> np.ndarray:
    """Amounts for each input, along the last axis, summed over the one-hot columns of each category."""
    widths = np.array([feature.width for feature in features])
    return np.add.reduceat(amounts, np.cumsum(widths) - widths, axis=-1)


def hash_values(values: np.ndarray) -> np.ndarray:
    import pandas as pd

    return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


def _fit_numbers(name: str, column: pa.ChunkedArray, keep_constant: bool) -> EncodedFeature | None:
    values = column.to_numpy().astype(np.float64)
    values = values[np.isfinite(values)]
    if not len(values) or (values.min() == values.max() and not keep_constant):
        return None
    unit = float(np.clip(np.quantile(np.abs(values[values != 0]), 0.05), 1e-6, 1.0)) if values.any() else 1.0
    logged = signed_log(values / unit)
    deviation = max(float(logged.std()), MIN_NOVEL_DEVIATION if keep_constant else 1e-6)
    return EncodedFeature(
        column=name, fill=float(np.median(values)), unit=unit, mean=logged.mean(), deviation=deviation
    )


def _fit_categories(name: str, column: pa.ChunkedArray, keep_constant: bool) -> EncodedFeature | None:
    counts = sorted(column.value_counts().to_pylist(), key=lambda entry: (-entry["counts"], entry["values"]))
    if len(counts) < (1 if keep_constant else 2):
        return None
    return EncodedFeature(column=name, categories=[entry["values"] for entry in counts[:MAX_CATEGORIES]])
