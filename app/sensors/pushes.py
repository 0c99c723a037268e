"""What other sensors push. Each batch is stored before it is acknowledged, and a worker then scores it."""

import hashlib
from collections.abc import Iterator
from typing import IO, Annotated

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from pydantic import BaseModel, Field
from werkzeug.exceptions import RequestEntityTooLarge, ServiceUnavailable

from app.sensors.batch_events import METADATA_KEY, as_metadata, from_metadata
from app.sensors.batches import MOST_BYTES, MOST_FLOWS, NAME, check_name, no_flows, read_batch
from app.sensors.health import backlog_of
from app.sensors.positions import LogPosition, PositionUpdate
from app.sensors.stats import SensorStats
from app.store import files, site
from app.store.database import db, now, take_lock
from app.store.tables import Sensor
from app.store.tables.sensors import Push
from ml.errors import InputError

MOST_SENSORS = 100
MOST_BACKLOG = 20 * MOST_FLOWS
REMEMBERED = 100_000
"""How many of a sensor's latest pushes are remembered, to recognise duplicates."""
HELD = "held"
"""In place of a digest: the records of scored pushes that still wait for the rest of their conversations."""
SensorName = Annotated[str, Field(pattern=f"^{NAME}$")]


class PushReceipt(BaseModel):
    sensor: str
    flows: int = Field(description="How many were added.")
    events: int = Field(default=0, description="How many events were added.")
    skipped: dict[str, int] = Field(description="Records that were not flows, by reason.")
    repeated: bool = Field(description="Whether the sensor had pushed these very bytes before.")


def accept_push(name: str, body: IO[bytes], user: str) -> PushReceipt:
    """Store flows and events, in any format that the readers know. The sensor is added when it is first heard of."""
    check_name(name)
    content = bytearray()
    while part := body.read(1 << 20):
        content += part
        if len(content) > MOST_BYTES:
            raise RequestEntityTooLarge(
                f"A push may have {MOST_BYTES:,} bytes: send smaller batches, or compress them."
            )
    digest, sensor = hashlib.sha256(content).hexdigest()[:32], _known(name)
    if sensor and db.session.get(Push, (sensor.id, digest)):
        _hear(name, user)
        db.session.commit()
        return PushReceipt(sensor=name, flows=0, skipped={}, repeated=True)
    if sensor and max((backlog := backlog_of(sensor)).flows, backlog.events) > MOST_BACKLOG:
        raise ServiceUnavailable(
            f"Over {MOST_BACKLOG:,} of this sensor's flows or events wait to be scored.", retry_after=30
        )
    try:
        with files.scratch_folder() as folder:
            (given := folder / "The push").write_bytes(content)
            flows, skipped, events = read_batch(given)
            file = _keep(flows, events) if flows or events else None
    except OSError as error:
        raise ServiceUnavailable(f"The server could not store the push: {error.strerror}.", retry_after=30) from error
    try:
        sensor = _hear(name, user)
        repeated = db.session.get(Push, (sensor.id, digest)) is not None
    except Exception:
        files.remove(file)
        raise
    if not repeated:
        db.session.add(Push(sensor_id=sensor.id, digest=digest, flows=len(flows), events=len(events), file=file))
        if progress := PositionUpdate.of(content):
            sensor.position = position_of(name).advanced(progress).model_dump()
    db.session.commit()
    files.remove(file if repeated else None)
    added = (0, 0) if repeated else (len(flows), len(events))
    return PushReceipt(sensor=name, flows=added[0], events=added[1], skipped=skipped, repeated=repeated)


def accept_figures(name: str, figures: SensorStats, user: str) -> None:
    check_name(name)
    _hear(name, user).health = figures.model_dump(mode="json")
    db.session.commit()


def position_of(name: str) -> LogPosition:
    return LogPosition.model_validate(db.session.scalar(sa.select(Sensor.position).filter_by(name=name)) or {})


def spool_batch(sensor_id: int, flows: pa.Table, events: pa.Table, digest: str) -> None:
    """Leave traffic of one of this install's interfaces to be scored as a push is. It may be tried again."""
    if db.session.get(Push, (sensor_id, digest)) is None:
        file = _keep(flows, events)
        db.session.add(Push(sensor_id=sensor_id, digest=digest, flows=len(flows), events=len(events), file=file))
    db.session.commit()


def _keep(flows: pa.Table, events: pa.Table) -> str:
    flows = flows or no_flows()
    with files.scratch_folder() as folder:
        with pq.ParquetWriter(path := folder / "push.parquet", flows.schema, write_statistics=False) as writer:
            writer.write_table(flows)
            writer.add_key_value_metadata(as_metadata(events))
        return files.keep(path, "pushes")


def waiting_pushes(sensor_id: int, besides: list[str]) -> Iterator[tuple[pa.Table, pa.Table, str]]:
    """The flows, events and file name of each of the oldest that have not been scored."""
    query = sa.select(Push.file).where(Push.sensor_id == sensor_id, Push.file > "", Push.file.not_in(besides))
    for file in filter(
        None, db.session.scalars(query.where(Push.digest != HELD).order_by(Push.created).limit(100)).all()
    ):
        with pq.ParquetFile(files.path_of(file)) as stored:
            flows = stored.read()
            own = {key: value for key, value in (flows.schema.metadata or {}).items() if key != METADATA_KEY}
            yield flows.replace_schema_metadata(own), from_metadata(stored.metadata), file


def held_records(sensor_id: int) -> pa.Table | None:
    file = db.session.scalar(sa.select(Push.file).filter_by(sensor_id=sensor_id, digest=HELD))
    return pq.read_table(files.path_of(file), partitioning=None) if file else None


def replace_held_records(sensor_id: int, file: str | None) -> str | None:
    """Returns the earlier file, to be removed once the transaction is committed."""
    held = db.session.get(Push, (sensor_id, HELD), populate_existing=True)
    held = held or Push(sensor_id=sensor_id, digest=HELD, flows=0)
    earlier, held.file = held.file, file
    db.session.add(held)
    return earlier


def has_waiting_pushes() -> sa.ColumnElement[bool]:
    return sa.exists().where(Push.sensor_id == Sensor.id, Push.file > "")


def forget_old_pushes(sensor_id: int) -> None:
    own = Push.sensor_id == sensor_id
    latest_first = sa.select(Push.created).where(own).order_by(Push.created.desc())
    if oldest := db.session.scalar(latest_first.offset(REMEMBERED).limit(1)):
        db.session.execute(sa.delete(Push).where(own, Push.created <= oldest, Push.file.is_(None)))
        db.session.commit()


def _known(name: str) -> Sensor | None:
    sensor = db.session.scalar(sa.select(Sensor).filter_by(name=name).execution_options(populate_existing=True))
    if sensor and sensor.interface and not sensor.removed:
        raise InputError(f"The sensor {name} watches an interface of the server; push under another name.")
    return sensor


def _hear(name: str, user: str) -> Sensor:
    """Note that a sensor is in touch, and hold off its other pushes until this transaction ends."""
    take_lock(f"sensor {name}")
    sensor = _known(name)
    if sensor is None or not sensor.wanted:
        pushing = sa.select(sa.func.count()).where(Sensor.interface.is_(None), Sensor.wanted)
        if db.session.execute(pushing).scalar_one() >= MOST_SENSORS:
            raise ServiceUnavailable(f"{MOST_SENSORS} sensors push already, which is the limit: stop one of them.")
    if sensor is None or sensor.removed:
        sensor, model = sensor or Sensor(name=name), site.active_model()
        sensor.model = model if model and not model.synthetic else None
        sensor.interface, sensor.machine, sensor.removed = None, None, False
        db.session.add(sensor)
        site.audit(user, "added a sensor", name)
    elif not sensor.wanted:
        # Its flows are still scored, and a sensor that is scored must be watched for silence.
        site.audit(user, "pushed from a stopped sensor, which is expected again", name)
    sensor.heard, sensor.wanted = now(), True
    db.session.flush()
    return sensor
