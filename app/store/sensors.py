"""Sensors: what each should be doing, and whether it is."""

from datetime import timedelta

import sqlalchemy as sa

from app.store.database import changed, db, now, settings
from app.store.tables import Sensor
from ml.errors import InputError
from ml.flows.capture.interfaces import check_filter, list_interfaces

NO_RIGHTS = "No process with the right to capture packets is running for this interface."


def want_sensor(interface: str, expression: str | None) -> Sensor:
    """Ask for an interface to be watched. It keeps its model and, if `expression` is None, its filter."""
    names = [found.name for found in list_interfaces()]
    if interface not in names:
        raise InputError(f"This machine has no interface {interface}; it has {', '.join(names)}.")
    check_filter(expression or "")
    sensor = db.session.scalar(sa.select(Sensor).filter_by(interface=interface))
    sensor = sensor or Sensor(interface=interface, filter="")
    sensor.filter = sensor.filter if expression is None else expression
    sensor.wanted, sensor.error, sensor.health = True, None, {}
    db.session.add(sensor)
    return sensor


def unattended() -> sa.ColumnElement[bool]:
    """Holds for a sensor that has no living process."""
    return Sensor.heartbeat.is_(None) | (Sensor.heartbeat < now() - timedelta(seconds=settings().stale_seconds))


def claim_sensor(*conditions: sa.ColumnElement[bool]) -> int | None:
    """Become a sensor's one process, and return the attempt number under which it may write."""
    claim = (
        sa.update(Sensor).where(*conditions).values(attempt=Sensor.attempt + 1, heartbeat=now(), health={}, error=None)
    )
    attempt = db.session.scalar(claim.returning(Sensor.attempt))
    db.session.commit()
    return attempt


def release_sensor(sensor_id: int, attempt: int) -> None:
    changed(sa.update(Sensor).where(Sensor.id == sensor_id, Sensor.attempt == attempt).values(heartbeat=None))
    db.session.commit()


def sensor_state(sensor: Sensor) -> str:
    """failed, stopped, starting, capturing, or silent if its process has died."""
    if sensor.error:
        return "failed"
    if not sensor.wanted:
        return "stopped"
    if sensor.heartbeat and (now() - sensor.heartbeat).total_seconds() > settings().stale_seconds:
        return "silent"
    if sensor.heartbeat is None:
        return "silent" if sensor.health else "starting"
    return "capturing" if sensor.health else "starting"
