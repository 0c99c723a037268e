"""Starts a process for each sensor that has work and none to do it."""

import subprocess
import time

import sqlalchemy as sa

from app import lifeline
from app.sensors.pushes import has_waiting_pushes
from app.store.database import changed, db, settings
from app.store.sensors import NO_RIGHTS, claim_sensor, on_this_machine, release_sensor, unattended
from app.store.tables import Sensor
from ml.flows.capture.interfaces import can_capture

GRACE_SECONDS = 5


class Sensors:
    def __init__(self) -> None:
        self._processes: dict[tuple[int, int], subprocess.Popen[bytes]] = {}
        self._tended = time.monotonic()
        self._patient_until = 0.0

    def tend(self) -> None:
        for claim, process in list(self._processes.items()):
            if process.poll() is not None:
                release_sensor(*claim)
                lifeline.stop(self._processes.pop(claim), grace=0)
        here = Sensor.wanted & on_this_machine()
        needy = db.session.scalars(sa.select(Sensor).where(here | has_waiting_pushes(), unattended())).all()
        # After the database has been away every heartbeat is stale, and a living sensor holds flows that it must store.
        if time.monotonic() - self._tended > GRACE_SECONDS:
            self._patient_until = time.monotonic() + GRACE_SECONDS
        self._tended = time.monotonic()
        for sensor in needy:
            if sensor.heartbeat and time.monotonic() < self._patient_until:
                continue
            still = (Sensor.id == sensor.id, unattended())
            if sensor.interface and not can_capture():
                changed(sa.update(Sensor).where(*still, here).values(error=NO_RIGHTS))
                db.session.commit()
            elif attempt := claim_sensor(*still):
                process = lifeline.spawn("worker.sensor", sensor.id, attempt, settings=settings())
                self._processes[sensor.id, attempt] = process

    def stop(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            lifeline.stop(process, grace=10)
