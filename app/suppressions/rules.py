"""Making, previewing and ending suppressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, Field, model_validator

from app.destinations.outbox import announce
from app.store import history, site
from app.store.admission import admit
from app.store.database import db, now, take_turns
from app.store.networks import Network
from app.store.suppressing import HIDEABLE, apply_rules, hide, matching
from app.store.tables import Change, Incident, Suppression
from app.triage.changes import check_owner
from app.triage.search import Words

SHOWN = 10


class Pattern(BaseModel):
    source: Network | None = Field(default=None, title="Source", description="An address or a network. Empty is any.")
    target: Network | None = Field(default=None, title="Target", description="An address or a network. Empty is any.")
    port: int | None = Field(default=None, ge=0, le=65535, title="Port", description="The server's port. Empty is any.")
    family: Words | None = Field(default=None, title="Family", description="Such as port scan.")

    @model_validator(mode="after")
    def _narrow(self) -> Self:
        if not (self.source or self.target or self.family) and self.port is None:
            raise ValueError("give a source, a target, a port or a family, or everything would be hidden")
        return self


class Rule(Pattern):
    reason: Words = Field(min_length=1, title="Reason", description="For whoever wonders why it is quiet.")
    owner: Words | None = Field(default=None, title="Owner", description="Who answers for it. Its maker if unset.")
    days: int = Field(default=30, ge=1, le=365, title="Expires after (days)", description="Up to 365.")


@dataclass
class Preview:
    incidents: int
    flows: int
    """Of the incidents that it would hide now."""
    earlier: int
    """Matches that are closed or escalated, which it leaves as they are."""
    confirmed: int
    examples: Sequence[Incident]
    attacks: Sequence[Incident]
    """Some of the `confirmed` matches, whose verdict is true positive."""


def pattern_of(incident: Incident) -> dict[str, object]:
    """The narrowest fields that fit an incident. A side with several hosts is left open."""
    return {
        "source": incident.top_source if incident.source_count == 1 else None,
        "target": incident.top_target if incident.target_count == 1 else None,
        "port": incident.ports[0] if incident.port_count == 1 else None,
        "family": incident.family,
    }


def preview(pattern: Pattern) -> Preview:
    matched = matching(pattern, Incident.state != "superseded")
    hidden, confirmed = HIDEABLE, Incident.verdict == "true positive"
    totals = sa.select(
        sa.func.count().filter(hidden),
        sa.func.coalesce(sa.func.sum(Incident.flows).filter(hidden), 0),
        sa.func.count().filter(Incident.state.in_(("closed", "escalated"))),
        sa.func.count().filter(confirmed),
    )
    worst = sa.select(Incident).where(matched).order_by(Incident.severity.desc(), Incident.flows.desc()).limit(SHOWN)
    incidents, flows, earlier, attacks = map(int, db.session.execute(totals.where(matched)).one())
    examples = [db.session.scalars(worst.where(kind)).all() for kind in (hidden, confirmed)]
    return Preview(incidents, flows, earlier, attacks, *examples)


def suppress(rule: Rule, user: str) -> Suppression:
    """Make a rule, and hide what it matches at once."""
    check_owner(rule.owner)
    take_turns("incidents")
    fields = rule.model_dump(exclude={"days", "owner"})
    made = Suppression(**fields, owner=rule.owner or user, expires=now() + timedelta(days=rule.days))
    db.session.add(made)
    site.audit(user, "made a suppression", describe(made))
    db.session.flush()
    announce(matching(made, Incident.state == "open"), "close")
    # What it hides leaves room in those days' budget.
    admit(hide(made, sa.true(), user))
    db.session.commit()
    db.session.refresh(made)
    return made


def end(rule: Suppression, user: str, *, give_back: bool) -> int:
    """Stop a rule. With `give_back`, the incidents that it hid return, and their count is the result."""
    rule.lifted = True
    site.audit(user, "took back a suppression" if give_back else "ended a suppression", describe(rule))
    change = Change(user=user, action="took back its suppression", incidents=0)
    if give_back:
        hidden = (Incident.suppression_id == rule.id) & (Incident.state == "suppressed")
        returned = history.record(change, hidden, state="held", suppression_id=None)
        apply_rules(returned, grown=False)
        admit(returned)
    db.session.commit()
    return change.incidents


def describe(rule: Suppression) -> str:
    parts = {"from": rule.source, "to": rule.target, "on port": rule.port}
    return " ".join(
        [rule.family or "anything", *(f"{word} {part}" for word, part in parts.items() if part is not None)]
    )
