"""The site's recent incidents, as a measure of what a budget would let through."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel

from app.adaptation.presumed_benign import BY_BEHAVIOUR, VERDICT
from app.adaptation.verdicts import CONFIRMED, REFUTED
from app.store.daily_budget import COUNTED, over_budget
from app.store.database import db, now
from app.store.tables import Incident, Run, Segment, StoredModel

RECENT = timedelta(days=14)
ASSUMED_BASE_RATE = 0.001


class HeldFamily(BaseModel):
    name: str
    incidents: int
    held: int
    confirmed_held: int


@dataclass
class Workload:
    """The sensors' incidents of the last two weeks or, if there are none, those of the latest file with times."""

    name: str | None
    incidents: sa.ColumnElement[bool]
    flows: int

    @classmethod
    def recent(cls) -> Self:
        live, since = sa.select(Run.id).filter_by(kind="sensor"), now() - RECENT
        incidents = Incident.run_id.in_(live) & (Incident.created >= since) & Incident.first_seen.is_not(None)
        if db.session.scalar(sa.select(Incident.id).where(incidents).limit(1)):
            stored = sa.select(sa.func.sum(Segment.flows)).where(Segment.run_id.in_(live), Segment.created >= since)
            return cls("the sensors' last 14 days", incidents, int(db.session.scalar(stored) or 0))
        timed = sa.select(sa.func.max(Incident.run_id)).where(COUNTED, Incident.first_seen.is_not(None))
        if run := db.session.get(Run, db.session.scalar(timed.where(Incident.run_id.not_in(live))) or 0):
            return cls(run.name, (Incident.run_id == run.id) & Incident.first_seen.is_not(None), run.flows)
        return cls(None, sa.false(), 0)

    def held_at(self, limit: int | None) -> list[HeldFamily]:
        """By family, what the queue would hold back at so many incidents a day."""
        held = Incident.id.in_(over_budget(limit, self.incidents)) if limit else sa.false()
        marked = sa.select(Incident.family, VERDICT.label("verdict"), held.label("held")).where(self.incidents, COUNTED)
        rows = marked.subquery().c
        query = sa.select(
            rows.family, sa.func.count(), _count(rows.held), _count(rows.held & (rows.verdict == CONFIRMED))
        )
        families = [
            HeldFamily(name=name, incidents=incidents, held=back, confirmed_held=confirmed)
            for name, incidents, back, confirmed in db.session.execute(query.group_by(rows.family))
        ]
        return sorted(families, key=lambda family: (-family.held, -family.incidents, family.name))

    def was_scored_by(self, model: StoredModel) -> bool:
        return bool(db.session.scalar(sa.select(Incident.id).where(self._of(model)).limit(1)))

    def a_day(self, model: StoredModel, least_score: float) -> float:
        """A model's incidents a day with this score as its threshold. Behaviours' incidents do not depend on it."""
        days = sa.func.count(sa.func.date(Incident.first_seen).distinct())
        query = sa.select(_count(BY_BEHAVIOUR | (Incident.score >= least_score)), days).where(self._of(model))
        incidents, dates = db.session.execute(query).one()
        return incidents / dates

    def base_rate(self) -> tuple[float, str]:
        """An estimate of the share of flows that are attacks, and how it was made."""
        verdict = sa.case((VERDICT.in_((CONFIRMED, REFUTED, "expected")), VERDICT), else_="")
        rows = sa.select(verdict.label("verdict"), BY_BEHAVIOUR.label("behaviour"), Incident.flows)
        of = rows.where(self.incidents, COUNTED).subquery().c
        totals = sa.select(of.verdict, of.behaviour, sa.func.count(), sa.func.sum(of.flows))
        groups = db.session.execute(totals.group_by(of.verdict, of.behaviour)).all()
        judged = sum(count for verdict, _, count, _ in groups if verdict)
        if judged:
            true = sum(count for verdict, _, count, _ in groups if verdict == CONFIRMED) / judged
            attacks = sum(int(flows) * (verdict == CONFIRMED if verdict else true) for verdict, _, _, flows in groups)
            how = f"the flows of confirmed incidents, and {true:.0%} of those not yet judged, as in {judged:,} verdicts"
        else:
            attacks = sum(int(flows) for _, behaviour, _, flows in groups if behaviour)
            how = "the flows that behaviours claim, since no incident has a verdict yet"
        if not attacks or attacks >= self.flows:
            return ASSUMED_BASE_RATE, "assumed, since the stored incidents give no estimate"
        return attacks / self.flows, f"estimated on {self.name} from {how}"

    def _of(self, model: StoredModel) -> sa.ColumnElement[bool]:
        return self.incidents & COUNTED & Incident.run_id.in_(sa.select(Run.id).filter_by(model_id=model.id))


def _count(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.func.count(sa.case((condition, 1)))
