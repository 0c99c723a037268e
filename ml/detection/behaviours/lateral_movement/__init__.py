"""Lateral movement: a host runs something on another, or takes a domain's secrets, and is not one that usually does."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np
from pydantic import Field

from ml.detection.behaviours.lateral_movement import signs
from ml.detection.behaviours.lateral_movement.methods import ACTIONS, REPLICATION, RemoteAction, RemoteSession
from ml.detection.behaviours.lateral_movement.roles import HostRoles
from ml.detection.behaviours.lateral_movement.tickets import TicketBursts
from ml.detection.contract import LEAD, Assessment, Detector, DetectorSettings, Finding
from ml.detection.event_tracking import DAY, Activities, Activity, ExpiringMap, listed, one_or_count
from ml.detection.policy import IncidentPolicy
from ml.detection.traffic_batch import Traffic
from ml.flows.labels import BOT

_SESSION_PAUSE, _LONGEST_SESSION = 300.0, 3600.0
_SETTLE_SECONDS = 30.0
_WARM_UP_SECONDS = 900.0
"""How long a new sensor waits to learn the controllers before it judges replication."""
_SHARES_OF_MANY = 10
_MOST_PENDING, _KEPT_SESSIONS = 20_000, 8


class LateralMovement(DetectorSettings, title="Lateral movement"):
    """A host runs something on another, copies the directory or collects tickets, and does not usually do so."""

    days: int = Field(
        default=2,
        ge=1,
        le=30,
        title="Days to learn",
        description="On how many earlier days a host must have administered others before that counts as usual.",
    )
    hosts: int = Field(
        default=5,
        ge=2,
        le=1000,
        title="Administered hosts",
        description="How many hosts it must have administered to be trusted with further ones.",
    )
    tickets: int = Field(
        default=5,
        ge=2,
        le=100,
        title="Service tickets",
        description="The fewest new tickets with a weak cipher in two minutes. Three times as many with a strong one.",
    )


class LateralMovementReader:
    def __init__(self, detector: Detector, settings: LateralMovement) -> None:
        self._detector = detector
        self._roles, self._tickets = HostRoles(settings.days, settings.hosts), TicketBursts(settings.tickets)
        self._sessions = ExpiringMap(_LONGEST_SESSION, 20_000)
        self._pending: dict[RemoteSession, None] = {}
        self._activities = Activities(detector.policy.pause)
        self._began = np.inf

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        self._roles.learn_controllers(traffic)
        for seen in sorted([*signs.of_events(traffic.events), *signs.of_flows(traffic)], key=itemgetter(0)):
            self._add(*seen)
        if len(tickets := traffic.events.of("kerberos")):
            self._tickets.add(tickets)
        # On a quiet link `now` lags far behind. A wrong clock here can only end a wait early.
        ends, times = traffic.flows["end"], traffic.events.seconds if len(traffic.events) else ()
        self._began = min(self._began, traffic.now, *ends[:1], *times[:1])
        clock = np.inf if traffic.last else max([traffic.now, *ends[-1:], *times[-1:]])
        for session in list(self._pending):
            self._judge(session, np.inf if len(self._pending) > _MOST_PENDING else clock)
        if len(ends):
            self._sessions.expire(traffic.now)
        for activity, (client, _) in self._activities.take_changed(traffic.now):
            if assessment := _assessment(activity, client):
                yield self._detector.assessed(assessment)
        yield from map(self._detector.assessed, self._tickets.assessments(clock, traffic.now))

    def _add(self, time: float, connection: int, client: str, server: str, sign: signs.Sign, example: str) -> None:
        if client == server:
            return
        # In a file, flows can come well after their events, so a pair's earlier sessions are kept too.
        sessions = self._sessions.get((client, server), -np.inf) or []
        near = (
            each for each in reversed(sessions) if each.first - _SESSION_PAUSE <= time <= each.last + _SESSION_PAUSE
        )
        session = next(near, None)
        if not session or time - session.first > _LONGEST_SESSION:
            session = RemoteSession(client, server, time, time)
            sessions = [*sessions[-_KEPT_SESSIONS:], session]
        known = len(session.examples)
        session.add(time, connection, sign, example)
        self._sessions.put((client, server), time, sessions)
        if len(session.examples) > known:
            self._pending[session] = None
            self._roles.add_client(server, sign, client, time)

    def _judge(self, session: RemoteSession, clock: float) -> None:
        client, server, time, roles = session.client, session.server, session.first, self._roles
        waits = False
        for action in session.actions():
            if action.step == REPLICATION and roles.is_controller(client, time):
                continue
            if action.unless and roles.serves_many(server, action.signs[-1], time):
                continue
            warming_up = action.step == REPLICATION and clock - self._began < _WARM_UP_SECONDS
            if warming_up or (action.unless and clock - session.changed < _SETTLE_SECONDS):
                waits = True
                continue
            session.reported.add(action)
            # Leads are learnt apart, so that browsing shares does not earn the trust to run programs.
            step = action.step, action.severity == LEAD
            if not roles.is_usual(client, server, str(step), f"{action.technique} {step}", time):
                self._report(session, action)
        if not waits:
            del self._pending[session]

    def _report(self, session: RemoteSession, action: RemoteAction) -> None:
        name = session.client, action.step
        if action.severity == LEAD and not session.reported <= _LEADS:
            return
        activity = self._activities.at(name, session.first)
        if activity.severity == LEAD and action.severity != LEAD:
            activity.targets.clear()
            activity.details.clear()
        elif activity.severity != LEAD and action.severity == LEAD:
            return
        for time in (session.first, session.last):
            activity.add(time, session.client, session.server, action.severity, session.connections)
        if all(action != earlier for earlier, _ in activity.details):
            activity.details[action, session.examples[action.signs[0]]] = 1


_LEADS = {action for action in ACTIONS if action.severity == LEAD}


def _assessment(activity: Activity, client: str) -> Assessment | None:
    done = sorted(activity.details, key=lambda each: ACTIONS.index(each[0]))
    chief, target = done[0][0], one_or_count(activity.targets, "host")
    if chief.signs == (signs.Sign.SHARES_LISTED,) and len(activity.targets) < _SHARES_OF_MANY:
        return None
    who = "is not a known domain controller" if chief.step == REPLICATION else "does not usually do this"
    shown = listed(dict.fromkeys(example for _, example in done), 4)
    evidence = f"It {who}, and in {activity.span} sent {listed(activity.targets)} these requests: {shown}."
    return activity.assessment(f"{client} {chief.words} {target}", evidence, chief.technique)


DETECTOR = Detector(
    "lateral_movement",
    IncidentPolicy(
        "lateral movement",
        BOT,
        "T1021",
        pause=DAY,
        next_step="Ask the source's owner whether this was their work. If not, isolate both hosts, read the target's "
        "logon, service and task events, and reset the accounts that were used.",
    ),
    LateralMovement,
    LateralMovementReader,
    events=("rpc", "smb", "kerberos"),
)
