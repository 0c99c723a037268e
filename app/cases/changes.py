"""What an analyst does to a whole case. Each action is a line in the history of its incidents."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from app.cases.queue import IN_CASE, CaseSummary, summaries
from app.store import incident_history
from app.store.cases import merge_into
from app.store.database import changed, db, take_lock
from app.store.tables import Case, CaseHost, CaseMember, Change, HistoryEntry, Incident
from app.triage import changes
from app.web.concurrent_edits import StaleError
from ml.errors import InputError

MOST_CHANGES = 50


def change_case(case_id: int, revision: str, action: changes.Action, user: str) -> Change:
    """Act on a case as it was shown. While some of it is waiting, closed and suppressed incidents stay as they are."""
    case, reached = _as_shown(case_id, revision), _raised_in(case_id)
    if action.action != "note" and case.state not in ("closed", "suppressed"):
        reached &= Incident.state.not_in(("closed", "suppressed"))
    change = changes.apply_action(reached, action, user)
    db.session.commit()
    return change


def merge_cases(case_id: int, revision: str, other_id: int, user: str) -> None:
    """Move all of another case into this one."""
    _as_shown(case_id, revision)
    other = db.session.get(Case, other_id, populate_existing=True)
    if other and case_id in (other.id, other.merged_into):
        raise InputError(f"Case {other_id} is this case; give another's number.")
    if not summaries([other_id]):
        raise InputError(f"There is no case {other_id}.")
    merge_into(case_id, other_id)
    _record(f"merged case {other_id} into case {case_id}", case_id, user)
    db.session.commit()


def split_case(case_id: int, revision: str, incidents: Collection[int], user: str) -> int:
    """Move some incidents to a new case, and return its number. A host goes with the last of its incidents."""
    case, own = _as_shown(case_id, revision), CaseMember.case_id == case_id
    chosen = CaseMember.incident_id.in_(incidents)
    moving = db.session.scalars(sa.select(CaseMember.host).join(Incident).where(own, IN_CASE, chosen)).all()
    if len(moving) < len(set(incidents)) or not 0 < len(moving) < case.incidents:
        raise InputError("Choose some of this case's incidents, and leave at least one.")
    staying = db.session.scalars(sa.select(CaseMember.host).join(Incident).where(own, IN_CASE, ~chosen).distinct())
    leaving = set(moving) - set(staying) - {None}
    db.session.add(new := Case())
    db.session.flush()
    changed(sa.update(CaseMember).where(own, chosen | CaseMember.host.in_(leaving)).values(case_id=new.id))
    changed(sa.update(CaseHost).filter_by(case_id=case_id).where(CaseHost.address.in_(leaving)).values(case_id=new.id))
    for each in (case_id, new.id):
        _record(f"split case {new.id} from case {case_id}", each, user)
    db.session.commit()
    return new.id


def history_of(incidents: Collection[int]) -> Sequence[Change]:
    """The latest changes to any of some incidents, each once."""
    theirs = sa.select(HistoryEntry.change_id).where(HistoryEntry.incident_id.in_(incidents))
    query = sa.select(Change).where(Change.id.in_(theirs)).order_by(Change.id.desc())
    return db.session.scalars(query.limit(MOST_CHANGES)).all()


def _raised_in(case_id: int) -> sa.ColumnElement[bool]:
    own = sa.select(CaseMember.incident_id).filter_by(case_id=case_id, raised=True)
    return Incident.id.in_(own) & (Incident.state != "superseded")


def _record(words: str, case_id: int, user: str) -> None:
    """The incidents then count as triaged, so a new scoring keeps them, and with them what the analyst decided."""
    incident_history.record(Change(user=user, action=words), _raised_in(case_id), **incident_history.revised())


def _as_shown(case_id: int, revision: str) -> CaseSummary:
    take_lock("incidents")
    found = summaries([case_id])
    if found and found[0].revision == revision:
        return found[0]
    latest = sa.select(Change).join(HistoryEntry).join(Incident).where(_raised_in(case_id))
    change = db.session.scalar(latest.order_by(Change.id.desc()).limit(1))
    last = f" The last action on it: {change.user} {changes.summary(change, counted=False)}." if change else ""
    db.session.rollback()
    raise StaleError(
        f"Not saved: case {case_id} or its incidents changed after it was shown to you.{last} "
        "Look again, then repeat yours if it still holds."
    )
