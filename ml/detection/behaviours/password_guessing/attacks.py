"""The totals of one guessing attack, and what its incident says."""

from collections import Counter, deque
from dataclasses import dataclass, field
from statistics import median_low

from ml.detection.behaviours.password_guessing.attempts import Login, OutcomeEvidence
from ml.detection.contract import LEAD, Assessment
from ml.detection.event_tracking import Activity, listed, one_or_count, tally
from ml.detection.incident_wording import count, duration

_SPRAYED = 5
_MANY_ATTEMPTS = 100


@dataclass(eq=False)
class GuessingAttack(Activity):
    proofs: Counter[OutcomeEvidence] = field(default_factory=Counter)
    accounts: Counter[str] = field(default_factory=Counter)
    ports: Counter[int] = field(default_factory=Counter)
    sample: deque[Login] = field(default_factory=lambda: deque(maxlen=64))
    unknown_accounts: int = 0
    success: Login | None = None

    def add_login(self, login: Login, severity: str) -> None:
        self.add(login.time, login.client, login.server, severity, [login.channel] if login.channel else [])
        self.first = min(self.first, login.start)
        if login.succeeded:
            self.success = self.success or login
            return
        self.proofs[login.proof] += 1
        self.unknown_accounts += login.no_such_account
        tally(self.ports, login.port)
        if login.account:
            tally(self.accounts, login.account)
        if login.proof is not OutcomeEvidence.OUTCOME:
            self.sample.append(login)
        if (
            severity == "medium"
            and login.proof is not OutcomeEvidence.SHAPE
            and self.proofs[login.proof] >= _MANY_ATTEMPTS
        ):
            self.severity = "high"

    def described(self) -> Assessment:
        who, where = one_or_count(self.sources, "source"), one_or_count(self.targets, "host")
        where += f" port {next(iter(self.ports))}" if len(self.ports) == 1 else ""
        refused, attempts = self.proofs[OutcomeEvidence.OUTCOME], max(self.proofs.values())
        spread = max(len(self.accounts), len(self.targets))
        did, technique = "guessed passwords", "T1110.001"
        if self.severity == LEAD:
            did = "keeps failing to sign in" if refused else "may be guessing passwords"
        elif len(self.accounts) >= _SPRAYED and self.unknown_accounts == refused:
            did, technique = "tried account names", "T1087.002"
        elif spread >= _SPRAYED and attempts <= 5 * spread:
            did, technique = "sprayed passwords", "T1110.003"

        if 2 * refused >= attempts:
            evidence = f"{count(refused, 'login')} failed in {self.span}"
            if self.accounts:
                evidence += f", for {listed(name for name, _ in self.accounts.most_common())}"
        else:
            sent, received = (median_low(getattr(each, side) for each in self.sample) for side in ("sent", "received"))
            evidence = f"{count(attempts, 'short connection')} in {self.span}, nearly all alike: each sending about "
            evidence += count(sent, "byte") + (f" and receiving about {received:,}" if received else "")
        title = f"{who} {did} on {where}"
        if success := self.success:
            if success.proof is OutcomeEvidence.OUTCOME:
                what = f"signed in to {success.server}" + (f" as {success.account}" if success.account else "")
            else:
                size = f"{duration(success.time - success.start)} and {count(success.sent + success.received, 'byte')}"
                what = f"held a session of {size} with {success.server}"
            title, evidence = f"{title}, and got in", f"{evidence}; then {success.client} {what}"
        return self.assessment(title, f"{evidence}.", technique)
