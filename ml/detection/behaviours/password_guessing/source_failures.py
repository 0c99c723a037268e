"""Whether one source's failed logins are guesses, or the mistakes of a person or a program."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ml.detection.behaviours.password_guessing.attacks import GuessingAttack
from ml.detection.behaviours.password_guessing.attempts import Login, OutcomeEvidence
from ml.detection.contract import LEAD
from ml.detection.event_tracking import DAY

MEMORY = 3 * DAY
_BUILT_IN = {"root", "admin", "administrator", "sa", "guest", "test", "user"}
_BURST_SECONDS = 120.0
_KEPT = 256
_TYPOS = 3
_ON_A_CLOCK = 0.02


@dataclass(frozen=True)
class GuessingLimits:
    attempts: int
    accounts: int
    hosts: int

    @property
    def slow_attempts(self) -> int:
        return min(3 * self.attempts, _KEPT // 2)


@dataclass(eq=False)
class Guesser:
    """A source whose logins have failed."""

    client: str
    at_home: bool
    failures: deque[Login] = field(default_factory=lambda: deque(maxlen=_KEPT))
    """The latest, apart from those that a success has since explained."""
    unreported: list[Login] = field(default_factory=list)
    verdict: str | None = None
    """A lead, or the least severity of its incident if it is at home."""
    success: Login | None = None
    attack: GuessingAttack | None = None
    in_crowd: bool = False
    """Whether its attack is one that many sources share."""
    _added: int = 0

    @property
    def is_guessing(self) -> bool:
        return self.verdict not in (None, LEAD)

    @property
    def stands_alone(self) -> bool:
        """Whether it has got in, or has an incident of its own, and so joins no crowd."""
        return bool(self.success or (self.attack and self.is_guessing))

    def is_over(self, time: float, pause: float) -> bool:
        """Whether it was reported, and has since been quiet for so long that more would be a new attack."""
        if self.in_crowd and self.attack and time - self.attack.last <= pause:
            return False
        return bool((self.verdict or self.in_crowd) and self.failures and time - self.failures[-1].time > pause)

    def add(self, login: Login, limits: GuessingLimits, usual_accounts: int, *, is_home: Callable[[str], bool]) -> None:
        self.failures.append(login)
        self._added += 1
        if self.verdict or self.in_crowd:
            self.unreported.append(login)
        if self.is_guessing:
            return
        if login.proof is OutcomeEvidence.REPETITION:
            verdict: str | None = "medium"
        # Judging costs time in proportion to what is kept.
        elif len(self.failures) < min(limits.accounts, limits.hosts) or self._added % (1 + len(self.failures) // 32):
            return
        else:
            alike = [each for each in self.failures if each.proof is login.proof and login.time - each.time < MEMORY]
            if login.proof is OutcomeEvidence.OUTCOME:
                verdict = _by_outcome(alike, limits, usual_accounts)
            else:
                verdict = self._by_shape(alike, limits, is_home(login.server))
        if verdict and not (self.verdict or self.in_crowd):
            self.unreported = list(self.failures)
        self.verdict = verdict or self.verdict

    def led_to(self, success: Login) -> bool:
        """Whether a success came at a service that the source had failed on, too often for typos."""
        before = [each for each in self.failures if each.port == success.port and each.start <= success.start]
        if self.is_guessing:
            return bool(before) or (len(self.failures) == _KEPT and self.failures[-1].port == success.port)
        return max(Counter(each.proof for each in before).values(), default=0) >= _TYPOS

    def excuse(self, success: Login) -> None:
        """Failures before a success were typos: at the same service or, where accounts show, with the same account."""

        def explained(failure: Login) -> bool:
            if failure.account and success.account:
                return failure.account == success.account
            return (failure.server, failure.port) == (success.server, success.port)

        self.failures = deque((each for each in self.failures if not explained(each)), _KEPT)

    def failures_at(self, server: str, port: int) -> int:
        """One connection can show by several proofs, so the commonest counts."""
        proofs = Counter(each.proof for each in self.failures if (each.server, each.port) == (server, port))
        return max(proofs.values(), default=0)

    def _by_shape(self, failures: list[Login], limits: GuessingLimits, to_home: bool) -> str | None:
        last = failures[-1]
        alike = [each for each in failures if each.port == last.port and _are_alike(each, last)]
        if len(alike) < 0.6 * len(failures):
            return None
        if len({each.server for each in alike}) >= limits.hosts:
            return "medium"
        if len(alike) < limits.slow_attempts:
            return None
        # Editors fetch from a code host by SSH every few minutes, and the answer is nearly always "nothing new".
        if self.at_home and not to_home:
            return LEAD
        gaps = np.diff([each.start for each in alike])
        return "low" if np.median(np.abs(gaps - np.median(gaps))) <= _ON_A_CLOCK * np.median(gaps) else "medium"


def _are_alike(one: Login, other: Login) -> bool:
    return abs(one.received - other.received) <= 0.25 * other.received + 50


def _by_outcome(failures: list[Login], limits: GuessingLimits, usual_accounts: int) -> str | None:
    last = failures[-1]
    burst = [each for each in failures if last.time - each.time <= _BURST_SECONDS]
    # A terminal server or a gateway signs many people in, and so has many typos.
    in_burst, in_all = limits.accounts + usual_accounts // 2, 2 * limits.accounts + usual_accounts
    for recent, least in ((burst, in_burst), (failures, in_all)):
        if len({each.account for each in recent if each.account}) >= least:
            return "medium"
    if len({each.server for each in failures}) >= limits.hosts:
        return "medium"
    same = [each for each in failures if each.account == last.account]
    ages = np.array([last.time - each.time for each in same])
    quick = max(int(sum(ages <= _BURST_SECONDS)) // 2, int(sum(ages <= _BURST_SECONDS / 4))) >= limits.attempts
    if not quick and len(same) < limits.slow_attempts:
        return None
    # A phone or a service with an old password fails slowly and for ever, and so does a web client's expired token.
    if not last.account:
        return LEAD if last.protocol == "http" else "medium"
    return "medium" if quick or last.account in _BUILT_IN else LEAD
