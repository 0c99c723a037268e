"""Samples a bounded number of flows into memory, and numbers and labels them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ml.errors import InputError
from ml.flows.receipt import FlowStream, Receipt
from ml.flows.table import LABEL, PIECES, needs_pieces
from ml.preparation.pieces import scored_rows

ROW = "row"
BATCH = 65_536
InputReader = Callable[[pa.Table], pa.Table]
"""Gives the columns that a model learns from, and refuses flows that lack them."""


@dataclass
class InMemoryStream:
    """A table as a stream of flows."""

    flows: pa.Table
    receipt: Receipt = field(default_factory=Receipt)
    fraction_read: float = 0.0

    def __iter__(self) -> Iterator[pa.Table]:
        for start in range(0, self.flows.num_rows, BATCH):
            self.fraction_read = min((start + BATCH) / self.flows.num_rows, 1.0)
            yield self.flows.slice(start, BATCH)


@dataclass
class SiteFlows:
    name: str
    stream: FlowStream
    labels: dict[int, str | None] | None = None
    """By row. If given, even if empty, they take the place of the flows' own."""
    whole: Callable[[], FlowStream] | None = None
    """Opens the flows again, so that their host context is exact in any order."""


def numbered(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Batches with each flow's position in the whole, in a column `row`. Stored flows keep the row that they have."""
    first = 0
    for batch in batches:
        rows = pa.array(np.arange(first, first + batch.num_rows))
        yield batch if ROW in batch.column_names else batch.append_column(ROW, rows)
        first += batch.num_rows


def sample_of(batches: Iterable[pa.Table], most: int, seed: int) -> pa.Table:
    """At most `most` flows, drawn at random and kept in order. Labelled flows are drawn before any other."""
    random, kept, keys = np.random.default_rng(seed), None, np.empty(0)
    for batch in batches:
        keys = np.concatenate([keys, random.random(batch.num_rows) - is_labelled(batch)])
        chosen = np.sort(np.argsort(keys, kind="stable")[:most])
        kept, keys = (batch if kept is None else pa.concat_tables([kept, batch])).take(chosen), keys[chosen]
    if kept is None or not kept.num_rows:
        raise InputError("The input holds no flows; give flows of your network's everyday traffic.")
    return kept


def is_labelled(flows: pa.Table) -> np.ndarray:
    return flows["group"].is_valid().to_numpy() if "group" in flows.column_names else np.zeros(flows.num_rows, bool)


def unlabelled(flows: pa.Table) -> pa.Table:
    return flows.drop_columns([name for name in LABEL if name in flows.column_names])


def labelled_as(flows: pa.Table, labels: Iterable[str | None], groups: Iterable[str | None]) -> pa.Table:
    """Flows with these labels in place of their own."""
    flows = unlabelled(flows).append_column("label", pa.array(labels, pa.string()))
    return flows.append_column("group", pa.array(groups, pa.string()))


def readable_by(dialect: str | None, flows: pa.Table) -> pa.Table:
    """Stored flows without the pieces that were cut for some other model, which would be read in their place."""
    return flows if needs_pieces(dialect) or PIECES not in flows.column_names else flows.drop_columns(PIECES)


def inputs_and_labels(flows: pa.Table, dialect: str | None, reading: InputReader) -> pa.Table:
    """A model's inputs and the labels, one row for each piece if it reads pieces. Any two such tables concatenate."""
    rows, parents = scored_rows(readable_by(dialect, flows))
    labels = (flows[name] if parents is None else flows[name].take(parents) for name in LABEL)
    return labelled_as(reading(rows), *labels)
