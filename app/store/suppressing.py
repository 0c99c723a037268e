"""Which incidents a suppression hides."""

from collections.abc import Sequence
from typing import Protocol

import sqlalchemy as sa

from app.store import history, terms
from app.store.database import changed, db, now
from app.store.tables import Change, Incident, Suppression

SYSTEM = "Flowglass"
"""Who the history names for what a rule did by itself. Users' names are in lower case."""


class Pattern(Protocol):
    @property
    def source(self) -> str | None: ...
    @property
    def target(self) -> str | None: ...
    @property
    def port(self) -> int | None: ...
    @property
    def family(self) -> str | None: ...


def matching(pattern: Pattern, among: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Holds where every flow of an incident fits, so that a scanner's rule cannot hide a flood that it is part of."""
    if pattern.family:
        among &= Incident.family == pattern.family
    if pattern.port is not None:
        among &= (Incident.port_count == 1) & (Incident.ports[0].as_integer() == pattern.port)
    for side, network in (("source", pattern.source), ("target", pattern.target)):
        if network:
            among &= terms.lies_within(network, side, among)
    return among


def active_rules() -> Sequence[Suppression]:
    active = sa.select(Suppression).where(~Suppression.lifted, Suppression.expires > now())
    return db.session.scalars(active.order_by(Suppression.id)).all()


def hide(rule: Suppression, among: sa.ColumnElement[bool], user: str = SYSTEM) -> sa.ColumnElement[bool]:
    """Suppress the open and held incidents that match, and return a condition that holds for them."""
    matched = matching(rule, among & Incident.state.in_(("open", "held")))
    if not db.session.scalar(sa.select(Incident.id).where(matched).limit(1)):
        return sa.false()
    change = Change(user=user, action="suppressed", note=rule.reason)
    hidden = history.record(change, matched, state="suppressed", suppression_id=rule.id)
    hits = {"hits": Suppression.hits + change.incidents, "last_hit": now()}
    changed(sa.update(Suppression).filter_by(id=rule.id).values(hits))
    return hidden


def apply_rules(concerned: sa.ColumnElement[bool], *, grown: bool) -> None:
    """Suppress new incidents. One that has `grown` past its rule, or after the rule ended, is hidden no longer."""
    rules = active_rules()
    if grown:
        hidden = concerned & (Incident.state == "suppressed")
        still = sa.or_(sa.false(), *(matching(rule, hidden & (Incident.suppression_id == rule.id)) for rule in rules))
        if db.session.scalar(sa.select(Incident.id).where(hidden, ~still).limit(1)):
            change = Change(user=SYSTEM, action="ended its suppression", note="Its new flows fit no active rule.")
            history.record(change, hidden & ~still, state="held", suppression_id=None)
    for rule in rules:
        hide(rule, concerned & (Incident.revision == 0))
