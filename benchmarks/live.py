"""A sensor on an interface, with events and every detector, while real traffic is sent to it at a steady rate.

Packets go between two network namespaces with no route out. It fails if the sensor lost any, or left work undone.

Run as root from the repository's root: python -m benchmarks.live
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import sqlalchemy as sa

from app.processes import children
from app.sensors.configuration import InterfaceConfig, watch_interface
from app.sensors.registrations import claim_sensor
from app.sensors.shedding import describe
from app.sensors.stats import SensorStats
from app.settings import Settings
from app.store.database import db, migrate, settings, store_app
from app.store.models import add_model
from app.store.tables import Run, Sensor
from benchmarks.packet_sender import send
from benchmarks.real_traffic import RealTraffic
from benchmarks.speed.inputs import REFERENCE
from ml.models.archive import load_model, load_report
from tests.namespaces import NoNamespaces, Pair, joined_namespaces

_STARTING_SECONDS, _SETTLING_SECONDS = 900, 120


def trial(pair: Pair, traffic: RealTraffic, rate: int, seconds: float, model: Path | None) -> bool:
    """Return whether the sensor did all of its work. `rate` is 0 for the most that the machine can send."""
    migrate()
    with pair.victim.entered():
        watch_interface(InterfaceConfig(interface=pair.victim.interface, model=model and _stored(model)), "benchmark")
        db.session.commit()
        process = children.spawn("worker.sensors.process", _sensor().id, claim_sensor(sa.true()), settings=settings())
    try:
        _wait_for(lambda figures: figures.packets is not None, _STARTING_SECONDS)
        used = psutil.Process(process.pid)
        idle = sum(used.cpu_times()[:2])
        with pair.attacker.entered():
            sent, size, took = send(pair.attacker.interface, traffic, rate, seconds)
        figures = _wait_for(
            lambda now: (now.packets or 0) + now.kernel_drops >= sent and now.lag < 2, _SETTLING_SECONDS
        )
        cpu, memory = sum(used.cpu_times()[:2]) - idle, used.memory_info().rss
        flows = db.session.scalar(sa.select(sa.func.sum(Run.flows)))
    finally:
        children.stop(process, grace=0)
    print(
        f"Sent {sent:,} packets at {sent / took:,.0f} a second ({size * 8 / took / 1e9:.2f} Gbit/s). "
        f"The sensor read {figures.packets:,}, with {figures.kernel_drops:,} kernel drops and "
        f"{figures.queue_drops:,} queue drops.\n"
        f"  It stored {flows:,} flows, closed {figures.closed_early:,} early and has {figures.open_flows:,} open. "
        f"It used {cpu / sent * 1e6:.2f} µs of CPU a packet, and {memory / 2**20:,.0f} MiB.\n"
        f"  It gave up {'; '.join(map(describe, figures.shed)) or 'nothing'}.",
        flush=True,
    )
    return figures.packets == sent and not (figures.queue_drops or figures.shed)


def _stored(model: Path) -> int:
    copy = shutil.copyfile(model, settings().data_dir / model.name)
    return add_model(model.stem, copy, load_model(model).manifest, load_report(model), trained=False).id


def _sensor() -> Sensor:
    db.session.rollback()
    return db.session.scalars(sa.select(Sensor)).one()


def _wait_for(condition: Callable[[SensorStats], bool], seconds: float) -> SensorStats:
    deadline = time.monotonic() + seconds
    while not condition(figures := SensorStats.model_validate(_sensor().health)):
        if _sensor().error or time.monotonic() > deadline:
            sys.exit(f"The sensor did not start, or did not account for every packet: {_sensor().error or figures}")
        time.sleep(0.5)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=int, nargs="+", default=[500_000], help="packets a second, or 0 for no limit")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--model", type=Path, help="a model file for the sensor to score with")
    options = parser.parse_args()
    if not (REFERENCE / "captures").is_dir():
        sys.exit("This benchmark needs the reference data.")
    traffic, held = RealTraffic(REFERENCE), []
    for rate in options.rates:
        try:
            with (
                joined_namespaces() as pair,
                tempfile.TemporaryDirectory() as folder,
                store_app(Settings(data_dir=Path(folder))).app_context(),
            ):
                for host in (pair.attacker, pair.victim):  # Some frames are offloaded segments.
                    host.run("ip", "link", "set", host.interface, "mtu", 65_535)
                held.append(trial(pair, traffic, rate, options.seconds, options.model))
        except NoNamespaces as reason:
            sys.exit(f"This benchmark cannot run here: {reason}.")
    if not all(held):
        sys.exit("The sensor lost packets, or left work undone.")


if __name__ == "__main__":
    main()
