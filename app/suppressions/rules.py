"""Making, previewing and ending suppressions."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress as suppressing
from dataclasses import dataclass
from datetime import datetime, timedelta
from ipaddress import ip_network
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, Field, model_validator

from app.store import incident_history, site
from app.store.daily_budget import admit
from app.store.database import changed, db, now, take_lock
from app.store.domains import DomainPattern, only_in_domain
from app.store.networks import Network
from app.store.outbox import announce
from app.store.priority import prioritise
from app.store.suppressions import HIDEABLE, active_rules, hide, hide_by_any, matching
from app.store.tables import Change, Incident, Suppression
from app.store.tables.incidents import CURRENT
from app.triage.changes import check_owner, refuse_changed
from app.triage.search import Moment, Words
from app.web.concurrent_edits import StaleError

SHOWN = 10
MOST_DAYS = 365


class SuppressionPattern(BaseModel):
    source: Network | None = Field(default=None, title="Source", description="An address or a network. Empty is any.")
    target: Network | None = Field(default=None, title="Target", description="An address or a network. Empty is any.")
    domain: DomainPattern | None = Field(
        default=None, title="Domain", description="With its subdomains; * stands for any characters. Empty is any."
    )
    port: int | None = Field(default=None, ge=0, le=65535, title="Port", description="The server's port. Empty is any.")
    family: Words | None = Field(default=None, title="Family", description="Such as port scan.")

    @model_validator(mode="after")
    def _narrow(self) -> Self:
        if not (self.source or self.target or self.domain or self.family) and self.port is None:
            raise ValueError("give a source, a target, a domain, a port or a family, or everything would be hidden")
        return self


class SuppressionOptions(SuppressionPattern):
    reason: Words = Field(min_length=1, title="Reason", description="For whoever wonders why it is quiet.")
    owner: Words | None = Field(default=None, title="Owner", description="Who answers for it. Its maker if unset.")
    days: int = Field(default=30, ge=1, le=MOST_DAYS, title="Expires after (days)", description="Up to 365.")


class PreviewedSuppression(BaseModel):
    as_of: Moment | None = Field(
        default=None, description="The preview's. If someone has changed a matching incident since, you get 409."
    )


@dataclass
class SuppressionEffect:
    incidents: int
    flows: int
    """Of the incidents that it would hide now."""
    earlier: int
    """Matches that are closed or escalated, which it leaves as they are."""
    confirmed: int
    examples: Sequence[Incident]
    attacks: Sequence[Incident]
    """Some of the `confirmed` matches, whose verdict is true positive."""
    as_of: datetime


@dataclass
class RestoredCounts:
    """What became of the incidents that a rule hid."""

    returned: int = 0
    held: int = 0
    """Of those returned, how many are over their day's budget."""
    still_hidden: int = 0


def pattern_of(incident: Incident) -> dict[str, object]:
    """The narrowest fields that fit an incident. A side with several hosts gets their subnet, or is left open.

    A domain takes the place of the target, whose address may change or be a proxy's.
    """
    domain = _domain_of(incident)
    return {
        "source": _network_of(incident, "source"),
        "target": None if domain else _network_of(incident, "target"),
        "domain": domain,
        "port": incident.ports[0] if incident.port_count == 1 else None,
        "family": incident.family,
    }


def terms_for(incident: Incident) -> dict[str, object]:
    """The reason and expiry that remember an incident's verdict of expected. Empty under any other verdict."""
    if incident.verdict != "expected":
        return {}
    notes = (entry.change.note for entry in incident.history if entry.change.verdict == "expected")
    return {"reason": " ".join((next(notes, "") or f"Expected: {incident.title}").split())[:500], "days": MOST_DAYS}


def _network_of(incident: Incident, side: str) -> str | None:
    busiest: str | None = getattr(incident, f"top_{side}")
    if not busiest or getattr(incident, f"{side}_count") == 1:
        return busiest
    for prefix in (64, 48) if ":" in busiest else (24, 16):
        with suppressing(ValueError):
            subnet = SuppressionPattern.model_validate({side: str(ip_network((busiest, prefix), strict=False))})
            if db.session.scalar(sa.select(Incident.id).where(matching(subnet, Incident.id == incident.id))):
                return subnet.source or subnet.target
    return None


def _domain_of(incident: Incident) -> str | None:
    """Its only name, or else the registered domain that all its names share."""
    for name in incident.domains[:2]:
        is_plain = re.fullmatch(r"[\w.-]+", name, re.ASCII)
        if is_plain and db.session.scalar(sa.select(Incident.id).filter_by(id=incident.id).where(only_in_domain(name))):
            return name
    return None


def preview(pattern: SuppressionPattern) -> SuppressionEffect:
    as_of, matched = now(), matching(pattern, Incident.state.in_(CURRENT))
    hidden, confirmed = HIDEABLE, Incident.verdict == "true positive"
    totals = sa.select(
        sa.func.count().filter(hidden),
        sa.func.coalesce(sa.func.sum(Incident.flows).filter(hidden), 0),
        sa.func.count().filter(Incident.state.in_(("closed", "escalated"))),
        sa.func.count().filter(confirmed),
    )
    worst = sa.select(Incident).where(matched).order_by(Incident.priority.desc(), Incident.flows.desc()).limit(SHOWN)
    incidents, flows, earlier, attacks = map(int, db.session.execute(totals.where(matched)).one())
    examples = [db.session.scalars(worst.where(kind)).all() for kind in (hidden, confirmed)]
    return SuppressionEffect(incidents, flows, earlier, attacks, examples[0], examples[1], as_of)


def suppress(rule: SuppressionOptions, user: str, as_of: datetime | None = None) -> Suppression:
    """Make a rule, or renew the same one, and hide what it matches at once.

    It is refused if someone has changed a matching incident after `as_of`, the time of its preview.
    """
    check_owner(rule.owner)
    take_lock("incidents")
    if as_of:
        refuse_changed(matching(rule, Incident.changed > as_of))
    expires = now() + timedelta(days=rule.days)
    if made := _same_as(rule):
        made.expires = max(made.expires, expires)
        site.audit(user, "renewed a suppression", describe(made))
    else:
        made = Suppression(
            **rule.model_dump(include={*SuppressionPattern.model_fields, "reason"}),
            owner=rule.owner or user,
            expires=expires,
        )
        db.session.add(made)
        site.audit(user, "made a suppression", describe(made))
    db.session.flush()
    announce(matching(made, Incident.state == "open"), "close")
    # What it hides leaves room in those days' budget.
    hidden = hide(made, sa.true(), user)
    prioritise(hidden & Incident.suspect.is_not(None))
    admit(hidden)
    db.session.commit()
    db.session.refresh(made)
    return made


def _same_as(rule: SuppressionOptions) -> Suppression | None:
    """The active rule with the same pattern. One with another reason or owner is not overwritten."""
    for other in active_rules():
        if all(getattr(other, name) == getattr(rule, name) for name in SuppressionPattern.model_fields):
            if other.reason != rule.reason or rule.owner not in (None, other.owner):
                raise StaleError(
                    f"A suppression of {other.owner}'s already hides {describe(other)} (“{other.reason}”). "
                    "End that one to replace it."
                )
            return other
    return None


def end(rule: Suppression, user: str, *, give_back: bool) -> RestoredCounts:
    """Stop a rule. With `give_back`, the incidents that it hid return, unless another rule fits them."""
    take_lock("incidents")
    ended = changed(sa.update(Suppression).filter_by(id=rule.id, lifted=False).values(lifted=True))
    result = _give_back(rule, user) if give_back else RestoredCounts()
    if ended or result != RestoredCounts():
        site.audit(user, "took back a suppression" if give_back else "ended a suppression", describe(rule))
    db.session.commit()
    return result


def _give_back(rule: Suppression, user: str) -> RestoredCounts:
    hidden = (Incident.suppression_id == rule.id) & (Incident.state == "suppressed")
    freed = incident_history.record(
        Change(user=user, action="took back its suppression"), hidden, state="held", suppression_id=None
    )
    hide_by_any(active_rules(), freed)
    prioritise(freed)
    admit(freed)
    states = Counter(db.session.scalars(sa.select(Incident.state).where(freed)))
    return RestoredCounts(states["open"] + states["held"], states["held"], states["suppressed"])


def hidden_counts() -> dict[int | None, int]:
    """How many incidents each rule hides now, by its id."""
    counts = sa.select(Incident.suppression_id, sa.func.count()).filter_by(state="suppressed")
    return dict(db.session.execute(counts.group_by(Incident.suppression_id)).all())


def describe(rule: Suppression) -> str:
    parts = {"from": rule.source, "to": rule.target, "for the domain": rule.domain, "on port": rule.port}
    return " ".join(
        [rule.family or "anything", *(f"{word} {part}" for word, part in parts.items() if part is not None)]
    )
