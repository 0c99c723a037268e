"""The sensors' rows in SQL: what each should be doing, and which process has claimed it."""

import os
import shlex
import socket
import sys
from pathlib import Path

import sqlalchemy as sa

from app.sensors.settings import SensorSettings
from app.store.database import changed, db, is_embedded, now, take_lock
from app.store.tables import Run, Sensor
from app.store.workers import stale_before
from ml.errors import InputError
from ml.flows.capture.live.interfaces import list_interfaces

NO_RIGHTS = "No process with the right to capture packets is running for this interface."


def this_machine() -> str | None:
    """None where the database is a file, since every process is then on one machine, whatever it is called today."""
    return SensorSettings().machine or (None if is_embedded() else socket.gethostname())


def on_this_machine() -> sa.ColumnElement[bool]:
    """A SQL condition for this machine's sensors. One with no machine set belongs to any that has its interface."""
    here = [name for _, name in socket.if_nameindex()]
    machine = this_machine()
    if machine is None:
        return Sensor.interface.is_not(None)
    return (Sensor.machine == machine) | (Sensor.machine.is_(None) & Sensor.interface.in_(here))


def interface_sensor(interface: str) -> Sensor:
    """The sensor of one of this machine's interfaces. A new one is not wanted yet."""
    names = [found.name for found in list_interfaces()]
    if interface not in names:
        raise InputError(f"This machine has no interface {interface}; it has {', '.join(names)}.")
    machine = this_machine()
    name = f"{interface}@{machine}" if machine else interface
    take_lock(f"sensor {name}")
    sensor = db.session.scalar(sa.select(Sensor).where(Sensor.interface == interface, on_this_machine()))
    if sensor is None:
        sensor = db.session.scalar(sa.select(Sensor).filter_by(name=name))
        if sensor and not sensor.removed:
            raise InputError(f"A sensor that pushes its flows is already named {name}.")
    sensor = sensor or Sensor(name=name, wanted=False)
    sensor.interface, sensor.machine, sensor.removed = interface, machine, False
    db.session.add(sensor)
    db.session.flush()
    return sensor


def lock_sensor(sensor: Sensor) -> None:
    """Hold off other changes to it until this transaction ends, and read it afresh."""
    take_lock(f"sensor {sensor.name}")
    db.session.refresh(sensor)
    if sensor.removed:
        raise InputError(f"The sensor {sensor.name} has been removed, so nothing was changed.")


def set_wanted(sensor: Sensor, wanted: bool) -> None:
    if wanted and sensor.interface and not sensor.wanted:
        sensor.heard, sensor.health = None, {}
    sensor.wanted, sensor.error = wanted, None


def latest_run(sensor: Sensor) -> Run | None:
    return db.session.scalar(sa.select(Run).filter_by(sensor_id=sensor.id).order_by(Run.id.desc()).limit(1))


def watched_interfaces() -> set[str | None]:
    """Those of this machine's interfaces that have a sensor, running or not."""
    return set(db.session.scalars(sa.select(Sensor.interface).where(on_this_machine(), ~Sensor.removed)))


def unattended() -> sa.ColumnElement[bool]:
    """A SQL condition for sensors that have no running process."""
    return Sensor.heartbeat.is_(None) | (Sensor.heartbeat < stale_before())


def claim_sensor(*conditions: sa.ColumnElement[bool]) -> int | None:
    """Become a sensor's one process, and return the attempt number under which it may write."""
    pushes = Sensor.interface.is_(None)
    claim = sa.update(Sensor).where(*conditions)
    claim = claim.values(
        attempt=Sensor.attempt + 1,
        heartbeat=now(),
        error=None,
        machine=sa.case((pushes, sa.null()), else_=sa.literal(this_machine(), sa.Text)),
        heard=sa.case((pushes, Sensor.heard), else_=sa.null()),
    )
    attempt = db.session.scalar(claim.returning(Sensor.attempt))
    db.session.commit()
    return attempt


def release_sensor(sensor_id: int, attempt: int) -> None:
    changed(sa.update(Sensor).where(Sensor.id == sensor_id, Sensor.attempt == attempt).values(heartbeat=None))
    db.session.commit()


def grant_command(interface: str, data_dir: Path) -> str:
    """A command that runs one sensor as the data directory's owner, with only CAP_NET_RAW added."""
    user, group = (data_dir.stat().st_uid, data_dir.stat().st_gid) if data_dir.exists() else (os.getuid(), os.getgid())
    identity = [f"--reuid={user}", f"--regid={group}", "--init-groups", "--reset-env"]
    rights = ["--inh-caps=+net_raw", "--ambient-caps=+net_raw"]
    flowglass = str(Path(sys.executable).with_name("flowglass"))
    return shlex.join(["sudo", "setpriv", *identity, *rights, flowglass, "sensor", interface, f"--data-dir={data_dir}"])
