"""The alert budget: what a false-alarm rate or a number of incidents a day would cost, and saving either."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.adaptation.presumed_benign import PresumedBenignFlows
from app.adaptation.verdicts import CONFIRMED, judged_flows, reviewed
from app.adaptation.workload import HeldFamily, Workload
from app.jobs import queue
from app.store import files
from app.store.daily_budget import MOST_BUDGET, daily_budget
from app.store.database import db
from app.store.models import lineage, loaded
from app.store.tables import Incident, Job, Run, StoredModel
from ml.adaptation.budget import LabelledScores, false_alarms_of, precision, score_needed, with_budget
from ml.adaptation.options import MAX_FALSE_ALARMS
from ml.adaptation.sampling import readable_by
from ml.errors import InputError
from ml.flows.table import BENIGN
from ml.models.calibration import Calibration, small_sample_warnings

RATES = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
EXAMINED_FLOWS = 20_000
EXAMINED_INCIDENTS = 50


class BudgetOptions(BaseModel):
    incidents_a_day: int | None = Field(
        default=None, ge=1, le=MOST_BUDGET, title="Incidents a day", description="How many your team can work."
    )
    false_alarms: float | None = Field(
        default=None,
        gt=0,
        le=MAX_FALSE_ALARMS,
        title="False-alarm rate",
        description="0.01 is one benign flow in a hundred. If empty, the rate that fits the incidents a day.",
    )
    base_rate: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        title="Base rate",
        description="The share of your flows that are attacks: 0.01 is one in a hundred.",
    )


class BudgetStep(BaseModel):
    """What one false-alarm rate would give. A figure is None where nothing stored can show it."""

    false_alarms: float
    recall: float | None
    precision: float | None
    incidents_a_day: float | None


class FamilyRecall(BaseModel):
    name: str
    flows: int
    now: float
    then: float


class BudgetForecast(BaseModel):
    now: BudgetStep
    chosen: BudgetStep
    ladder: list[BudgetStep]
    families: list[FamilyRecall]
    recall_from: str | None
    base_rate: float
    base_rate_from: str
    cautions: list[str]


class BudgetEstimate(BaseModel):
    incidents_a_day: int | None
    traffic: str | None
    """The name of the source whose incidents give the daily figures."""
    held: list[HeldFamily]
    model: BudgetForecast | None


def preview(model: StoredModel | None, options: BudgetOptions) -> BudgetEstimate:
    """Estimate what a budget would do, without saving it."""
    workload, limit = Workload.recent(), options.incidents_a_day or daily_budget()
    return BudgetEstimate(
        incidents_a_day=limit,
        traffic=workload.name,
        held=workload.held_at(limit),
        model=_outlook(model, options, workload) if model else None,
    )


def start_budget_change(model: StoredModel, false_alarms: float | None, user: str) -> Job:
    """Make a copy of a model with this budget, and put it in the model's place if that is in use."""
    if not false_alarms or not 0 < false_alarms <= MAX_FALSE_ALARMS or false_alarms == model.manifest["false_alarms"]:
        raise InputError(f"Choose a false-alarm rate up to {MAX_FALSE_ALARMS} that is not the model's own.")
    title, request = f"Set {model.name} to {false_alarms * 100:g}% false alarms", {"false_alarms": false_alarms}
    return queue.submit("adapt", title, user, model=model, request={"step": "budget", "options": request})


def _outlook(stored: StoredModel, options: BudgetOptions, workload: Workload) -> BudgetForecast:
    model = loaded(stored)
    own, calibrated_on = model.manifest.false_alarms, len(model.calibration.benign)
    examined, recall_from = _examined(stored)
    base_rate, base_rate_from = (options.base_rate, "as you gave it") if options.base_rate else workload.base_rate()
    # Copies that differ only in their budget have the same raw scores, so the incidents of any of them will do.
    scorer = next((each for each in lineage(stored, "budget") if workload.was_scored_by(each)), None)
    curve = None if examined else stored.report["evaluation"]["binary"]["rankings"].get("model")

    def step_at(rate: float, calibration: Calibration) -> BudgetStep:
        false_alarms, daily = false_alarms_of(calibration), None
        recall = examined.recall(calibration) if examined else None
        if curve:
            recall = float(np.interp(false_alarms, curve["roc"]["x"], curve["roc"]["y"]))
        if scorer and rate <= scorer.manifest["false_alarms"]:
            daily = workload.a_day(scorer, score_needed(loaded(scorer), calibration))
        found = None if recall is None else precision(recall, false_alarms, base_rate)
        return BudgetStep(false_alarms=rate, recall=recall, precision=found, incidents_a_day=daily)

    rates = sorted({own, options.false_alarms or own, *(rate for rate in RATES if rate * calibrated_on >= 1)})
    calibrations = {rate: (model if rate == own else with_budget(model, rate)).calibration for rate in rates}
    ladder = {rate: step_at(rate, calibration) for rate, calibration in calibrations.items()}
    rate, cautions = options.false_alarms or own, []
    if options.incidents_a_day and not options.false_alarms:
        known = {rate: each.incidents_a_day for rate, each in ladder.items() if each.incidents_a_day is not None}
        fitting = [rate for rate, daily in known.items() if daily <= options.incidents_a_day]
        rate = max(fitting, default=min(known, default=own))
        if not known:
            cautions.append("This model has scored no recent traffic, so no rate can be matched to incidents a day.")
        elif not fitting:
            cautions.append("No rate alone brings the incidents down that far. The queue's limit holds back the rest.")
    families = []
    if examined:
        before, after = examined.flagged(model.calibration), examined.flagged(calibrations[rate])
        families = [
            FamilyRecall(name=name, flows=flows, now=before[name], then=after[name])
            for name, flows in examined.counts.items()
            if name != BENIGN
        ]
    return BudgetForecast(
        now=ladder[own],
        chosen=ladder[rate],
        ladder=list(ladder.values()),
        families=sorted(families, key=lambda family: family.then - family.now),
        recall_from="the ROC curve in the model's file" if curve else recall_from,
        base_rate=base_rate,
        base_rate_from=base_rate_from,
        cautions=cautions + small_sample_warnings(calibrated_on, rate),
    )


def _examined(stored: StoredModel) -> tuple[LabelledScores | None, str | None]:
    """Labelled attacks that the model can read: from its latest evaluation or test, or else from verdicts."""
    ancestors = [each.id for each in lineage(stored)]
    runs = sa.select(Run).where(Run.model_id.in_(ancestors), Run.kind.in_(("test", "evaluation")))
    for run in db.session.scalars(runs.order_by(Run.kind, Run.id.desc())).all():
        if examined := _examined_run(files.path_of(stored.file), stored.id, run.id):
            return examined, run.name
    model, confirmed = loaded(stored), reviewed(stored, Incident.verdict == CONFIRMED)[:EXAMINED_INCIDENTS]
    if flows := judged_flows(confirmed, model.dialect, model.inputs_of).taught:
        return LabelledScores.of(
            model, pa.concat_tables(flows)
        ), "confirmed incidents, which leave out what was never found"
    return None, None


@lru_cache(maxsize=16)
def _examined_run(_file: Path, model_id: int, run_id: int) -> LabelledScores | None:
    """Neither a model nor a labelled run ever changes. The file tells one installation's ids from another's."""
    model = loaded(db.session.get_one(StoredModel, model_id))
    flows = PresumedBenignFlows.of(db.session.get_one(Run, run_id)).flows(EXAMINED_FLOWS)
    try:
        examined = LabelledScores.of(model, readable_by(model.dialect, flows))
    except InputError:
        return None
    return examined if examined.counts.keys() - {BENIGN} else None
