"""Which incidents a suppression hides."""

from collections.abc import Sequence
from typing import Protocol

import sqlalchemy as sa

from app.store import domains, incident_history, reopening, search_index
from app.store.database import changed, db, now
from app.store.tables import Change, Incident, Suppression

HIDEABLE = Incident.state.in_(("open", "held"))


class MatchPattern(Protocol):
    @property
    def source(self) -> str | None: ...
    @property
    def target(self) -> str | None: ...
    @property
    def domain(self) -> str | None: ...
    @property
    def port(self) -> int | None: ...
    @property
    def family(self) -> str | None: ...


def matching(pattern: MatchPattern, among: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Matches only if every flow of an incident fits, so that a scanner's rule cannot hide a flood it is part of."""
    if pattern.family:
        among &= Incident.family == pattern.family
    if pattern.domain:
        among &= domains.only_in_domain(pattern.domain)
    if pattern.port is not None:
        among &= (Incident.port_count == 1) & (Incident.ports[0].as_integer() == pattern.port)
    for side, network in (("source", pattern.source), ("target", pattern.target)):
        if network:
            among &= search_index.lies_within(network, side, among)
    return among


def active_rules() -> Sequence[Suppression]:
    active = sa.select(Suppression).where(~Suppression.lifted, Suppression.expires > now())
    return db.session.scalars(active.order_by(Suppression.id)).all()


def hide(
    rule: Suppression, among: sa.ColumnElement[bool], user: str = incident_history.SYSTEM
) -> sa.ColumnElement[bool]:
    """Suppress the open and held incidents that match, and return a condition that holds for them."""
    matched = matching(rule, among & HIDEABLE)
    if not _any(matched):
        return sa.false()
    change = Change(user=user, action="suppressed", note=rule.reason)
    hidden = incident_history.record(change, matched, state="suppressed", suppression_id=rule.id)
    hits = {"hits": Suppression.hits + change.incidents, "last_hit": now()}
    changed(sa.update(Suppression).filter_by(id=rule.id).values(hits))
    return hidden


def apply_rules(concerned: sa.ColumnElement[bool], *, grown: bool) -> None:
    """Suppress new incidents. With `grown`, also bring back those that no longer fit their suppression or closing."""
    rules = active_rules()
    if grown:
        _release(concerned & (Incident.state == "suppressed"), rules)
        if returning := _fitting_none(concerned & reopening.outgrown(), rules):
            reopening.reopen(Incident.id.in_(returning))
    hide_by_any(rules, concerned & incident_history.UNTOUCHED)


def hide_by_any(rules: Sequence[Suppression], among: sa.ColumnElement[bool]) -> None:
    if rules and _any(among & HIDEABLE):
        for rule in rules:
            hide(rule, among)


def _release(hidden: sa.ColumnElement[bool], rules: Sequence[Suppression]) -> None:
    """Hold back, instead of hiding, the incidents that no longer fit the rule that hid them, or whose rule ended."""
    released = []
    for rule_id in db.session.scalars(sa.select(Incident.suppression_id).where(hidden).distinct()).all():
        own = [rule for rule in rules if rule.id == rule_id]
        released += _fitting_none(hidden & (Incident.suppression_id == rule_id), own)
    if released:
        change = Change(
            user=incident_history.SYSTEM, action="ended its suppression", note="Its new flows fit no active rule."
        )
        incident_history.record(change, Incident.id.in_(released), state="held", suppression_id=None)


def _fitting_none(among: sa.ColumnElement[bool], rules: Sequence[Suppression]) -> list[int]:
    ids = set(db.session.scalars(sa.select(Incident.id).where(among)))
    for rule in rules if ids else ():
        ids -= set(db.session.scalars(sa.select(Incident.id).where(matching(rule, among))))
    return sorted(ids)


def _any(condition: sa.ColumnElement[bool]) -> bool:
    return bool(db.session.scalar(sa.select(Incident.id).where(condition).limit(1)))
