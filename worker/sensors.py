"""Starts a process for each wanted sensor that has none."""

import subprocess

import sqlalchemy as sa

from app import lifeline
from app.store.database import changed, db, settings
from app.store.sensors import NO_RIGHTS, claim_sensor, release_sensor, unattended
from app.store.tables import Sensor
from ml.flows.capture.interfaces import can_capture


class Sensors:
    def __init__(self) -> None:
        self._processes: dict[tuple[int, int], subprocess.Popen[bytes]] = {}

    def tend(self) -> None:
        for claim, process in list(self._processes.items()):
            if process.poll() is not None:
                lifeline.stop(self._processes.pop(claim), grace=0)
                release_sensor(*claim)
        needed = (Sensor.wanted.is_(True), unattended())
        if not can_capture():
            changed(sa.update(Sensor).where(*needed).values(error=NO_RIGHTS))
            db.session.commit()
            return
        for sensor_id in db.session.scalars(sa.select(Sensor.id).where(*needed)).all():
            if attempt := claim_sensor(Sensor.id == sensor_id, *needed):
                process = lifeline.spawn("worker.sensor", sensor_id, attempt, settings=settings())
                self._processes[sensor_id, attempt] = process

    def stop(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            lifeline.stop(process, grace=10)
