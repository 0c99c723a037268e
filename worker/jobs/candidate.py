"""Trains a candidate with the ticked verdicts, and compares it with the model that it would replace."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from app.adaptation.actions import add_derived
from app.adaptation.candidates import Holdout, ModelChange
from app.adaptation.presumed_benign import PresumedBenignFlows
from app.adaptation.replay import RecentTraffic, recent_traffic
from app.adaptation.verdicts import HELD_EVERY, VerdictFlows, judged_flows, ticked
from app.store.datasets import open_flows
from app.store.models import held_out, lineage, loaded
from app.store.runs import add_segment, run_on
from app.store.tables import Dataset, StoredModel
from app.web.formatting import count
from ml import training
from ml.adaptation import site_examples
from ml.adaptation.adapted_model import LOCAL, AdaptedModel, with_history
from ml.adaptation.comparison import ACTIVE, CANDIDATE, TREES, by_class
from ml.adaptation.label_training import learn
from ml.adaptation.options import LearnOptions
from ml.adaptation.retraining import as_background, with_verdicts
from ml.adaptation.sampling import ROW, InputReader, inputs_and_labels, labelled_as
from ml.errors import InputError
from ml.flows.model_inputs import model_inputs
from ml.flows.storage import write_table
from ml.flows.table import BENIGN
from ml.models.model import TrainedModel
from ml.models.recipes import BASELINE_RECIPE
from ml.models.train_options import TrainOptions
from worker.attempt import Attempt
from worker.jobs.adapt import saved
from worker.jobs.train import tested_flows

MOST_HELD_OUT = 50_000


@dataclass
class TrainedCandidate:
    candidate: AdaptedModel
    trees: TrainedModel | None
    method: str
    holdouts: dict[str, pa.Table]
    tested: int = 0
    """How many scored test flows it has written."""


def run(attempt: Attempt) -> None:
    stored, table = attempt.model, attempt.scratch / "test.parquet"
    model, test = loaded(stored), held_out(stored)
    attempt.stage("Reading recent traffic", 0.03)
    recent = recent_traffic(stored, model)
    dataset = test.dataset if test and len(model.manifest.classes) > 1 else None
    made = _retrained(attempt, model, dataset) if dataset else _corrected(attempt, stored, recent)

    attempt.stage("Comparing", 0.95)
    models = {ACTIVE: model, CANDIDATE: made.candidate.model, **({TREES: made.trees} if made.trees else {})}
    frozen = next((run for run in map(held_out, lineage(stored)) if run and run.flows), None)
    holdouts = {f"Frozen holdout: {frozen.name}": PresumedBenignFlows.of(frozen).flows(MOST_HELD_OUT)} if frozen else {}
    compared = []
    for title, flows in (holdouts | made.holdouts).items():
        # A model that has learnt a site's own columns cannot read the flows that its ancestor was tested on.
        with suppress(InputError):
            if classes := by_class(models, flows):
                compared.append(Holdout(title=title, classes=classes))
    attempt.stage("Replaying recent traffic", 1.0)
    replays = [each.replayed(model, made.candidate.model) for each in recent]
    comparison = ModelChange(method=made.method, holdouts=compared, replays=replays).model_dump()

    file, user = saved(attempt, made.candidate, stored.synthetic), attempt.job.user
    with attempt.finishing() as result:
        new = add_derived(stored, file, made.candidate, "candidate", "taught verdicts", user, **comparison)
        if dataset:
            add_segment(run_on(dataset, "test", new), table, made.tested)
        result.update(model=new.id, next=f"/learning/candidates/{new.id}", next_label="Compare it")


def _retrained(attempt: Attempt, model: TrainedModel, dataset: Dataset) -> TrainedCandidate:
    options, progress = TrainOptions(**model.manifest.options), attempt.span(0.8)
    examples, split = training.read_examples(open_flows(dataset), options, progress)
    judged, counted = _verdicts(attempt, model, partial(model_inputs, columns=examples.inputs.column_names))
    examples, split = with_verdicts(examples, split, pa.concat_tables(judged.taught))
    trained = training.train_on(examples, split, dataset.name, options, progress)
    attempt.stage("Training trees to compare with", 0.9)
    simple = TrainOptions(recipe=BASELINE_RECIPE, seed=options.seed, false_alarms=options.false_alarms)
    trees = trained.model
    if trained.report.baseline:
        trees = training.fit_model(examples, split, dataset.name, simple, attempt.silent())
    return TrainedCandidate(
        AdaptedModel(with_history(trained.model, f"Trained with {counted}."), trained.report),
        trees,
        f"The {options.recipe} recipe was trained again on {dataset.name}, with {counted}. The trees had the same.",
        {"Flows held back from the verdicts": pa.concat_tables(judged.held)},
        write_table(tested_flows(dataset, trained), attempt.scratch / "test.parquet"),
    )


def _corrected(attempt: Attempt, stored: StoredModel, recent: list[RecentTraffic]) -> TrainedCandidate:
    """For a model whose labelled data is not here, or whose adaptation would be lost by training on it again."""
    if not recent:
        raise InputError(
            "This model has no labelled dataset here to train on, so its candidate needs recent traffic to learn what "
            "is ordinary; score a dataset or run a sensor with it first."
        )
    # Every verdict is learnt afresh each time, so an earlier candidate's corrections need not be kept.
    line = lineage(stored, "candidate", "budget")
    older = loaded(next((each for each in line if LOCAL not in each.manifest["detectors"]), line[-1]))
    judged, counted = _verdicts(attempt, older, older.inputs_of)
    taught, held = [], []
    for ordinary in filter(lambda each: each.count, (PresumedBenignFlows.of(each.run) for each in recent)):
        flows = ordinary.flows(site_examples.MAX_FLOWS // 2 // len(recent))
        groups = flows["group"].to_pylist() if "group" in flows.column_names else [None] * flows.num_rows
        flows = flows.filter([group in (None, BENIGN) for group in groups])
        flows = labelled_as(flows, [BENIGN] * flows.num_rows, [BENIGN] * flows.num_rows)
        is_held = flows[ROW].to_numpy() % HELD_EVERY == HELD_EVERY - 1
        taught.append(inputs_and_labels(flows.filter(~is_held), older.dialect, older.inputs_of))
        held.append(inputs_and_labels(flows.filter(is_held), older.dialect, older.inputs_of))
    rate = stored.manifest["false_alarms"]
    options = LearnOptions(features="model", false_alarms=rate)
    flows = pa.concat_tables([*judged.taught, *(as_background(older, each, rate) for each in taught)])
    name = "verdicts and of quiet recent traffic, presumed benign"
    candidate, trees = learn(older, flows, name, options, attempt.span(0.8), parent=loaded(stored)), None
    if np.any(np.array(flows["group"].drop_null()) != BENIGN):
        trees = learn(older, flows, name, options, attempt.span(0.9), trusts=[0.0], explained=False).model
    method = (
        f"The model has no labelled dataset here to be trained on again, so trees learnt to correct it, from {counted} "
        "and from quiet recent traffic. "
    ) + ("The plain trees had only those." if trees else "With no confirmed attack, there are no plain trees.")
    holdouts = {"Flows held back from the verdicts": judged.held, "Recent flows held back, presumed benign": held}
    return TrainedCandidate(
        candidate, trees, method, {title: pa.concat_tables(each) for title, each in holdouts.items() if each}
    )


def _verdicts(attempt: Attempt, model: TrainedModel, reading: InputReader) -> tuple[VerdictFlows, str]:
    judged = judged_flows(ticked(attempt.model), model.dialect, reading)
    if not judged.taught:
        raise InputError(
            "No ticked verdict has stored flows with the columns that this model reads; judge incidents that it raised."
        )
    if judged.unreadable:
        attempt.log(f"Left out {judged.unreadable:,} verdicts whose flows are gone or lack the model's columns.")
    return judged, f"{count(sum(map(len, judged.taught)), 'flow')} from {count(len(judged.taught), 'verdict')}"
