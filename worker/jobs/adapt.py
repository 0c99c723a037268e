"""One step of fitting a model to the site. A step that changes a model keeps the result as a new one."""

from pathlib import Path
from typing import Any

import numpy as np

from app.adaptation.actions import add_derived
from app.adaptation.labelling import labelled_flows
from app.adaptation.presumed_benign import PresumedBenignFlows
from app.adaptation.traffic import TrafficSource
from app.models.promotion import add_promotion, is_in_use
from app.store import files, site
from app.store.database import db, upsert
from app.store.models import add_model, held_out, loaded
from app.store.runs import add_segment
from app.store.tables import Run, StoredModel
from app.store.tables.models import Labelling, Proposal
from ml.adaptation import budget, site_examples, steps
from ml.adaptation.active_learning import propose
from ml.adaptation.adapted_model import AdaptedModel, with_manifest
from ml.adaptation.label_training import learn
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions
from ml.adaptation.recalibration import recalibrate
from ml.adaptation.sampling import BATCH, ROW, SiteFlows, readable_by, unlabelled
from ml.errors import InputError
from ml.evaluation.metrics import Evaluator
from ml.flows.storage import write_table
from ml.models.archive import SUFFIX
from ml.models.manifest import TrainingReport
from ml.models.train_options import TrainOptions
from ml.training import train
from worker.attempt import Attempt

MOST_STORED_FLOWS = 200_000


def run(attempt: Attempt) -> None:
    _STEPS[attempt.job.request["step"]](attempt, attempt.job.request["options"])


def saved(attempt: Attempt, adapted: AdaptedModel, synthetic: bool) -> Path:
    adapted.model, file = with_manifest(adapted.model, synthetic=synthetic), attempt.scratch / f"model{SUFFIX}"
    adapted.save(file)
    return file


def _recalibrate(attempt: Attempt, options: dict[str, Any]) -> None:
    before, traffic = _whole(attempt.model), _traffic(attempt)
    stream, _ = traffic.flows(before.model, MOST_STORED_FLOWS)
    after = recalibrate(before, stream, traffic.name, RecalibrateOptions(**options), attempt)
    _keep(attempt, after, "recalibrate", f"recalibrated on {traffic.name}", traffic.synthetic)


def _baseline(attempt: Attempt, options: dict[str, Any]) -> None:
    traffic, given = _traffic(attempt), {name: value for name, value in options.items() if value is not None}
    stream, _ = traffic.flows(None, MOST_STORED_FLOWS)
    trained = train(stream, traffic.name, TrainOptions(recipe="site-baseline", **given), attempt)
    baseline = AdaptedModel(trained.model, trained.report)
    file = saved(attempt, baseline, traffic.synthetic)
    with attempt.finishing() as result:
        name = f"site-baseline on {traffic.name}"
        result["model"] = add_model(name, file, baseline.model.manifest, baseline.report).id


def _sample(attempt: Attempt, options: dict[str, Any]) -> None:
    model, traffic = loaded(attempt.model), _traffic(attempt)
    stream, origin = traffic.flows(model, site_examples.MAX_FLOWS)
    flows, positions = steps.propose(model, SiteFlows(traffic.name, stream, {}), ProposeOptions(**options), attempt)
    write_table([unlabelled(flows)], file := attempt.scratch / "flows.parquet")
    with attempt.finishing() as result:
        labelling = Labelling(name=traffic.name, model_id=attempt.model.id, run_id=origin and origin.id)
        labelling.file, labelling.synthetic = files.keep(file, "flows"), traffic.synthetic
        db.session.add(labelling)
        db.session.flush()
        result.update(_add_round(labelling, positions))


def _propose(attempt: Attempt, options: dict[str, Any]) -> None:
    labelling = _labelling(attempt)
    attempt.stage("Choosing flows", 1.0)
    flows = readable_by(loaded(attempt.model).dialect, labelled_flows(labelling))
    asked = np.isin(np.arange(flows.num_rows), [proposal.position for proposal in labelling.proposals])
    positions = propose(loaded(attempt.model), flows, asked, ProposeOptions(**options))
    with attempt.finishing() as result:
        result.update(_add_round(labelling, positions))


def _teach(attempt: Attempt, options: dict[str, Any]) -> None:
    model, labelling = loaded(attempt.model), _labelling(attempt)
    flows = readable_by(model.dialect, labelled_flows(labelling))
    after = learn(model, flows, labelling.name, LearnOptions(**options), attempt)
    _keep(attempt, after, "learn", f"taught labels of {labelling.name}", labelling.synthetic)


def _learn(attempt: Attempt, options: dict[str, Any]) -> None:
    model, traffic = loaded(attempt.model), _traffic(attempt)
    stream, _ = traffic.flows(model, site_examples.MAX_FLOWS, suspect=True)
    after = steps.learn(model, SiteFlows(traffic.name, stream), LearnOptions(**options), attempt)
    _keep(attempt, after, "learn", f"taught labels of {traffic.name}", traffic.synthetic)


def _budget(attempt: Attempt, options: dict[str, Any]) -> None:
    parent, rate = attempt.model, options["false_alarms"]
    before, tested, table = _whole(parent), held_out(parent), attempt.scratch / "test.parquet"
    attempt.stage("Setting thresholds", 1.0)
    model, evaluation, flows = budget.with_budget(before.model, rate), None, 0
    if tested and tested.flows:
        evaluator, stored = Evaluator(model), PresumedBenignFlows.of(tested)
        batches = (stored.flows(BATCH, at, min(at + BATCH, stored.count)) for at in range(0, stored.count, BATCH))
        flows = write_table(evaluator.scored(batch.drop_columns(ROW) for batch in batches), table)
        evaluation = evaluator.evaluation(before.report.evaluation.rows)
    after = budget.with_budget_report(before, model, evaluation)
    file, user = saved(attempt, after, parent.synthetic), attempt.job.user
    with attempt.finishing() as result:
        copy = add_derived(parent, file, after, "budget", f"set to {rate * 100:g}% false alarms", user)
        if tested and flows:
            same = {name: getattr(tested, name) for name in ("kind", "name", "dataset_id", "spellings", "synthetic")}
            add_segment(Run(**same, model_id=copy.id, model_name=copy.name), table, flows)
        else:
            copy.metrics = dict.fromkeys(copy.metrics)
        site.audit(user, "set a false-alarm budget", f"{rate * 100:g}% for {parent.name}")
        if is_in_use(parent):
            add_promotion(copy, user)
        result["model"] = copy.id


def _keep(attempt: Attempt, after: AdaptedModel, step: str, words: str, synthetic: bool) -> None:
    file = saved(attempt, after, synthetic or attempt.model.synthetic)
    with attempt.finishing() as result:
        result["model"] = add_derived(attempt.model, file, after, step, words, attempt.job.user).id


def _add_round(labelling: Labelling, positions: np.ndarray) -> dict[str, Any]:
    number = max((proposal.round for proposal in labelling.proposals), default=0) + 1
    for position in positions.tolist():
        upsert(Proposal, labelling_id=labelling.id, position=position, round=number)
    return {"labelling": labelling.id, "next": f"/learning/labels/{labelling.id}", "next_label": "Label the flows"}


def _whole(stored: StoredModel) -> AdaptedModel:
    return AdaptedModel(loaded(stored), TrainingReport.model_validate(stored.report))


def _traffic(attempt: Attempt) -> TrafficSource:
    return TrafficSource(**attempt.job.request["traffic"])


def _labelling(attempt: Attempt) -> Labelling:
    if labelling := db.session.get(Labelling, attempt.job.request["labelling"]):
        return labelling
    raise InputError("The job's labels have been deleted; have flows proposed again.")


_STEPS = {
    "recalibrate": _recalibrate,
    "baseline": _baseline,
    "sample": _sample,
    "propose": _propose,
    "teach": _teach,
    "learn": _learn,
    "budget": _budget,
}
