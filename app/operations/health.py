"""Notifies the destinations when Flowglass itself has a problem, and when the problem ends."""

import logging
import shutil
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from flask import Flask

from app.processes.periodic import repeat
from app.sensors.health import diagnose, sees_traffic
from app.store import files, site
from app.store.database import db, now, settings, take_lock
from app.store.folder import StoreUnavailable
from app.store.outbox import notify
from app.store.site import all_sensors
from app.store.threat_lists import all_lists
from app.store.workers import all_workers, stale_before, worker_is_alive

LOW_SHARE = 0.1
LOW_BYTES = 50 << 30
"""A disk is filling when less than this share of it, and less than this much, is free."""
WATCH_SECONDS = 10
SILENT = ("failed", "dead", "stuck", "quiet")
_KNOWN = "troubles"

log = logging.getLogger(__name__)


class HealthProblem(NamedTuple):
    key: str
    title: str
    text: str
    machine: str | None = None
    """The machine that reported it, if no other can observe it."""


def health_problems() -> list[HealthProblem]:
    """What is wrong now, as far as this machine can see."""
    return [*_of_workers(), *_of_sensors(), *_of_disks(), *_of_threat_lists()]


def remote_health_problems() -> list[HealthProblem]:
    """What other machines that still have a worker have reported about themselves."""
    others = {worker.machine for worker in all_workers()} - {socket.gethostname()}
    known = [HealthProblem(*record["trouble"]) for record in site.preference(_KNOWN, {}).values()]
    return [trouble for trouble in known if trouble.machine in others]


def report_health() -> None:
    """Send one notice for each problem that has lasted longer than a restart would, and one when it ends."""
    found = {trouble.key: trouble for trouble in health_problems()}
    if not found and not site.preference(_KNOWN):
        return
    take_lock(_KNOWN)
    before: dict[str, Any] = site.preference(_KNOWN, {})
    after = {key: dict(record) for key, record in before.items()}
    for key, record in before.items():
        trouble = HealthProblem(*record["trouble"])
        if key not in found and trouble.machine in (None, socket.gethostname()):
            del after[key]
            if record["told"]:
                notify(f"{key} {record['since']} over", f"Over: {trouble.title}", _why_over(key))
    for key, trouble in found.items():
        record = after.setdefault(key, {"since": now().timestamp(), "told": False, "trouble": list(trouble)})
        if not record["told"] and record["since"] < stale_before().timestamp():
            record.update(told=True, trouble=list(trouble))
            notify(f"{key} {record['since']}", trouble.title, trouble.text)
            log.warning("%s. %s", trouble.title, trouble.text)
    if after != before:
        site.set_preference(_KNOWN, after)
    db.session.commit()


def start_watching(app: Flask) -> None:
    """Check health in a web process too, and deliver notices from there while no worker is running."""
    from app.destinations.delivery import deliver

    def watch() -> None:
        report_health()
        if not worker_is_alive():
            deliver()

    seconds = min(WATCH_SECONDS, app.extensions["flowglass"].stale_seconds / 2)
    threading.Thread(target=repeat, args=(app, threading.Event(), watch, seconds), daemon=True).start()


def disks() -> dict[Path, Any]:
    """The usage of each disk that Flowglass writes to from this machine, by a folder on it."""
    folders = [Path(settings().files), settings().data_dir] if settings().files[:1] == "/" else [settings().data_dir]
    by_device = {folder.stat().st_dev: folder for folder in folders if folder.is_dir()}
    return {folder: shutil.disk_usage(folder) for folder in by_device.values()}


def _of_workers() -> Iterator[HealthProblem]:
    if not worker_is_alive():
        advice = "Jobs wait, and nothing is cleared away. Start one with flowglass worker, or look at its log."
        yield HealthProblem("workers", "No worker is running", advice)
        return
    for worker in all_workers():
        if worker.heartbeat < stale_before():
            yield HealthProblem(
                f"worker {worker.machine} {worker.process}",
                f"A worker on {worker.machine} has stalled",
                f"Process {worker.process} was last heard at {worker.heartbeat:%Y-%m-%d %H:%M:%S} UTC. "
                "Other workers take over its jobs.",
            )


def _of_sensors() -> Iterator[HealthProblem]:
    known = site.preference(_KNOWN, {})
    for sensor in all_sensors():
        key, found = f"sensor {sensor.id}", diagnose(sensor)
        # A restart does not show that a sensor works, so a reported silence lasts until it sees traffic.
        if found.state in SILENT or (known.get(key, {}).get("told") and sensor.wanted and not sees_traffic(sensor)):
            yield HealthProblem(key, f"The sensor {sensor.name} is silent", found.sentence)


def _of_threat_lists() -> Iterator[HealthProblem]:
    for each in all_lists():
        if each.origin and each.error:
            yield HealthProblem(f"threat list {each.id}", f"The threat list {each.name} was not refreshed", each.error)


def _why_over(key: str) -> str:
    if key.startswith("sensor ") and key not in (f"sensor {each.id}" for each in all_sensors() if each.wanted):
        return "It was stopped or removed, so nothing is expected of it."
    return "Flowglass no longer sees this."


def _of_disks() -> Iterator[HealthProblem]:
    machine = socket.gethostname()
    try:
        files.store().check()
    except StoreUnavailable as error:
        yield HealthProblem(
            f"files {machine}", f"The stored files cannot be reached from {machine}", str(error), machine
        )
    known = site.preference(_KNOWN, {})
    for folder, usage in disks().items():
        key = f"disk {machine} {folder}"
        # The margin keeps a disk that hovers at the mark from sending notice after notice.
        if usage.free < min(usage.total * LOW_SHARE, LOW_BYTES) * (1.2 if key in known else 1):
            yield HealthProblem(
                key,
                f"A disk on {machine} is filling",
                f"{folder} has {usage.free / 2**30:,.1f} of {usage.total / 2**30:,.1f} GiB free. "
                "Free some space, delete datasets, or lower the retention limits.",
                machine,
            )
