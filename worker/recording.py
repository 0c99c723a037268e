"""Stores what a sensor scores, in few files and with little delay."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from app.store import files
from app.store.database import db
from app.store.incidents import save_incidents
from app.store.runs import add_segment
from app.store.tables import Run, Sensor
from ml.flows.storage import write_table
from ml.incidents import Incident

# How long flows may wait in memory. A new incident is stored at once.
QUIET_SECONDS = 15
GROWING_SECONDS = 3
MOST_WAITING = 100_000


class Recording:
    """A sensor's run, which goes on across restarts for as long as its model is the same."""

    def __init__(self, sensor: Sensor, claim: Callable[[], None]) -> None:
        """`claim` begins a write transaction, and raises if this process is no longer the sensor's own."""
        latest = db.session.scalar(sa.select(Run).filter_by(sensor_id=sensor.id).order_by(Run.id.desc()))
        if latest is None or latest.model_id != sensor.model_id:
            name = f"sensor on {sensor.interface}" + (f" with {sensor.model.name}" if sensor.model else "")
            claim()
            latest = Run(kind="sensor", name=name, sensor_id=sensor.id, model_id=sensor.model_id)
            latest.model_name = sensor.model.name if sensor.model else None
            db.session.add(latest)
            db.session.commit()
        self.run, self._claim = latest, claim
        self._flows: list[pa.Table] = []
        self._incidents: dict[str, Incident] = {}
        self._growing: set[str] = set()
        self._stored = time.monotonic()

    def add(self, flows: pa.Table, incidents: Sequence[Incident], *, last: bool = False) -> None:
        if flows.num_rows:
            self._flows.append(flows)
        for incident in incidents:
            earlier = self._incidents.get(incident.key, incident).rows
            self._incidents[incident.key] = replace(incident, rows=np.union1d(earlier, incident.rows))
        waiting = sum(table.num_rows for table in self._flows)
        due = time.monotonic() - self._stored > (GROWING_SECONDS if self._incidents else QUIET_SECONDS)
        if last or due or waiting > MOST_WAITING or not self._growing.issuperset(self._incidents):
            self._store(waiting)

    def _store(self, waiting: int) -> None:
        """Flows and the incidents that name their rows go in one transaction."""
        scratch = files.path_of(files.new_name("scratch", ".parquet"))
        if waiting:
            write_table([pa.concat_tables(self._flows)], scratch)
        try:
            self._claim()
            if waiting:
                add_segment(self.run, scratch, waiting)
            save_incidents(self.run, list(self._incidents.values()), growing=True)
            db.session.commit()
        finally:
            scratch.unlink(missing_ok=True)
        self._flows, self._growing, self._incidents = [], set(self._incidents), {}
        self._stored = time.monotonic()
