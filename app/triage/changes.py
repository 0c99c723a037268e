"""What an analyst does to incidents: one, several or all that match, each with an undo."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Self, get_args

import sqlalchemy as sa
from pydantic import BaseModel, Field, model_validator

from app.store import incident_history
from app.store.database import changed, db
from app.store.outbox import announce
from app.store.priority import prioritise
from app.store.tables import Change, HistoryEntry, Incident, User
from app.store.tables.incidents import QUEUED
from app.triage.search import Search, Words
from app.web.concurrent_edits import StaleError
from ml.errors import InputError

Verdict = Literal["true positive", "false positive", "expected", "duplicate", "undecided"]
VERDICTS: tuple[str, ...] = get_args(Verdict)
LONGEST_NOTE = 10_000
MOST_CHOSEN = 500


class Action(BaseModel):
    action: Literal["verdict", "escalate", "archive", "reopen", "assign", "note"] = "verdict"
    verdict: Verdict | None = Field(default=None, description="Any verdict but undecided closes an incident.")
    owner: Words | None = Field(
        default=None, description="Who gets it, on assign and escalate. Assigning to none frees it."
    )
    note: str = Field(default="", max_length=LONGEST_NOTE, pattern=r"^[^\x00]*$")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.action == "verdict" and not self.verdict:
            raise ValueError(f"give a verdict: {', '.join(VERDICTS)}")
        if self.action == "note" and not self.note.strip():
            raise ValueError("write a note first")
        return self

    def effect(self) -> tuple[str, dict[str, Any]]:
        """The action's wording in the history, and the columns that it sets."""
        queued = sa.case((Incident.state == "escalated", "escalated"), else_="open")
        unheld = sa.case((Incident.state.in_(("held", "lead")), "open"), else_=Incident.state)
        handed, to = ({"owner": self.owner}, f" to {self.owner}") if self.owner else ({}, "")
        judged = {"verdict": self.verdict, "state": queued if self.verdict == "undecided" else "closed"}
        effects: dict[str, tuple[str, dict[str, Any]]] = {
            "verdict": ("recorded a verdict", judged),
            "escalate": (f"escalated{to}", {"state": "escalated", "verdict": incident_history.UNDISMISSED, **handed}),
            "archive": ("archived", {"state": "closed"}),
            "reopen": ("reopened", {"state": "open", "verdict": None}),
            "assign": (f"assigned{to}" if to else "removed the owner", {"owner": self.owner, "state": unheld}),
            "note": ("added a note", {}),
        }
        return effects[self.action]


def owners() -> list[str]:
    """Who an incident can be given to."""
    able = sa.select(User.name).where(User.enabled, User.role != "viewer")
    return list(db.session.scalars(able.order_by(User.name)))


def check_owner(name: str | None) -> None:
    if name and name not in owners():
        raise InputError(f"There is no analyst named {name}.")


def change_incidents(revisions: Mapping[int, int], action: Action, user: str) -> Change:
    """Change incidents, given by id with the revision that was shown. If any has changed since, none is changed."""
    if not 1 <= len(revisions) <= MOST_CHOSEN:
        raise InputError(f"Choose from 1 to {MOST_CHOSEN} incidents, or act on all that match a search.")
    as_shown = Incident.id.in_(revisions) & sa.tuple_(Incident.id, Incident.revision).in_(list(revisions.items()))
    change = apply_action(as_shown, action, user)
    if change.incidents < len(revisions):
        db.session.rollback()
        refuse_changed(Incident.id.in_(revisions) & ~as_shown)
        raise StaleError("An incident is no longer as it was shown, so nothing was changed; load it again.")
    db.session.commit()
    return change


def change_matching(search: Search, as_of: datetime, action: Action, user: str) -> Change:
    """Change all that match, but for those that arrived or that anyone changed after the count was shown."""
    as_shown = (Incident.created <= as_of) & (Incident.changed.is_(None) | (Incident.changed <= as_of))
    change = apply_action(sa.and_(as_shown, *search.conditions()), action, user)
    if not change.incidents:
        db.session.rollback()
        raise StaleError("No incident matches any longer, so nothing was changed.")
    db.session.commit()
    return change


def undo(change: Change, user: str) -> Change:
    """Put back the incidents that nobody has changed since. The history keeps both lines."""
    if change.user != user:
        raise InputError(f"Only {change.user} can undo that; change the incidents again instead.")
    if not changed(sa.update(Change).filter_by(id=change.id, undoable=True).values(undoable=False)):
        db.session.rollback()
        raise StaleError("That has been undone already, or cannot be.")
    own = (HistoryEntry.change_id == change.id) & (HistoryEntry.incident_id == Incident.id)
    before = {
        name: sa.select(getattr(HistoryEntry, name)).where(own).scalar_subquery()
        for name in incident_history.REMEMBERED
    }
    reached = Incident.id.in_(sa.select(HistoryEntry.incident_id).filter_by(change_id=change.id))
    unmoved = reached & (Incident.revision == before.pop("revision") + 1)
    undoing = Change(user=user, action=f"undid “{summary(change, counted=False)}”")
    restored = incident_history.record(undoing, unmoved, **before, **incident_history.revised())
    if not undoing.incidents:
        db.session.rollback()
        raise StaleError("Someone has changed that since, so it was not undone.")
    _follow_up(restored)
    db.session.commit()
    return undoing


def refuse_changed(moved: sa.ColumnElement[bool]) -> None:
    """Refuse an action if any incident matches, and say what happened to it."""
    explained = sa.select(Incident).where(moved, Incident.history.any() | (Incident.state == "superseded"))
    if first := db.session.scalar(explained.order_by(Incident.id).limit(1)):
        others = (db.session.scalar(explained.with_only_columns(sa.func.count())) or 1) - 1
        more = f" {others:,} more changed too." * bool(others)
        raise StaleError(f"Not saved: {_what_changed(first)}.{more} Look again, then repeat yours if it still holds.")


def revisions_of(incidents: sa.ColumnElement[bool]) -> dict[int, int]:
    return dict(db.session.execute(sa.select(Incident.id, Incident.revision).where(incidents)).all())


def revisions_after(change: Change) -> dict[int, int]:
    """The revision that a change gave each incident, unless it reached more than can be chosen."""
    given = sa.select(HistoryEntry.incident_id, HistoryEntry.revision + 1).filter_by(change_id=change.id)
    return dict(db.session.execute(given).all()) if change.incidents <= MOST_CHOSEN else {}


def only_incident(change: Change) -> Incident | None:
    """The incident that a change reached, if it reached just one."""
    reached = sa.select(Incident).join(HistoryEntry).where(HistoryEntry.change_id == change.id)
    return db.session.scalar(reached) if change.incidents == 1 else None


def summary(change: Change, *, counted: bool = True) -> str:
    """Such as "recorded a verdict: false positive (3 incidents)"."""
    words = change.action + (f": {change.verdict}" if change.verdict else "")
    return f"{words} ({change.incidents:,} incident{'s' * (change.incidents != 1)})" if counted else words


def apply_action(condition: sa.ColumnElement[bool], action: Action, user: str) -> Change:
    """Change all that match, in the current transaction. The caller checks that they are as they were shown."""
    if action.action in ("assign", "escalate"):
        check_owner(action.owner)
    words, values = action.effect()
    verdict = action.verdict if action.action == "verdict" else None
    change = Change(user=user, action=words, verdict=verdict, note=action.note, undoable=bool(values))
    reached = incident_history.record(change, condition, **values, **incident_history.revised())
    if values:
        _follow_up(reached)
    return change


def _follow_up(reached: sa.ColumnElement[bool]) -> None:
    # An incident that was found harmless no longer raises its host's others.
    prioritise(reached & Incident.suspect.is_not(None))
    announce(reached & Incident.state.in_(QUEUED), "update")
    announce(reached & (Incident.state == "closed"), "close")


def _what_changed(incident: Incident) -> str:
    if incident.state == "superseded":
        return f"“{incident.title}” was superseded by a new scoring of its dataset after it was shown to you"
    latest = incident.history[0].change
    return f"{latest.user} changed “{incident.title}” after it was shown to you ({summary(latest, counted=False)})"
