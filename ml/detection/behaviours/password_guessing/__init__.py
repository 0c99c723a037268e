"""Password guessing: failed logins that no typo or old password explains, from one source or shared among many."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter

from pydantic import Field

from ml.detection import inputs
from ml.detection.behaviours.password_guessing import attempts, repetition
from ml.detection.behaviours.password_guessing.attacks import GuessingAttack
from ml.detection.behaviours.password_guessing.attempts import Login, OutcomeEvidence
from ml.detection.behaviours.password_guessing.source_failures import MEMORY, Guesser, GuessingLimits
from ml.detection.contract import LEAD, TRAFFIC_PATTERN, Detector, DetectorSettings, Finding
from ml.detection.event_tracking import DAY, ExpiringMap, tally
from ml.detection.policy import IncidentPolicy
from ml.detection.rules.engine import RuleEngine
from ml.detection.traffic_batch import Traffic
from ml.flows.labels import GUESSING

_USERS_MEMORY = 30 * DAY
_MOST_MEMBERS = 5000
_JOB_CLIENTS = 3
_SUCCESS_SCORE = 0.99
Service = tuple[str, int, bool]
"""A server, its port, and whether the sources are at home."""


class PasswordGuessing(DetectorSettings, title="Password guessing"):
    """Logins fail again and again: on one service, over many accounts or hosts, or from many sources."""

    attempts: int = Field(
        default=8,
        ge=5,
        le=200,
        title="Attempts",
        description="The fewest connections in quick succession. Slow guessing and web logins need more.",
    )
    same_share: float = Field(
        default=0.8, ge=0.5, le=1, title="Alike share", description="The share of connections that must be alike."
    )
    accounts: int = Field(
        default=5,
        ge=3,
        le=100,
        title="Accounts",
        description="The fewest accounts that one source fails with in two minutes. Twice as many over three days.",
    )
    spread: int = Field(
        default=20,
        ge=5,
        le=100,
        title="Hosts or sources",
        description="The fewest hosts that one source fails on, or sources that fail on one service.",
    )


class GuessingReader:
    def __init__(self, detector: Detector, settings: PasswordGuessing) -> None:
        self._detector, self._limits = detector, GuessingLimits(settings.attempts, settings.accounts, settings.spread)
        self._repetition = RuleEngine(detector, repetition.rules(settings.attempts, settings.same_share), None)
        self._guessers, self._crowds = ExpiringMap(MEMORY, 10_000), ExpiringMap(MEMORY, 2000)
        self._attacks = ExpiringMap(detector.policy.pause, 20_000)
        # The ports that outsiders guess at, and for each the attack that all of them but the first share.
        self._guessed_ports, self._background = (ExpiringMap(detector.policy.pause, 2000) for _ in range(2))
        self._in_session, self._jobs = ExpiringMap(MEMORY, 10_000), ExpiringMap(MEMORY, 10_000)
        # Who has signed in: a client's accounts, a service's clients, and how and since when for each pair.
        self._accounts, self._users, self._channels = (ExpiringMap(_USERS_MEMORY) for _ in range(3))

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        traffic = attempts.without_tls_to_ssh_port(traffic)
        logins = list(attempts.of_flows(traffic))
        for found in self._repetition(traffic):
            logins += attempts.as_logins(traffic, found.flows, OutcomeEvidence.REPETITION)
        for outcomes in attempts.with_outcomes(traffic.events):
            logins += attempts.of_events(*outcomes)
        is_home = traffic.addresses.is_home
        changed: dict[Guesser, None] = {}
        services: dict[Service, float] = {}
        for login in sorted(self._without_jobs(logins, traffic.now), key=itemgetter(0, 1)):
            if guesser := self._succeed(login) if login.succeeded else self._fail(login, is_home):
                changed[guesser], services[login.server, login.port, guesser.at_home] = None, login.time
        attacks = [self._report_crowd(service, time, is_home) for service, time in services.items()]
        attacks += (self._report(guesser, is_home) for guesser in changed)
        for attack in filter(None, dict.fromkeys(attacks)):
            assessment = attack.described()
            # The higher score takes a session's flow from a crowd that its source was part of.
            if attack.success:
                assessment = replace(assessment, score=_SUCCESS_SCORE, succeeded=True)
            yield self._detector.assessed(assessment)
        for memory in (self._guessers, self._crowds, self._attacks, self._accounts, self._users, self._channels):
            memory.expire(traffic.now)

    def _without_jobs(self, logins: list[Login], now: float) -> list[Login]:
        """A short conversation that is the same to the byte from several clients that also hold sessions is a job."""
        for login in logins:
            if login.succeeded and login.proof is OutcomeEvidence.SHAPE:
                self._in_session.put(login.client, now)
        for login in logins:
            if login.sent and not login.succeeded and self._in_session.get(login.client, now):
                shape = login.port, login.sent, login.received
                if len(clients := self._jobs.put(shape, now, self._jobs.get(shape, now) or set())) < _JOB_CLIENTS:
                    clients.add(login.client)
        for memory in (self._in_session, self._jobs):
            memory.expire(now)
        return [
            each
            for each in logins
            if len(self._jobs.get((each.port, each.sent, each.received), now) or ()) < _JOB_CLIENTS
        ]

    def _fail(self, login: Login, is_home: Callable[[str], bool]) -> Guesser | None:
        time, client = login.time, login.client
        accounts = self._accounts.get(client, time) or ()
        guesser = self._guessers.get(client, time)
        if guesser and guesser.is_over(time, self._detector.policy.pause):
            guesser = None
        if not (guesser and guesser.is_guessing):
            # An account that worked from here has an old password. A client that signs in here has short sessions too.
            known = self._signed_in_before(login)
            stale = login.account in accounts or login.account.endswith("$")
            if stale or (known is not None and login.proof is not OutcomeEvidence.OUTCOME and known >= login.proof):
                return None
        guesser = self._guessers.put(client, time, guesser or Guesser(client, is_home(client)))
        guesser.add(login, self._limits, len(accounts), is_home=is_home)
        service = login.server, login.port, guesser.at_home
        crowd = self._crowds.put(service, time, self._crowds.get(service, time) or {})
        if crowd.get(client) is not guesser and guesser.failures_at(login.server, login.port) >= 2 + guesser.at_home:
            if len(crowd) >= _MOST_MEMBERS:
                del crowd[next(iter(crowd))]
            crowd[client] = guesser
        return guesser

    def _succeed(self, login: Login) -> Guesser | None:
        time, client, channel = login.time, login.client, (login.client, login.server, login.port)
        guesser, known = self._guessers.get(client, time), self._channels.get(channel, time)
        accounts = self._accounts.get(client, time) or Counter()
        if guesser and (guesser.is_guessing or guesser.in_crowd) and guesser.led_to(login):
            is_new = login.account not in accounts if login.account else self._signed_in_before(login) is None
            if is_new and not guesser.success:
                guesser.success = login
                return guesser
            if is_new:
                return None
        elif guesser and not guesser.is_guessing:
            guesser.excuse(login)
        proof, since = known or (login.proof, login.start)
        self._channels.put(channel, time, (max(proof, login.proof), min(since, login.start)))
        if known is None:
            self._users.put(channel[1:], time, (self._users.get(channel[1:], time) or 0) + 1)
        if login.account:
            tally(self._accounts.put(client, time, accounts), login.account)
        return None

    def _signed_in_before(self, login: Login) -> OutcomeEvidence | None:
        """In a file, events can come well before their flows, so what is known may be from a later time."""
        proof, since = self._channels.get((login.client, login.server, login.port), login.time) or (None, 0)
        return proof if since < login.start else None

    def _report_crowd(self, service: Service, time: float, is_home: Callable[[str], bool]) -> GuessingAttack | None:
        """Sources that fail on one service are one attack, if they are many and outnumber those that sign in."""
        server, port, at_home = service
        crowd = self._crowds.get(service, time) or {}
        if len(crowd) < self._limits.hosts:
            return None
        waiting = [each for each in crowd.values() if not (each.in_crowd or each.stands_alone)]
        recent = [each for each in waiting if each.failures and time - each.failures[-1].time < MEMORY]
        members = [each for each in recent if each.failures_at(server, port) >= 2 + at_home]
        if not members:
            return None
        needed = max(self._limits.hosts, (self._users.get((server, port), time) or 0) * (1 if at_home else 0.25))
        if not self._attacks.get(service, time) and len(members) < needed:
            return None
        attack = self._shared_at(port, time) if is_home(server) and not at_home else self._attacks.get(service, time)
        attack = self._attacks.put(service, time, attack or _new_attack(service, time))
        for each in members:
            if len({login.server for login in each.failures}) < self._limits.hosts:
                each.in_crowd, each.attack = True, attack
                each.unreported = each.unreported or list(each.failures)
                self._flush(each)
        return attack if attack.proofs else None

    def _report(self, guesser: Guesser, is_home: Callable[[str], bool]) -> GuessingAttack | None:
        if guesser.in_crowd and guesser.success and (guesser.is_guessing or not guesser.at_home):
            guesser.in_crowd, guesser.attack, guesser.unreported = False, None, list(guesser.failures)
        if not guesser.attack:
            if not ((guesser.verdict or guesser.success) and guesser.unreported):
                return None
            shared = self._background_for(guesser, is_home)
            guesser.in_crowd = bool(shared)
            guesser.attack = shared or _new_attack(guesser.client, guesser.unreported[0].time)
        elif not (guesser.unreported or (guesser.success and not guesser.attack.success)):
            return None
        self._flush(guesser)
        return guesser.attack

    def _background_for(self, guesser: Guesser, is_home: Callable[[str], bool]) -> GuessingAttack | None:
        """The attack that outsiders share while they guess in vain at one port of any home host."""
        last = guesser.unreported[-1]
        if guesser.at_home or guesser.success or not guesser.is_guessing or not is_home(last.server):
            return None
        is_first = not self._guessed_ports.get(last.port, last.time)
        self._guessed_ports.put(last.port, last.time)
        return None if is_first else self._shared_at(last.port, last.time)

    def _shared_at(self, port: int, time: float) -> GuessingAttack:
        return self._background.put(port, time, self._background.get(port, time) or _new_attack(port, time))

    def _flush(self, guesser: Guesser) -> None:
        attack, logins, guesser.unreported = guesser.attack, guesser.unreported, []
        assert attack
        # The internet guesses at every service all day, so that must not outrank a compromised host.
        severity = "medium" if guesser.in_crowd else guesser.verdict or LEAD
        for login in logins:
            attack.add_login(login, severity if guesser.at_home or severity == LEAD else "low")
        if guesser.success and not attack.success:
            attack.add_login(guesser.success, "high" if guesser.is_guessing else "medium")
        if guesser.in_crowd and logins:
            server, port = logins[-1].server, logins[-1].port
            if self._background.get(port, attack.last) is attack:
                self._background.put(port, attack.last, attack)
            else:
                self._attacks.put((server, port, guesser.at_home), attack.last, attack)


def _new_attack(name: object, time: float) -> GuessingAttack:
    return GuessingAttack(f"{name} {time}", time, time)


DETECTOR = Detector(
    "password_guessing",
    IncidentPolicy(
        "password guessing",
        GUESSING,
        "T1110.001",
        pause=DAY,
        next_step="Look in the service's own log for a login that succeeded from these sources, and reset that "
        "account. If a source is inside, find the program that is trying.",
    ),
    PasswordGuessing,
    GuessingReader,
    TRAFFIC_PATTERN,
    needs=(inputs.every_packet, inputs.sizes, inputs.starts),
)
