"""Prometheus metrics. They come from SQL, so any one web process answers for the whole site."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import sqlalchemy as sa
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from app.operations import health
from app.sensors.health import backlog_of, diagnose
from app.store.database import db, now
from app.store.site import all_sensors
from app.store.tables import EventFile, Incident, Job, Run, Segment, Sensor
from app.store.tables.destinations import WAITING, Delivery, Destination
from app.store.tables.incidents import STATES
from app.store.tables.jobs import JobState
from app.store.workers import all_workers, stale_before


def exposition() -> bytes:
    return generate_latest(_SiteCollector())


def sensor_bytes() -> dict[int | None, int]:
    """The size of each sensor's stored flows and events."""
    sizes: Counter[int | None] = Counter()
    for table in (Segment, EventFile):
        query = sa.select(Run.sensor_id, sa.func.sum(table.size)).join(table).where(Run.kind == "sensor")
        sizes.update({sensor: size or 0 for sensor, size in db.session.execute(query.group_by(Run.sensor_id))})
    return sizes


class _SiteCollector:
    def collect(self) -> Iterator[Metric]:
        yield from _of_work()
        yield from _of_sensors()
        yield _gauge("incidents", "Incidents in each state.", "state", _counts(Incident.state, STATES))
        # Destinations may share a name, and Prometheus takes one value for each label.
        waiting = sa.select(Destination.name, sa.func.count(Delivery.id)).group_by(Destination.name)
        own = (Delivery.destination_id == Destination.id) & (Delivery.state == WAITING)
        deliveries = db.session.execute(waiting.outerjoin(Delivery, own)).all()
        yield _gauge("deliveries_waiting", "Messages that a destination has not taken yet.", "destination", deliveries)
        disks = health.disks().items()
        yield _gauge("disk_free_bytes", "On the answering machine.", "folder", [(at, use.free) for at, use in disks])
        yield _gauge("disk_bytes", "On the answering machine.", "folder", [(at, use.total) for at, use in disks])
        troubles = len(health.health_problems()) + len(health.remote_health_problems())
        yield GaugeMetricFamily("flowglass_troubles", "Silent sensors, stalled workers and filling disks.", troubles)


def _of_work() -> Iterator[Metric]:
    alive = [worker.heartbeat >= stale_before() for worker in all_workers()]
    yield _gauge("workers", "Workers in each state.", "state", [("alive", sum(alive)), ("stalled", alive.count(False))])
    yield _gauge("jobs", "Jobs in each state.", "state", _counts(Job.state, get_args(JobState)))
    oldest = db.session.scalar(sa.select(sa.func.min(Job.created)).where(Job.state == "queued"))
    waited = (now() - oldest).total_seconds() if oldest else 0
    yield GaugeMetricFamily("flowglass_job_wait_seconds", "The age of the oldest waiting job.", waited)


def _of_sensors() -> Iterator[Metric]:
    sensors, sizes = all_sensors(), sensor_bytes()
    gauges: dict[str, tuple[str, Any]] = {
        "healthy": ("1 unless its page shows trouble.", lambda sensor: diagnose(sensor).healthy),
        "lag_seconds": (
            "How far its scoring is behind.",
            lambda sensor: max(sensor.health.get("lag") or 0, backlog_of(sensor).seconds),
        ),
        "loss_ratio": ("The share of packets lately dropped.", lambda sensor: sensor.health.get("loss") or 0),
        "stored_bytes": ("The size of its stored flows and events.", lambda sensor: sizes.get(sensor.id, 0)),
    }
    for name, (meaning, value) in gauges.items():
        yield _gauge(f"sensor_{name}", meaning, "sensor", [(sensor.name, value(sensor)) for sensor in sensors])
    flows = CounterMetricFamily(
        "flowglass_sensor_flows", "Flows scored, with those that retention has cleared.", labels=["sensor"]
    )
    for name, total in db.session.execute(
        sa.select(Sensor.name, sa.func.sum(Run.flows)).join(Run).where(~Sensor.removed).group_by(Sensor.name)
    ):
        flows.add_metric([name], total)
    yield flows


def _counts(column: Any, states: Sequence[str]) -> Iterable[tuple[str, int]]:
    found = db.session.execute(sa.select(column, sa.func.count()).group_by(column))
    return (dict.fromkeys(states, 0) | dict(found.all())).items()


def _gauge(name: str, meaning: str, label: str, values: Iterable[tuple[object, float]]) -> Metric:
    gauge = GaugeMetricFamily(f"flowglass_{name}", meaning, labels=[label])
    for labelled, value in values:
        gauge.add_metric([str(labelled)], float(value))
    return gauge
