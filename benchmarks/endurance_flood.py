"""A sensor under an endless stream of new one-packet flows: its memory must level off, and so must the disk.

Packets go between two network namespaces with no route out. Half are a SYN flood from forged addresses, which is one
incident that never ends. The rest are lone ACKs between random hosts, which stay in the flow table longest.

Run as root from the repository's root: python -m benchmarks.endurance_flood
"""

import argparse
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import sqlalchemy as sa

from app.sensors.configuration import InterfaceConfig, watch_interface
from app.sensors.stats import SensorStats
from app.settings import Settings
from app.store.database import db, migrate, store_app
from app.store.tables import Incident, Run, Sensor
from ml.flows.readers.limits import MIB
from ml.flows.table import ACK
from tests.namespaces import Host, NoNamespaces, Pair, joined_namespaces

BURST = 100
SAMPLE_SECONDS = 10
KEPT_BYTES = 32 * MIB
GROWTH = 1.05
"""How far the peak of the run's last third may lie above that of its middle third."""
_ETHERNET, _IP = "020000000099 020000000001 0800", "4500 0028 0000 0000 4006 0000 64400000 c6130001"
_SYN = bytes.fromhex(f"{_ETHERNET} {_IP} 0000 0050 00000000 00000000 5002 2000 0000 0000")


class Sample(NamedTuple):
    minutes: float
    memory: int
    disk: int
    processor: float


def send(host: Host, total: int, rate: int) -> None:
    """No host has the frames' hardware address, so nothing answers them."""
    random, frames = np.random.default_rng(0), np.tile(np.frombuffer(_SYN, np.uint8), (BURST, 1))
    frames[1::2, 47], frames[1::2, 37] = ACK, 143
    with host.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
        link.bind((host.interface, 0))
        began = time.perf_counter()
        for sent in range(0, total, BURST):
            frames[:, [27, 28, 29, 34, 35]] = random.integers([64, 0, 0, 128, 0], [128, *[256] * 4], (BURST, 5))
            frames[1::2, 32:34] = random.integers(1, 255, (BURST // 2, 2))
            time.sleep(max(began + sent / rate - time.perf_counter(), 0))
            for frame in frames:
                link.send(frame)


def watch(pair: Pair, folder: Path, minutes: float, rate: int) -> list[Sample]:
    def sensor() -> Sensor:
        db.session.rollback()
        return db.session.scalars(sa.select(Sensor)).one()

    total, samples = int(minutes * 60 * rate) // BURST * BURST, []
    environment = os.environ | {"FLOWGLASS_DATA_DIR": str(folder), "FLOWGLASS_KEEP_FLOW_BYTES": str(KEPT_BYTES)}
    worker = subprocess.Popen(pair.victim.command(sys.executable, "-m", "worker"), env=environment)
    try:
        while not sensor().heard:
            if sensor().error or worker.poll() is not None:
                sys.exit(f"The sensor did not start. {sensor().error}")
            time.sleep(1)
        (process,) = (
            each for each in psutil.Process(worker.pid).children() if "worker.sensors.process" in each.cmdline()
        )
        sender = multiprocessing.get_context("spawn").Process(
            target=send, args=(pair.attacker, total, rate), daemon=True
        )
        sender.start()
        began, idle = time.monotonic(), sum(process.cpu_times()[:2])
        print("minute  memory MiB  disk MiB  database MiB  open flows  closed early  lag s")
        while sender.is_alive():
            sender.join(SAMPLE_SECONDS)
            disk, database = size_of(folder, "**/*"), size_of(folder, "flowglass.sqlite*")
            used = sum(process.cpu_times()[:2]) - idle
            samples.append(last := Sample((time.monotonic() - began) / 60, process.memory_info().rss, disk, used))
            figures = SensorStats.model_validate(sensor().health)
            if len(samples) % 6 == 0:
                print(
                    f"{last.minutes:6.0f}  {last.memory / MIB:10.0f}  {disk / MIB:8.0f}  {database / MIB:12.1f}  "
                    f"{figures.open_flows:10,}  {figures.closed_early:12,}  {figures.lag:5.1f}",
                    flush=True,
                )
    finally:
        worker.terminate()
        worker.wait()
    figures, flows = SensorStats.model_validate(sensor().health), db.session.scalar(sa.select(sa.func.sum(Run.flows)))
    incidents = db.session.scalars(sa.select(Incident)).all()
    print(f"Sent {total:,} packets: {figures.kernel_drops + figures.queue_drops:,} dropped, {flows:,} flows stored.")
    print(f"{len(incidents)} incidents:", "; ".join(f"{each.title}, {each.flows:,} flows" for each in incidents[:5]))
    return samples


def size_of(folder: Path, pattern: str) -> int:
    total = 0
    for path in folder.glob(pattern):
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=int, default=2_000, help="new flows a second")
    options = parser.parse_args()
    try:
        with (
            joined_namespaces() as pair,
            tempfile.TemporaryDirectory() as folder,
            store_app(Settings(data_dir=Path(folder))).app_context(),
        ):
            migrate()
            with pair.victim.entered():
                watch_interface(InterfaceConfig(interface=pair.victim.interface), "benchmark")
            db.session.commit()
            samples = watch(pair, Path(folder), options.minutes, options.rate)
    except NoNamespaces as reason:
        sys.exit(f"This benchmark cannot run here: {reason}.")
    _, middle, end = (third.max(axis=0) for third in np.array_split(np.array(samples), 3))
    print(f"The sensor used {samples[-1].processor / samples[-1].minutes / 60:.0%} of a core.")
    for name, at in (("memory", 1), ("disk", 2)):
        print(f"Peak {name}: {middle[at] / MIB:.0f} MiB in the middle third, {end[at] / MIB:.0f} MiB in the last.")
    if (end[1:3] > GROWTH * middle[1:3]).any():
        sys.exit("Memory or disk was still growing.")


if __name__ == "__main__":
    main()
