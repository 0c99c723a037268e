"""Starts a process for each sensor that has work and none to do it."""

import subprocess
import time
from typing import NamedTuple

import sqlalchemy as sa

from app.processes import children
from app.sensors.pushes import has_waiting_pushes
from app.sensors.registrations import NO_RIGHTS, claim_sensor, on_this_machine, release_sensor, unattended
from app.store.database import changed, db, now, settings
from app.store.tables import Sensor
from ml.flows.capture.live.interfaces import can_capture

STARTING_SECONDS = 300
"""For this long the worker writes a new process's heartbeat, since it cannot until its imports are done."""
STOPPING_SECONDS = 40
"""A sensor needs far less to spool its backlog. The service files allow the worker 45."""


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    attempt: int
    started: float


class SensorSupervisor:
    def __init__(self) -> None:
        self._children: dict[int, _Child] = {}
        self._supervised = time.monotonic()
        self._grace_until = 0.0

    def supervise(self) -> None:
        for sensor_id, child in list(self._children.items()):
            if child.process.poll() is not None:
                release_sensor(sensor_id, child.attempt)
                self._end(sensor_id)
            elif time.monotonic() - child.started < STARTING_SECONDS:
                own = sa.update(Sensor).filter_by(id=sensor_id, attempt=child.attempt)
                changed(own.where(Sensor.heartbeat.is_not(None)).values(heartbeat=now()))
                db.session.commit()
        here = Sensor.wanted & on_this_machine()
        behind = has_waiting_pushes() & (Sensor.interface.is_(None) | on_this_machine())
        unattended_sensors = db.session.execute(sa.select(Sensor, behind).where(here | behind, unattended())).all()
        # After the database has been away every heartbeat is stale, and a living sensor holds flows that it must store.
        if time.monotonic() - self._supervised > 1 + settings().stale_seconds / 2:
            self._grace_until = time.monotonic() + settings().stale_seconds / 4
        self._supervised = time.monotonic()
        for sensor, has_backlog in unattended_sensors:
            if sensor.heartbeat and time.monotonic() < self._grace_until:
                continue
            still = (Sensor.id == sensor.id, unattended())
            if not (has_backlog or can_capture()):
                changed(sa.update(Sensor).where(*still, here).values(error=NO_RIGHTS))
                db.session.commit()
            elif attempt := claim_sensor(*still):
                self._end(sensor.id)
                process = children.spawn("worker.sensors.process", sensor.id, attempt, settings=settings())
                self._children[sensor.id] = _Child(process, attempt, time.monotonic())

    def stop(self) -> None:
        for child in self._children.values():
            child.process.terminate()
        for child in self._children.values():
            children.stop(child.process, grace=STOPPING_SECONDS)

    def _end(self, sensor_id: int) -> None:
        if child := self._children.pop(sensor_id, None):
            children.stop(child.process, grace=0)
