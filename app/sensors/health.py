"""Diagnoses a sensor: one state, and a sentence that explains it."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from app.adaptation.drift import drift_of
from app.sensors.registrations import latest_run
from app.sensors.shedding import recently_shed
from app.sensors.stats import SensorStats
from app.store.database import db, now, settings
from app.store.tables import Sensor
from app.store.tables.sensors import Push
from app.store.workers import worker_is_alive
from app.web.formatting import count, share, span

LOSSY = 0.001
"""The share of packets that may be dropped before it is worth saying."""
LULL_SECONDS = 60
QUIET_SECONDS = 600
BEHIND_SECONDS = 60
UNREPORTED_SECONDS = 3600
"""How long a program that pushes flows, and gives no figures in between, may stay away."""
_RELIEF = "Narrow its filter, or give it more or faster cores."
_WIRING = "the tap or mirror port, and the filter"


@dataclass(frozen=True)
class Diagnosis:
    state: str
    """capturing, receiving, starting or stopped if healthy.

    Else failed, dead, stuck, lossy, overloaded, quiet or drifting.
    """
    sentence: str

    @property
    def healthy(self) -> bool:
        return self.state in ("capturing", "receiving", "starting", "stopped")


@dataclass(frozen=True)
class Backlog:
    """The pushed flows and events that have not been scored yet."""

    flows: int
    events: int
    seconds: float

    @property
    def is_empty(self) -> bool:
        return not (self.flows or self.events)


def diagnose(sensor: Sensor) -> Diagnosis:
    """The first problem found, checking from the interface through to the model."""
    if not sensor.wanted:
        until = "" if sensor.interface else " until it is heard from again. To shut it out, revoke its token"
        flows = backlog_of(sensor).flows
        waiting = f" A worker has yet to score its last {count(flows, 'flow')}." if flows else ""
        return Diagnosis("stopped", f"It has been stopped, so nothing is expected of it{until}.{waiting}")
    if sensor.error:
        return Diagnosis("failed", sensor.error)
    figures = SensorStats.model_validate(sensor.health)
    trouble = _of_process(sensor, figures) if sensor.interface else _of_pushes(sensor, figures)
    if trouble := trouble or _of_traffic(figures) or _of_model(sensor):
        return trouble
    if sensor.interface and (not figures.packets or figures.quiet > LULL_SECONDS):
        since = f"for {span(figures.quiet)}" if figures.packets else "yet"
        return Diagnosis(
            "capturing", f"It is capturing, but has seen no packet {since}. If it should have, check {_WIRING}."
        )
    if sensor.interface:
        return Diagnosis("capturing", "It is capturing packets, and scoring keeps up.")
    return Diagnosis("receiving", "It is in touch, and its flows are scored as they arrive.")


def sees_traffic(sensor: Sensor) -> bool:
    """Whether a sensor that shows no trouble has proved to work. One that has only just started shows none either."""
    return sensor.heard is not None and SensorStats.model_validate(sensor.health).packets != 0


def backlog_of(sensor: Sensor) -> Backlog:
    waiting = sa.select(sa.func.sum(Push.flows), sa.func.sum(Push.events), sa.func.min(Push.created))
    waiting = waiting.where(Push.sensor_id == sensor.id, Push.file > "", Push.flows + Push.events > 0)
    flows, events, oldest = db.session.execute(waiting).one()
    return Backlog(int(flows or 0), int(events or 0), _age(oldest) if oldest else 0.0)


def _of_process(sensor: Sensor, figures: SensorStats) -> Diagnosis | None:
    stale = settings().stale_seconds
    if sensor.heartbeat is None or _age(sensor.heartbeat) > stale:
        place = f" on {sensor.machine}" if sensor.machine else ""
        if not (last := sensor.heard or sensor.heartbeat):
            if worker_is_alive() and not sensor.health:
                return Diagnosis("starting", f"It is waiting for a worker{place} to start it.")
            return Diagnosis("dead", f"Nothing is watching {sensor.interface}: run flowglass worker{place}.")
        return Diagnosis(
            "dead",
            f"The sensor is dead: its process last reported {span(_age(last))} ago, so nothing is watching "
            f"{sensor.interface}. A worker{place} starts it again, if one is running.",
        )
    if sensor.heard is None:
        return Diagnosis("starting", "It is starting. The first start compiles the meter, which can take a minute.")
    behind = max(figures.lag, _age(sensor.heard))
    if behind > max(BEHIND_SECONDS, stale):
        return Diagnosis("stuck", f"The sensor is alive, but scoring is stuck {span(behind)} behind the wire.")
    return None


def _of_pushes(sensor: Sensor, figures: SensorStats) -> Diagnosis | None:
    patience = 3 * settings().stale_seconds if sensor.health else UNREPORTED_SECONDS
    if (away := _age(sensor.heard or sensor.created)) > patience:
        return Diagnosis("dead", f"The sensor is dead or cut off: nothing has come from it for {span(away)}.")
    backlog = backlog_of(sensor)
    if backlog.seconds <= BEHIND_SECONDS:
        if figures.held <= BEHIND_SECONDS:
            return None
        return Diagnosis(
            "stuck",
            f"The sensor is alive, but its flows have been turned away for {span(figures.held)} and wait in its spool. "
            "Its output says why: check the server's disk, and any proxy's limit on uploads.",
        )
    cause = "the worker is stuck or overloaded" if worker_is_alive() else "no worker is running"
    return Diagnosis(
        "stuck",
        f"The sensor is alive, but {cause}: {count(backlog.flows, 'flow')} stored and not yet scored, "
        f"the oldest for {span(backlog.seconds)}.",
    )


def _of_traffic(figures: SensorStats) -> Diagnosis | None:
    if figures.fault:
        return Diagnosis("failed", figures.fault)
    shed = recently_shed(figures)
    if figures.loss >= LOSSY:
        return Diagnosis(
            "lossy",
            f"It is losing packets: {share(min(figures.loss, 1))} in the last five minutes, so attacks may be missed. "
            f"{shed and shed + ' '}{_RELIEF}",
        )
    if figures.losing:
        return Diagnosis(
            "lossy", f"It is losing flows, {figures.lost:,} so far: its spool filled, or the server refused them."
        )
    if shed:
        return Diagnosis("overloaded", f"It has been overloaded in the last five minutes. {shed} {_RELIEF}")
    if figures.quiet > QUIET_SECONDS:
        seen, check = ("new line", "the program that writes the log")
        if figures.packets is not None:
            seen, check = "packet", _WIRING
        return Diagnosis(
            "quiet", f"The sensor is alive, but has seen no {seen} for {span(figures.quiet)}: check {check}."
        )
    return None


def _of_model(sensor: Sensor) -> Diagnosis | None:
    if sensor.warning:
        return Diagnosis("drifting", sensor.warning)
    run = latest_run(sensor)
    if (drift := run and drift_of(run)) and drift.drifted:
        return Diagnosis("drifting", f"The sensor is sound, but its traffic has drifted. {drift.summary}")
    return None


def _age(moment: datetime) -> float:
    return (now() - moment).total_seconds()
