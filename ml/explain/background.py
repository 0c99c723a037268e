"""Statistics of a model's benign flows, which every explanation compares a flow with."""

import weakref
from collections.abc import Callable
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ml.detectors.novelty import PORT_COLUMNS
from ml.explain.value_formatting import format_range, format_with_unit
from ml.flows.dialects import describe
from ml.flows.dialects.habit_features import FLAGS
from ml.flows.model_inputs import source_column
from ml.flows.table import plain_name
from ml.preparation.encoding import to_inputs

if TYPE_CHECKING:
    from ml.models.model import TrainedModel

Cached = TypeVar("Cached")
# Nominal columns: they hold numbers, but their order and ranges mean nothing.
NOMINAL_COLUMNS = PORT_COLUMNS | {"Dst Port", "protocol", "Protocol", *FLAGS}
COMMONEST = 3


def per_model(make: Callable[["TrainedModel"], Cached]) -> Callable[["TrainedModel"], Cached]:
    """Cache a function of a model for as long as the model lives."""
    made: dict[int, Cached] = {}

    @wraps(make)
    def kept(model: "TrainedModel") -> Cached:
        if id(model) not in made:
            made[id(model)] = make(model)
            weakref.finalize(model, made.pop, id(model), None)
        return made[id(model)]

    return kept


class BenignBackground:
    """A model's sample of benign flows. Missing values are filled in, as they are for its detectors."""

    def __init__(self, model: "TrainedModel") -> None:
        self.features = model.manifest.features
        self.columns = [describe(feature.column) for feature in self.features]
        self.names = [plain_name(feature.column) for feature in self.features]
        self.nominal = np.array(
            [bool(each.categories) or plain_name(each.column) in NOMINAL_COLUMNS for each in self.features]
        )
        self._fill = np.array([feature.fill for feature in self.features], dtype=np.float32)
        self.flows = self.filled(model.benign)
        self.low, self.typical, self.high = np.percentile(self.flows, (5, 50, 95), axis=0, method="nearest")
        """`typical` is each number's median, and each category's commonest value."""
        for index, feature in enumerate(self.features):
            if feature.categories:
                self.typical[index] = self._commonest(index)[0][0]

    def filled(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), self._fill, values)

    @cached_property
    def inputs(self) -> np.ndarray:
        return to_inputs(self.features, self.flows)

    @cached_property
    def by_typicality(self) -> np.ndarray:
        """The flows, sorted by distance from `typical`. Unlike `typical`, each is a real flow."""
        distances = np.abs(self.inputs - to_inputs(self.features, self.typical[None])).sum(axis=1)
        return self.flows[np.argsort(distances, kind="stable")]

    def representative_flows(self, count: int) -> np.ndarray:
        """A few flows at even intervals of `by_typicality`."""
        return self.by_typicality[((np.arange(count) + 0.5) * len(self.flows) / count).astype(int)]

    @cached_property
    def correlations(self) -> np.ndarray:
        """Spearman's, between every two features."""
        ranks = np.column_stack(
            [np.searchsorted(np.sort(column), column) for column in np.asfortranarray(self.flows).T]
        ).astype(np.float64)
        ranks -= ranks.mean(axis=0)
        ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-9)
        found = ranks.T @ ranks
        np.fill_diagonal(found, 1.0)
        return found

    def tail_shares(self, flow: np.ndarray) -> np.ndarray:
        """For each feature, the share of benign flows with a value as extreme, or for a nominal one the same value."""
        above, below = (self.flows >= flow).mean(axis=0), (self.flows <= flow).mean(axis=0)
        return np.where(self.nominal, (self.flows == flow).mean(axis=0), np.minimum(above, below))

    def name_of(self, index: int, value: float) -> str:
        """One of the model's values, with its unit."""
        if categories := self.features[index].categories:
            return [*categories, "other"][int(value)]
        return self.shown(index, float(value))

    def shown(self, index: int, value: Any) -> str:
        """A value as the source gave it, with its unit."""
        if self.names[index] in FLAGS and value in (0, 1):
            return "yes" if value else "no"
        if self.nominal[index] and isinstance(value, float) and value.is_integer():
            return str(int(value))
        return format_with_unit(value, self.columns[index].unit)

    def entry(self, index: int, value: Any, spellings: dict[str, str]) -> dict[str, Any]:
        """A feature's value and its benign range. `shown` and `usual` are `value` and `benign` with their units."""
        column, low, high = self.columns[index], float(self.low[index]), float(self.high[index])
        if self.nominal[index]:
            common = self._commonest(index)[: 1 if self.features[index].categories else COMMONEST]
            usual = benign = ", ".join(f"{self.name_of(index, code)} ({share:.0%})" for code, share in common)
        else:
            usual, benign = format_range(low, high, column.unit), format_range(low, high, "")
        return {
            "name": self.names[index],
            "column": source_column(self.features[index].column, spellings),
            "value": value,
            "unit": column.unit,
            "meaning": column.meaning,
            "benign": benign,
            "shown": self.shown(index, value),
            "usual": usual,
        }

    def _commonest(self, index: int) -> list[tuple[float, float]]:
        values, counts = np.unique(self.flows[:, index], return_counts=True)
        order = np.argsort(-counts, kind="stable")[:COMMONEST]
        return list(zip(values[order].tolist(), (counts[order] / len(self.flows)).tolist(), strict=True))


background_of = per_model(BenignBackground)
