"""Finished flows as rows of the standard profile."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ml.flows.capture.meter.arrow_arrays import numbers, strings
from ml.flows.capture.meter.identity_columns import identity_columns
from ml.flows.capture.meter.statistics import both_ways, summarize
from ml.flows.capture.records import END_REASONS, SECOND
from ml.flows.dialects.flowglass import COLUMNS, COUNTED_FLAGS, SIDES
from ml.flows.table import plain_name

_REASONS = strings("".join(END_REASONS).encode(), np.cumsum([0, *map(len, END_REASONS)]))


def shared_columns(flows: np.ndarray) -> dict[str, pa.Array]:
    """The identity and core columns, which both profiles have."""
    return identity_columns(flows) | {
        "duration": numbers((flows["last"] - flows["first"]) / SECOND, np.float64),
        **{f"{side}_packets": numbers(flows[side]["length"]["count"], np.int64) for side in SIDES},
        **{f"{side}_bytes": numbers(flows[side]["length"]["total"], np.int64) for side in SIDES},
    }


def standard_rows(flows: np.ndarray) -> pa.Table:
    statistics = dict(_statistics(flows))
    return pa.table(
        shared_columns(flows)
        | {f"{side}_flags": numbers(flows[side]["flags"], np.int32) for side in SIDES}
        | {"end_reason": _REASONS.take(numbers(flows["reason"], np.int32))}
        | {name: numbers(statistics[plain_name(name)], np.float64) for name in COLUMNS}
    )


def _statistics(flows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    summaries = {"length": summarize(both_ways(flows))}
    summaries |= {name: summarize(flows[name], SECOND) for name in ("gap", "active", "idle")}
    yield "idle_count", flows["idle"]["count"]
    for name in SIDES:
        side = flows[name]
        summaries |= {f"{name}_length": summarize(side["length"]), f"{name}_gap": summarize(side["gap"], SECOND)}
        yield from ((f"{name}_{field}", side[field]) for field in ("data_packets", "header_bytes", "first_window"))
        yield from ((f"{name}_{flag}_packets", side[flag]) for flag in COUNTED_FLAGS)
        yield from ((f"{name}_ttl_{end}", side[f"{end}_ttl"]) for end in ("min", "max"))
    for name, summary in summaries.items():
        yield from ((f"{name}_{statistic}", values) for statistic, values in summary._asdict().items())
