"""Scores a sensor's flows and events, and stores them: in few files, with little delay, and exactly once."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from ipaddress import ip_network
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.sensors.batches import no_flows
from app.sensors.packet_pinning import MOST_PINS_WAITING, PacketPinner
from app.sensors.pushes import held_records, replace_held_records
from app.sensors.registrations import latest_run
from app.store import files, site, tables
from app.store.database import changed, db, now
from app.store.events import add_event_file
from app.store.incidents import save_incidents
from app.store.models import loaded
from app.store.runs import add_segment
from app.store.tables import Run, Sensor, StoredModel
from app.store.tables.sensors import Push
from app.store.threat_lists import current_detectors
from ml.correlation.incidents import DetectedIncident, worst_first
from ml.detection.model_adapter import BatchScorer
from ml.detection.source_blind_spots import partial_blind_spots
from ml.errors import InputError
from ml.events.storage import in_time_order, write_events
from ml.events.table import no_events
from ml.flows.capture.live.packet_buffer import PacketBuffer
from ml.flows.joining.live import LiveJoiner
from ml.flows.storage import write_table
from ml.flows.table import PIECES, needs_pieces
from ml.pipeline.live import LiveScoring
from worker.attempt import Superseded
from worker.sensors.restart import RestartState

# How long flows may wait in memory. A new incident is stored at once.
QUIET_SECONDS = 15
GROWING_SECONDS = 3
MOST_WAITING = 100_000


@dataclass
class _Batch:
    """What goes into one transaction."""

    flows: list[pa.Table] = field(default_factory=list)
    events: list[pa.Table] = field(default_factory=list)
    incidents: dict[str, DetectedIncident] = field(default_factory=dict)
    """Leads too."""
    pushes: list[str] = field(default_factory=list)
    """The files that the flows came from."""
    kept: list[str] = field(default_factory=list)
    """The files that the last try at storing it made."""
    held: pa.Table | None = None
    """The records that waited for the rest of their conversations when it was closed."""
    replaced: str | None = None
    """The file of the records that waited before."""

    @property
    def raised(self) -> dict[str, DetectedIncident]:
        """The incidents without the leads, which interrupt nobody and so can wait."""
        return {key: incident for key, incident in self.incidents.items() if not incident.lead}

    def __bool__(self) -> bool:
        return bool(self.flows or self.events or self.incidents or self.pushes)


class SensorRecorder:
    """A sensor's runs, one for each model in turn. Scoring numbers its rows through all of them.

    `add` needs no database. The other methods may be called again after the database or the disk has failed them.
    """

    def __init__(self, sensor: Sensor, own: sa.ColumnElement[bool], buffer: PacketBuffer | None = None) -> None:
        """`own` holds for the sensor's row while this process is the one that may write."""
        self._sensor_id, self._own, self._saves = sensor.id, own, sensor.saves
        self._scoring = LiveScoring(behaviours=site.behaviour_settings())
        self._scoring.extra = current_detectors()
        home = sensor.visibility.get("inferred_home", {})
        self._scoring.inferred_home.update({ip_network(network): why for network, why in home.items()})
        self._resumed = RestartState(self._scoring, self._runs(), sensor.warning)
        self._pinner = PacketPinner(buffer, self._resumed.incidents_of) if buffer else None
        self._model: tuple[int, str] | tuple[()] | None = None
        self._scorer: BatchScorer | None = None
        self._unloadable: str | None = None
        self._refusal: str | None = None
        self._open, self._closed = _Batch(), _Batch()
        self._growing: set[str] = set()
        self._stored = -np.inf
        self._reads_packets = False
        self._joiner, self._stored_held = LiveJoiner(), held_records(sensor.id)
        self.obey(sensor)
        if self._stored_held is not None:
            self.add(self._stored_held)

    @property
    def warning(self) -> str | None:
        return self._unloadable or self._refusal or (self._scorer.warning if self._scorer else None)

    @property
    def has_model(self) -> bool:
        return self._scorer is not None

    @property
    def has_stored(self) -> bool:
        return self._stored > -np.inf

    @property
    def is_full(self) -> bool:
        waiting = (self._open.flows + self._closed.flows, self._open.events + self._closed.events)
        return any(sum(map(len, tables)) > MOST_WAITING for tables in waiting)

    @property
    def is_joining(self) -> bool:
        return self._joiner.held is not None

    @property
    def pushes(self) -> list[str]:
        """The pushed files that have been scored, and not yet stored."""
        return self._closed.pushes + self._open.pushes

    def obey(self, sensor: Sensor) -> None:
        """Take up the settings, the threat lists and the sensor's model. Open flows and live incidents carry on."""
        self._scoring.behaviours, self._scoring.extra = site.behaviour_settings(), current_detectors()
        if self._scoring.extra:
            self._resumed.take_up_later_finds(self._runs())
        self._reads_packets = bool(sensor.interface) or sensor.health.get("event_drops") is not None
        model = sensor.model
        if (wanted := (model.id, model.file) if model else ()) == self._model:
            return
        self.store()
        try:
            scorer, self._unloadable = loaded(model).scorer() if model else None, None
        except InputError as error:
            self._unloadable = f"Its model cannot be loaded, so the behaviours work alone. {error}"
            model = scorer = None
        self._begin_run(sensor, model)
        self._model, self._scorer, self._refusal = wanted, scorer, None

    def add(
        self, batch: pa.Table, events: pa.Table | None = None, push: str | None = None, *, skips_model: bool = False
    ) -> None:
        """Events are scored at once, even if the flows wait for the rest of their conversations."""
        first, *others = self._joiner.feed(batch, time.monotonic()) or [no_flows()]
        self._score(first, events, skips_model)
        for flows in others:
            self._score(flows, None, skips_model)
        self._open.pushes += [push] if push else []

    def _score(self, batch: pa.Table, events: pa.Table | None = None, skips_model: bool = False) -> None:
        events = events or no_events()
        if self._pinner:
            self._pinner.remember(batch)
        self._scoring.model = None if skips_model else self._scorer
        try:
            flows, incidents = self._scoring.feed(batch, now(), events)
            self._refusal = None if flows.num_rows and not skips_model else self._refusal
        except InputError as error:
            self._scoring.model = None
            flows, incidents = self._scoring.feed(batch, now(), events)
            self._refusal = f"Its model cannot read these flows, so the behaviours work alone. {error}"
        if PIECES in flows.column_names and not (self._scorer and needs_pieces(self._scorer.dialect)):
            flows = flows.drop_columns(PIECES)
        self._open.flows += [flows] if flows.num_rows else []
        self._open.events += [events] if events else []
        for incident in filter(None, map(self._resumed.translate, incidents + self._scoring.leads)):
            earlier = self._open.incidents.get(incident.key, incident).rows
            self._open.incidents[incident.key] = replace(incident, rows=np.union1d(earlier, incident.rows))

    def store_if_due(self, *, pins: bool = True) -> None:
        for flows in self._joiner.tick(time.monotonic()):
            self._score(flows)
        patience = GROWING_SECONDS if self._open.raised or self._open.pushes else QUIET_SECONDS
        due = time.monotonic() - self._stored > patience
        if due or self._closed or self.is_full or not self._growing.issuperset(self._open.raised):
            self._store()
        if self._pinner and pins:
            self._pinner.pin(within_share=True)

    def store(self) -> None:
        self._store()
        if self._pinner:
            self._pinner.pin()

    def _store(self) -> None:
        while self._closed or self._open:
            # Nothing is added to a batch after a failed try, since its commit may have succeeded.
            if not self._closed:
                self._closed, self._open = self._open, _Batch()
                self._closed.held = self._joiner.held
            batch = self._closed
            saves = db.session.scalar(sa.select(Sensor.saves).where(self._own))
            if saves is None:
                raise Superseded
            if saves == self._saves:
                self._commit(batch)
            self._saves, self._closed = self._saves + 1, _Batch()
            self._growing, self._stored = set(batch.raised), time.monotonic()
            self._stored_held = batch.held
            files.remove(*batch.pushes, batch.replaced)
            if self._pinner and batch.raised:
                keys = [each.key for each in worst_first(list(batch.raised.values()))[:MOST_PINS_WAITING]]
                ids = {found.key: found.id for found in self._stored_as(keys)}
                self._pinner.add([ids[key] for key in keys if key in ids])

    def _commit(self, batch: _Batch) -> None:
        """One transaction stores the flows, the events and their incidents, and marks their pushes as done."""
        with ExitStack() as stack:
            written = []
            for _, alike in groupby(batch.flows, key=lambda table: (table.schema, table.schema.metadata)):
                scratch = files.path_of(files.new_name("scratch", ".parquet"))
                stack.callback(scratch.unlink, missing_ok=True)
                written.append((scratch, write_table([pa.concat_tables(alike)], scratch)))
            held = events = None
            if batch.events:
                events = stack.enter_context(files.scratch_folder()) / "events.parquet"
                write_events([in_time_order(batch.events)], events)
            if batch.held is not None and batch.held is not self._stored_held:
                held = stack.enter_context(files.scratch_folder()) / "held.parquet"
                write_table([batch.held], held)
            unsaved = sa.update(Sensor).where(self._own, Sensor.saves == self._saves)
            if not changed(unsaved.values(saves=self._saves + 1, heartbeat=now(), visibility=self._visibility())):
                raise Superseded
            files.remove(*batch.kept)
            batch.kept, runs = [], self._runs()
            for scratch, flows in written:
                batch.kept.append(add_segment(runs[-1], scratch, flows).file)
            if events and (stored := add_event_file(runs[-1], events)):
                batch.kept.append(stored.file)
            if batch.held is not self._stored_held:
                file = files.keep(held, "pushes") if held else None
                batch.kept += [file] if file else []
                batch.replaced = replace_held_records(self._sensor_id, file)
            for run, incidents in self._by_run(runs, list(batch.incidents.values())):
                save_incidents(run, incidents, growing=True)
            changed(
                sa.update(Push).where(Push.sensor_id == self._sensor_id, Push.file.in_(batch.pushes)).values(file=None)
            )
            db.session.commit()

    def _visibility(self) -> dict[str, Any]:
        blind = self._scoring.blind_spots(packets=self._reads_packets)
        home = {str(network): why for network, why in self._scoring.inferred_home.items()}
        partial = partial_blind_spots(self._scoring.coverage, blind)
        return {"blind_spots": blind, "partial_blind_spots": partial, "inferred_home": home}

    def _by_run(
        self, runs: Sequence[Run], incidents: list[DetectedIncident]
    ) -> Iterator[tuple[Run, list[DetectedIncident]]]:
        """An incident stays in the run of its first flows, with its rows counted from that run's start."""
        starts = np.cumsum([0, *(run.flows for run in runs[:-1])]).tolist()
        places = {run.id: place for place, run in enumerate(runs)}
        homes = {found.key: places[found.run_id] for found in self._stored_as([each.key for each in incidents])}
        grouped = defaultdict(list)
        for each in incidents:
            place = homes.get(each.key, bisect_right(starts, each.rows[0] if len(each.rows) else starts[-1]) - 1)
            start = starts[place]
            alerts = [(row - start, score) for row, score in each.alerts if row >= start]
            grouped[place].append(replace(each, rows=each.rows[each.rows >= start] - start, alerts=alerts))
        return ((runs[place], own) for place, own in sorted(grouped.items()))

    def _stored_as(self, keys: list[str]) -> Sequence[sa.Row]:
        own = tables.Incident.run_id.in_(sa.select(Run.id).filter_by(sensor_id=self._sensor_id))
        query = sa.select(tables.Incident.id, tables.Incident.key, tables.Incident.run_id)
        return db.session.execute(query.where(own, tables.Incident.key.in_(keys))).all()

    def _runs(self) -> Sequence[Run]:
        query = sa.select(Run).filter_by(sensor_id=self._sensor_id).order_by(Run.id)
        return db.session.scalars(query.execution_options(populate_existing=True)).all()

    def _begin_run(self, sensor: Sensor, model: StoredModel | None) -> None:
        latest = latest_run(sensor)
        # A run whose model has been deleted still has its name.
        if latest and (latest.model_id == model.id if model else latest.model_name is None):
            return
        if not changed(sa.update(Sensor).where(self._own).values(heartbeat=now())):
            raise Superseded
        name = f"sensor {'on ' * bool(sensor.interface)}{sensor.name}" + (f" with {model.name}" if model else "")
        run = Run(kind="sensor", name=name, sensor_id=sensor.id, model_id=model and model.id)
        run.model_name = model.name if model else None
        db.session.add(run)
        db.session.commit()
