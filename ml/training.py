"""Training a recipe, from labelled flows to a model and its report."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from ml.detectors import detector_class
from ml.evaluation.calibration import Calibration
from ml.evaluation.figures import Evaluation
from ml.evaluation.metrics import evaluate
from ml.explain.summaries import attention_summaries, representatives, shap_summaries
from ml.flows.receipt import FlowStream
from ml.flows.table import BENIGN
from ml.manifest import Manifest, Report
from ml.model import Model, hash_values
from ml.options import SelectOptions, TrainOptions
from ml.preparation.examples import Examples, gather
from ml.preparation.splits import Split, split_examples
from ml.preparation.task import Part, Task, make_task
from ml.progress import Progress
from ml.recipes import BASELINE_RECIPE, RECIPES
from ml.selection import Selection, select

BATCH = 65_536
MOST_CALIBRATION_FLOWS = 100_000
BENIGN_SAMPLE = 2_000


@dataclass
class Trained:
    model: Model
    report: Report
    test_rows: np.ndarray
    """Positions, in the source, of the flows that the report's figures come from."""


def select_features(stream: FlowStream, options: SelectOptions, progress: Progress) -> Selection:
    """Rank features on the training part, as training with the same options would."""
    *_, task = _prepare(stream, options, progress)
    progress.stage("Selecting features", 1.0)
    return select("forest", task, options.keep, progress)


def train(stream: FlowStream, name: str, options: TrainOptions, progress: Progress | None = None) -> Trained:
    """Train on a stream of labelled flows, which `name` describes. Test rows are used only for the report's figures."""
    began = time.monotonic()
    progress = progress or Progress()
    recipe = RECIPES[options.recipe]
    examples, split, whole_task = _prepare(stream, options, progress)

    task, selection = whole_task, None
    if recipe.selector:
        progress.stage("Selecting features", 0.06)
        selection = select(recipe.selector, task, options.keep, progress)
        task = task.keeping(selection.kept)

    def fit(recipe_name: str, task: Task, progress: Progress, until: float) -> Model:
        shares = RECIPES[recipe_name].detectors
        kinds = [detector_class(detector) for detector in shares]
        ends = np.cumsum([kind.effort for kind in kinds]) / sum(kind.effort for kind in kinds)
        detectors, start = [], progress.end
        for kind, end in zip(kinds, ends, strict=True):
            progress.stage(f"Training the {kind.pathway}", start + (until - start) * end)
            detectors.append(kind.fit(task, options.epochs, progress))

        held = _benign(task.validation, MOST_CALIBRATION_FLOWS, task.seed).inputs
        raw = np.column_stack([detector.detect(held).scores for detector in detectors])
        calibration = Calibration(raw, list(shares.values()), options.false_alarms)
        manifest = Manifest(
            recipe=recipe_name,
            options=options.model_dump(),
            created=datetime.now(UTC),
            data=name,
            data_hash=examples.digest,
            split={part: len(rows) for part, rows in vars(split).items()},
            features=task.features,
            classes=task.classes,
            groups={label: examples.receipt.groups.get(label) for label in task.classes[1:]},
            detectors=shares,
            false_alarms=options.false_alarms,
            thresholds=dict(zip([kind.pathway for kind in kinds], calibration.thresholds, strict=True)),
        )
        benign = _benign(task.train, BENIGN_SAMPLE, task.seed)
        background = benign.values[representatives(benign.inputs, task.seed)]
        return Model(
            manifest, detectors, calibration, benign.values, background, np.unique(hash_values(task.train.values))
        )

    model = fit(options.recipe, task, progress, 0.88 if recipe.selector else 0.6)
    baseline = None
    if options.recipe != BASELINE_RECIPE:
        progress.stage("Training the baseline", 0.92)
        baseline = _test(fit(BASELINE_RECIPE, whole_task, Progress(), 1.0), examples, split)

    progress.stage("Testing", 0.93 if baseline else 0.7)
    evaluation = _test(model, examples, split)
    progress.stage("Explaining", 1.0)
    report = Report(
        attention=attention_summaries(model, task.validation),
        shap=shap_summaries(model, task.validation, progress),
        history=progress.history,
        selection=selection,
        evaluation=evaluation,
        baseline=baseline,
        notes=_cautions(model, task),
        seconds=time.monotonic() - began,
    )
    for note in report.notes:
        progress.log(note)
    return Trained(model, report, examples.rows[split.test])


def _prepare(stream: FlowStream, options: SelectOptions, progress: Progress) -> tuple[Examples, Split, Task]:
    progress.stage("Reading flows", 0.02)
    examples = gather(stream, options.features, progress)
    split = split_examples(examples, options)
    task = make_task(examples, split, options.seed)
    progress.log(
        f"{len(split.train):,} flows train, {len(split.validation):,} validate and {len(split.test):,} test. "
        f"They have {len(task.features)} varying features and {len(task.classes)} classes."
    )
    return examples, split, task


def _benign(part: Part, most: int, seed: int) -> Part:
    rows = part.targets == 0
    return Part(part.features, part.values[rows], part.targets[rows]).sample(most, seed)


def _test(model: Model, examples: Examples, split: Split) -> Evaluation:
    labels = pa.array(examples.classes).take(examples.targets[split.test])
    groups = pa.array([BENIGN, "attack"]).take((examples.targets[split.test] > 0) * 1)
    flows = examples.inputs.take(split.test).append_column("label", labels).append_column("group", groups)
    batches = (flows.slice(start, BATCH) for start in range(0, flows.num_rows, BATCH))
    return evaluate(model, batches, f"the test part of {model.manifest.data}, held out from every fitted step")


def _cautions(model: Model, task: Task) -> list[str]:
    notes = []
    benign = len(model.calibration.benign)
    if benign * model.manifest.false_alarms < 3:
        notes.append(
            f"Only {benign:,} benign flows were there to set thresholds on, too few to hold a false-alarm budget of "
            f"{model.manifest.false_alarms:g} on new traffic."
        )
    counts = zip(task.classes, np.bincount(task.train.targets), strict=True)
    if rare := [f"{name} ({count})" for name, count in counts if count < 20]:
        notes.append(f"These classes had very few training flows, so expect them to be misnamed: {', '.join(rare)}.")
    return notes
