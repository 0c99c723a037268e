"""Joins a live source's records across its batches."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.coverage import Coverage
from ml.flows.joining.conversations import OPEN_TCP_SECONDS, Conversations
from ml.flows.joining.duplicate_reports import ReporterFilter
from ml.flows.joining.merging import merge
from ml.flows.joining.partial_records import BEGINS, ENDS, FROM_CLIENT, HINTS, RecordSplitting
from ml.flows.records import time_reached

MOST_HELD = 200_000
"""Records that wait for the rest of their conversations. Beyond this, those that are due soonest stop waiting."""
_MOST_RECORDS = 16
"""A waiting conversation with more records than this is kept as one."""
_LONGEST_ACTIVE_TIMEOUT = 3600.0
_CLOCK_RECORDS = 64
_SLACK = 15.0
"""How long after its timeout a source may take to write a record."""
_FILE_ROTATION = 300.0
"""Collectors of one-way records hand over a file this often, so a shorter silence does not mean that traffic ended."""


class LiveJoiner:
    """Batches stamped with a `RecordSplitting` are joined, and any other passes as it is.

    A conversation is returned as a flow once the traffic's time has passed the moment by which its next record would
    have come. Until then it is returned as a checkpoint whenever it grows, as the meter does with open flows.
    """

    def __init__(self) -> None:
        self.held: pa.Table | None = None
        """The records that wait. Feeding them to a new joiner carries on from here."""
        self._reporters = ReporterFilter()
        self._recent_ends = np.empty(0)
        self._clock = self._heard = -np.inf
        self._due = np.inf

    def feed(self, batch: pa.Table, now: float) -> list[pa.Table]:
        """`now` is in seconds, on any clock that runs steadily."""
        if (partial := RecordSplitting.of(batch.schema)) is None or not batch.num_rows:
            return [batch]
        batch = self._reporters.first_reports(batch)
        given: list[pa.Table] = []
        if partial.totals and ENDS in batch.schema.names:
            # The connection's last record will repeat these counts, and may come from another log.
            interim = pc.invert(batch[ENDS]).fill_null(False)
            snapshots, batch = batch.filter(interim), batch.filter(pc.invert(interim))
            if snapshots.num_rows:
                found = _conversations(snapshots, partial)
                given.append(_as_checkpoints(merge(snapshots, found, partial)))
        if not batch.num_rows:
            return given
        if self.held is not None and not _alike(self.held, batch):
            given += self._release(self.held, np.inf)
        arrived = batch.num_rows
        if self.held is not None:
            table = pa.concat_tables([self.held, batch], promote_options="default")
            batch = table.replace_schema_metadata(batch.schema.metadata)
        self._heard = now
        return given + self._release(batch, None, arrived)

    def tick(self, now: float) -> list[pa.Table]:
        """The flows that have become due while the source was silent."""
        if self.held is None or (partial := RecordSplitting.of(self.held.schema)) is None:
            return []
        clock = self._clock + now - self._heard - (_FILE_ROTATION if partial.one_way else 0)
        return self._release(self.held, clock) if clock > self._due else []

    def _release(self, table: pa.Table, clock: float | None, arrived: int = 0) -> list[pa.Table]:
        """The last `arrived` records are new, and set the traffic's time unless `clock` does."""
        partial = RecordSplitting.of(table.schema) or RecordSplitting()
        found = _conversations(table, partial)
        is_new = found.order >= table.num_rows - arrived
        if clock is None:
            ends = found.end[is_new][np.argsort(found.order[is_new])]
            self._recent_ends = np.append(self._recent_ends, ends[~np.isnan(ends)])[-_CLOCK_RECORDS:]
            clock = self._clock = time_reached(self._recent_ends) if len(self._recent_ends) else 0.0

        # A record that continues one cut at the active timeout is written a whole timeout later.
        active = found.each(np.maximum, found.end - found.start).clip(max=_LONGEST_ACTIVE_TIMEOUT)
        # An event that counts nothing, and does not say what it is, may be all that there is of a failed attempt.
        empty = found.each(np.logical_and, found.column("src_bytes", -1) + found.column("dst_bytes", -1) == 0)
        pause = found.longest_pause.clip(max=np.where(empty, max(OPEN_TCP_SECONDS, partial.idle), np.inf))
        pause = np.where(found.closed, partial.idle, pause + active)
        last = found.each(np.maximum, found.end)
        due = last + pause + _SLACK + Coverage.of(table.schema).time_resolution
        # A record dated far ahead would otherwise wait for ever.
        waits = (due > clock) & (last < clock + 24 * _LONGEST_ACTIVE_TIMEOUT)
        waits &= partial.one_way | ~found.declared_over
        compact = found.sizes > _MOST_RECORDS
        latest_first = np.argsort(-due, kind="stable")
        waits[latest_first] &= np.cumsum((np.where(compact, 1, found.sizes) * waits)[latest_first]) <= MOST_HELD

        flows = merge(table, found, partial)
        kept = table.take(np.sort(found.order[(waits & ~compact)[found.number]]))
        if (waits & compact).any():
            kept = pa.concat_tables(
                [_as_records(flows, found).filter(waits & compact), kept], promote_options="default"
            ).replace_schema_metadata(table.schema.metadata)
        self.held, self._due = (kept, due[waits].min()) if kept.num_rows else (None, np.inf)

        counts = sum(found.column(f"{side}_{what}", 0) for side in ("src", "dst") for what in ("packets", "bytes"))
        # A create event counts nothing yet, and would look like an attempt that failed.
        grew = waits & found.each(np.logical_or, is_new & ((counts > 0) | (found.column(ENDS, 1) == 1)))
        by_end = np.argsort(last, kind="stable")
        ended = _as_flows(flows.take(by_end[~waits[by_end]]))
        return [each for each in (ended, _as_checkpoints(flows.filter(grew))) if each.num_rows]


def _conversations(table: pa.Table, partial: RecordSplitting) -> Conversations:
    return Conversations(table, partial, Coverage.of(table.schema).time_resolution)


def _alike(held: pa.Table, batch: pa.Table) -> bool:
    types = dict(zip(held.schema.names, held.schema.types, strict=True))
    same_types = all(types.get(column.name, column.type) == column.type for column in batch.schema)
    return same_types and RecordSplitting.of(held.schema) == RecordSplitting.of(batch.schema)


def _with(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.select([other for other in table.schema.names if other != name]).append_column(name, values)


def _as_records(flows: pa.Table, found: Conversations) -> pa.Table:
    """Merged rows, with the hints that let them stand in for their records."""
    ends = found.column(ENDS, -1, "i1")[found.firsts + found.sizes - 1]
    flows = _with(flows, FROM_CLIENT, pa.repeat(True, flows.num_rows))
    flows = _with(flows, BEGINS, pa.repeat(False, flows.num_rows))
    return _with(flows, ENDS, pa.array(ends == 1, mask=ends < 0))


def _as_flows(table: pa.Table) -> pa.Table:
    table = table.select([name for name in table.schema.names if name not in HINTS])
    return table.replace_schema_metadata(Coverage.of(table.schema).stamped(pa.schema([])).metadata)


def _as_checkpoints(table: pa.Table) -> pa.Table:
    return _with(_as_flows(table), "end_reason", pa.repeat("checkpoint", table.num_rows))
