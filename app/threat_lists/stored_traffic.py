"""Matches new entries against the flows and events that are already stored."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.store import files, incident_history, site
from app.store.database import db, take_lock
from app.store.events import event_files
from app.store.incidents import save_incidents
from app.store.tables import Change, Incident, Run, Segment
from app.store.threat_lists import FOUND_LATER
from ml.correlation import incidents
from ml.detection.contract import Detector
from ml.detection.intel.detector import POLICY
from ml.detection.registry import DETECTORS
from ml.events.storage import read_events
from ml.events.table import no_events
from ml.flows.receipt import Receipt
from ml.flows.storage import FlowFileReader
from ml.flows.table import COMMON, HOST_AND_TIME
from ml.pipeline.files import Scoring

_COLUMNS = (
    *("time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "duration"),
    *(f"{side}_{name}" for side in ("src", "dst") for name in ("packets", "bytes", "flags")),
)
_SCHEMA = pa.schema([(name, COMMON[name].type) for name in _COLUMNS])
_TRIES = 3


def stored_sources() -> list[list[int]]:
    """The ids of each sensor's runs in order, and of each dataset's latest scoring."""
    sources: dict[tuple, list[int]] = {}
    for run in db.session.scalars(sa.select(Run).where(Run.kind.in_(("scoring", "sensor"))).order_by(Run.id)):
        if run.sensor_id:
            sources.setdefault(("sensor", run.sensor_id), []).append(run.id)
        else:
            # The scorings of a dataset that has been deleted are known only by its name and size.
            sources["dataset", run.dataset_id or (run.name, run.flows)] = [run.id]
    return list(sources.values())


def match_source(run_ids: list[int], detector: Detector, on_progress: Callable[[float], None]) -> int:
    """Raise the incidents that a source lacks, and return their number. The caller commits."""
    settings = site.behaviour_settings()
    settings = settings.model_copy(
        update={each.id: getattr(settings, each.id).model_copy(update={"enabled": False}) for each in DETECTORS}
    )
    for tries_left in reversed(range(_TRIES)):
        runs = db.session.scalars(sa.select(Run).where(Run.id.in_(run_ids)).order_by(Run.id)).all()
        if not runs:
            return 0
        stream = _StoredTraffic(runs)
        db.session.commit()
        scoring = Scoring(
            stream, behaviours=settings, extra=[detector], slim=True, optional=True, on_progress=on_progress
        )
        try:
            for _ in scoring:
                pass
        except FileNotFoundError:  # Compaction or retention has replaced a file.
            if not tries_left:
                raise
        else:
            break
    return _save(run_ids, stream, scoring.incidents + scoring.leads)


class _StoredTraffic:
    """A source's flows, and then its events, as the stream that scoring reads."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.receipt, self.fraction_read = Receipt(), 0.0
        self.run_ids, self.starts = [run.id for run in runs], np.cumsum([0, *(run.flows for run in runs[:-1])])
        start_of = dict(zip(self.run_ids, self.starts.tolist(), strict=True))
        query = sa.select(Segment).where(Segment.run_id.in_(start_of)).order_by(Segment.run_id, Segment.first_row)
        self._segments = [(start_of[it.run_id] + it.first_row, it.file) for it in db.session.scalars(query)]
        self._event_files, self._events = [each.file for each in event_files(runs[-1])], no_events()
        self._positions, self._rows = [0], [0]

    def __iter__(self) -> Iterator[pa.Table]:
        yield _SCHEMA.empty_table()
        position = 0
        for done, (start, file) in enumerate(self._segments):
            stored, self.fraction_read = FlowFileReader(files.path_of(file)), done / len(self._segments)
            if set(HOST_AND_TIME) <= set(stored.columns):
                self._positions.append(position)
                self._rows.append(start)
                position += stored.flows
                for _, flows in stored.groups(_COLUMNS):
                    columns = [flows[name] if name in flows.column_names else pa.nulls(len(flows)) for name in _COLUMNS]
                    yield pa.table(columns, _COLUMNS).cast(_SCHEMA)
        for file in self._event_files:
            for self._events in read_events(files.path_of(file)):
                yield _SCHEMA.empty_table()

    def take_events(self) -> pa.Table:
        events, self._events = self._events, no_events()
        return events

    def rows_at(self, positions: Sequence[int] | np.ndarray) -> np.ndarray:
        """The rows, counted through all the runs, of some flows of this stream. Retention leaves gaps in them."""
        segments = np.searchsorted(self._positions, positions, "right") - 1
        return np.asarray(positions, np.int64) + np.subtract(self._rows, self._positions)[segments]


def _save(run_ids: list[int], stream: _StoredTraffic, found: list[incidents.DetectedIncident]) -> int:
    """A title names the host and the entry, so a source that has an incident of that title needs no other."""
    take_lock("incidents")
    ids = next((each for each in stored_sources() if run_ids[0] in each), [])
    own = Incident.run_id.in_(ids) & (Incident.family == POLICY.family) & (Incident.state != "superseded")
    stored = {each.title: each for each in db.session.scalars(sa.select(Incident).where(own).order_by(-Incident.id))}
    new, token = [], FOUND_LATER + secrets.token_hex(4)
    for each in found if ids else ():
        if known := stored.get(each.title):
            _note_earlier(known, each)
            continue
        rows, alerts = stream.rows_at(each.rows), stream.rows_at([row for row, _ in each.alerts])
        place = int(np.searchsorted(stream.starts, rows[0], "right")) - 1 if len(rows) else len(stream.starts) - 1
        start = int(stream.starts[place])
        scored = [(row - start, score) for row, (_, score) in zip(alerts.tolist(), each.alerts, strict=True)]
        new.append((stream.run_ids[place], replace(each, key=f"{token}-{each.key}", rows=rows - start, alerts=scored)))
    for run_id, group in groupby(sorted(new, key=lambda pair: pair[0]), lambda pair: pair[0]):
        if run := db.session.get(Run, run_id):
            save_incidents(run, [each for _, each in group], growing=True)
    return sum(not each.lead for _, each in new)


def _note_earlier(stored: Incident, found: incidents.DetectedIncident) -> None:
    """A sensor may have raised the incident first, knowing only the traffic since the entry was added."""
    if not stored.lead and stored.first_seen and found.first_seen and found.first_seen < stored.first_seen:
        note = f"The first was at {found.first_seen:%Y-%m-%d %H:%M:%S} UTC, and there are {found.flows:,} flows in all."
        change = Change(user=incident_history.SYSTEM, action="found earlier contacts in stored traffic", note=note)
        incident_history.record(change, Incident.id == stored.id)
