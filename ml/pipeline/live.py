"""Scores flows as they come, and lets incidents grow in place."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ml.detection.model_adapter import BatchScorer

from ml.correlation.correlator import IncidentCorrelator
from ml.correlation.incidents import Incident, worst_first
from ml.detection.rules.engine import Watch
from ml.detection.settings import BehaviourSettings
from ml.flows.addresses import AddressBook
from ml.flows.community import with_community_ids
from ml.flows.context import LATENESS, HostContext, with_context
from ml.flows.keys import key_of
from ml.flows.records import Trait, numbers, placed, time_reached, to_records
from ml.flows.table import CONNECTION, CORE, IDENTITY, SYN, TCP
from ml.pipeline.core import Outcomes, unscored
from ml.pipeline.flow_cache import FlowStateCache

_CLOCK_RECORDS = 64
"""The fewest recent records from which the traffic's time is taken."""


class LiveScoring:
    """Call `feed` about once a second. `model` and `behaviours` may be replaced between calls.

    A flow joins one incident, once, and stays there. It may join while it is still open, through a snapshot, and then
    keeps that behaviour as its family whatever the model says at its end. It may also join after it was returned as
    benign, when a behaviour becomes sure of an attack that the flow began; its row then appears in the incident's
    `rows`. Those hold only the rows added since the incident was last reported, and an open flow has no row yet.
    """

    def __init__(
        self, *, model: BatchScorer | None = None, behaviours: BehaviourSettings | None = None, first_row: int = 0
    ) -> None:
        self.model, self.behaviours, self.next_row = model, behaviours, first_row
        settings = behaviours or BehaviourSettings()
        self._book = AddressBook(settings.home_networks)
        self._watch, self._context = Watch(settings), HostContext(LATENESS)
        self._folder, self._ledger = IncidentCorrelator(self._book, live=True), FlowStateCache()
        # Keys must not repeat when a sensor restarts and carries on with the same table.
        self._run = secrets.token_hex(4)
        self._recent_ends, self._latest = np.empty(0), -np.inf

    def feed(self, batch: pa.Table, now: datetime) -> tuple[pa.Table, list[Incident]]:
        """Take ended flows and snapshots; return the ended flows, scored, and the incidents that are new or changed."""
        settings = self.behaviours or BehaviourSettings()
        self._book.set_home(settings.home_networks)
        self._watch.tune(settings)
        clock, batch = now.timestamp(), unscored(batch)
        snapshot = np.zeros(batch.num_rows, bool)
        if "end_reason" in batch.schema.names:
            snapshot = pc.equal(batch["end_reason"].cast(pa.string()), "checkpoint").fill_null(False).to_numpy()
        ended = batch.filter(~snapshot) if snapshot.any() else batch
        verdicts = self.model.take_in(ended)() if self.model and ended.num_rows else None
        outcomes = Outcomes(ended.num_rows, verdicts, lost=bool(self.model and self.model.warning))

        first_row, self.next_row = self.next_row, self.next_row + ended.num_rows
        records, tickets = self._observe(batch, snapshot, first_row)
        if len(ends := records["end"][placed(records)]):
            self._recent_ends = np.append(self._recent_ends, ends)[-max(len(ends), _CLOCK_RECORDS) :]
            self._latest = time_reached(self._recent_ends)
        entries, _ = self._ledger.get(tickets)
        entries["row"] = records["row"]
        claimed, claims = self._claims(records, tickets, entries["seen"])
        finals = slice(ended.num_rows)
        changed = self._follow_members(records, entries)

        # Claims on flows that end now go through their outcomes, where the model has a say.
        _, own, claim = np.intersect1d(tickets[finals], claims["row"], assume_unique=True, return_indices=True)
        counted = np.flatnonzero(entries["serial"][finals])
        outcomes.blame(own, claims["behaviour"][claim], claims["score"][claim])
        outcomes.uphold(counted, entries["behaviour"][counted], entries["score"][counted])
        serials = outcomes.file(self._folder, records[finals], self.model.groups if self.model else {})
        entries["serial"][finals] |= serials
        worth = (tickets < 0) | (entries["serial"] != 0)
        self._ledger.put(tickets[worth], entries.compress(worth), clock)
        changed.update(np.unique(serials).tolist())
        changed.update(self._file_others(np.delete(claimed, claim), np.delete(claims, claim), clock))

        context = self._context.add(records[finals].compress(placed(records[finals])), self._latest)
        reports = [self._folder.dossiers[serial].report() for serial in changed if serial in self._folder.dossiers]
        if (in_use := self._ledger.tidy(clock)) is not None:
            self._folder.close(min(clock, self._latest) - LATENESS, in_use)
        incidents = worst_first([replace(report, key=f"{self._run}-{report.key}") for report in reports])
        return outcomes.append_to(with_context(with_community_ids(ended), first_row, context)), incidents

    def incidents_of(self, snapshots: pa.Table) -> dict[str, np.ndarray]:
        """For each incident's key, the positions of those earlier snapshots whose flows have joined it."""
        serials = self._ledger.get(_identities(snapshots, to_records(snapshots, 0, self._book)))[0]["serial"]
        return {f"{self._run}-{serial}": np.flatnonzero(serials == serial) for serial in np.unique(serials) if serial}

    def _observe(self, batch: pa.Table, snapshot: np.ndarray, first_row: int) -> tuple[np.ndarray, np.ndarray]:
        """Records and tickets: of the ended flows in order, then of the last snapshot of each open flow."""
        records = to_records(batch, 0, self._book)
        records["row"] = np.where(snapshot, -1, first_row + np.cumsum(~snapshot) - 1)
        records["traits"][snapshot] |= Trait.OPEN
        identities = _identities(batch, records)

        finals, snapshots = np.flatnonzero(~snapshot), np.flatnonzero(snapshot & placed(records))[::-1]
        snapshots = snapshots[np.unique(identities[snapshots], return_index=True)[1]]
        snapshots = np.sort(snapshots[~np.isin(identities[snapshots], identities[finals])])
        entries, known = self._ledger.get(identities[snapshots])
        snapshots = snapshots[np.where(known, entries["row"] < 0, np.cumsum(~known) <= self._ledger.room)]
        entries, known = self._ledger.get(identities[finals])
        awaited = finals[known & (entries["row"] < 0)]
        awaited = awaited[np.unique(identities[awaited], return_index=True)[1]]
        tickets = np.where(snapshot, identities, records["row"])
        tickets[awaited] = identities[awaited]
        index = np.concatenate([finals, snapshots])
        return records.take(index), tickets[index]

    def _claims(self, records: np.ndarray, tickets: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Show flows to the behaviours; return the records now blamed and one claim for each, under its ticket."""
        index = np.flatnonzero(placed(records))
        index = index[np.argsort(records["end"][index], kind="stable")]
        shown, bits = records.take(index), seen[index]
        shown["row"] = tickets[index]
        claimed, claims = self._watch.add(shown, bits, self._latest)
        seen[index] = bits
        return claimed, claims

    def _follow_members(self, records: np.ndarray, entries: np.ndarray) -> set[int]:
        """Bring incidents up to date with the flows that they counted while open, and say which changed."""
        changed = set()
        for serial in np.unique(entries["serial"]).tolist():
            if dossier := self._folder.dossiers.get(serial):
                members = entries["serial"] == serial
                ended, last = members & (records["row"] >= 0), records["end"][members].max()
                if ended.any() or last > dossier.last:
                    dossier.add_rows(records["row"][ended], entries["score"][ended])
                    dossier.last = max(dossier.last, last)
                    changed.add(serial)
        return changed

    def _file_others(self, claimed: np.ndarray, claims: np.ndarray, clock: float) -> list[int]:
        """File the claims on flows that are still open or were returned earlier, unless an incident has them."""
        entries, known = self._ledger.get(claims["row"])
        free = (entries["serial"] == 0) & (known | (claims["row"] >= 0))
        claimed, claims, entries = claimed.compress(free), claims.compress(free), entries.compress(free)
        claimed["row"] = entries["row"]
        outcomes = Outcomes(len(claims))
        outcomes.blame(np.arange(len(claims)), claims["behaviour"], claims["score"])
        entries["serial"] = outcomes.file(self._folder, claimed, {})
        entries["behaviour"], entries["score"] = claims["behaviour"], claims["score"]
        self._ledger.put(claims["row"], entries, clock)
        return np.unique(entries["serial"]).tolist()


def _identities(batch: pa.Table, records: np.ndarray) -> np.ndarray:
    time, src_port, dst_port = (numbers(batch, name, -1, "i8") for name in ("time", "src_port", "dst_port"))
    # The meter may learn which end is the client only after a snapshot, so the identity has no direction.
    ends = key_of(records["src"], src_port) + key_of(records["dst"], dst_port)
    return (key_of(time, records["protocol"], ends) | np.uint64(1 << 63)).view(np.int64)


def warm_up() -> None:
    """Score a made-up scan and discard it, so that the first real attack does not wait for Numba to compile."""
    now = datetime.now(UTC)
    probe = {"time": now, "src_ip": "192.0.2.1", "dst_ip": "192.0.2.2", "protocol": TCP, "src_flags": SYN}
    probe |= dict.fromkeys([*CORE, "dst_flags"], 0) | {"src_packets": 1}
    schema = pa.schema([(column.name, column.type) for column in (IDENTITY | CORE | CONNECTION).values()])
    scan = pa.Table.from_pylist([probe | {"src_port": 40_000, "dst_port": port} for port in range(1, 201)], schema)
    LiveScoring().feed(scan, now)
