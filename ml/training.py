"""Training a recipe, from labelled flows to a model and its report."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from ml.balancing import balance
from ml.detectors import WINDOW, detector_class
from ml.detectors.contract import AlertPathway, TrainableDetector
from ml.errors import InputError
from ml.evaluation.metrics import Evaluator
from ml.explain.summaries import attention_summaries, representatives, shap_summaries
from ml.flows.receipt import FlowStream
from ml.flows.table import plain_name
from ml.models.calibration import small_sample_warnings
from ml.models.evaluation_report import EvaluationReport
from ml.models.false_alarm_budget import allocate_budget, cross_validates
from ml.models.manifest import ModelManifest, TrainingReport
from ml.models.model import BENIGN_SAMPLE, FlowScores, TrainedModel
from ml.models.out_of_distribution import KNOWN_FLOWS, TrainingDistribution
from ml.models.outliers import trusted_rows, without_outliers
from ml.models.recipes import BASELINE_RECIPE
from ml.models.suspect_flows import attack_like_flows, unsupported_flows
from ml.models.train_options import SelectOptions, TrainOptions
from ml.preparation.encoding import hash_values, to_inputs, to_values
from ml.preparation.examples import Examples, read_labelled, with_host_baseline
from ml.preparation.presumed_benign import PresumedBenignStream
from ml.preparation.splits import Split, split_examples, stratified_sample
from ml.preparation.task import DataPart, TrainingTask, make_task
from ml.preparation.window_balancing import balanced_windows
from ml.preparation.windows import LENGTH, windows_within
from ml.runtime.progress import Progress
from ml.selection import FeatureSelection, select

BATCH = 65_536


@dataclass
class Trained:
    model: TrainedModel
    report: TrainingReport
    test_rows: np.ndarray
    """Positions, in the source, of the flows that the report's figures come from."""


def select_features(stream: FlowStream, options: SelectOptions, progress: Progress) -> FeatureSelection:
    """Rank features on the training part, as training with the same options would."""
    task = make_task(*read_examples(stream, options, progress), options.seed)
    progress.stage("Selecting features", 1.0)
    return select(options.selector or "forest", task, options.keep, progress)


def train(stream: FlowStream, name: str, options: TrainOptions, progress: Progress | None = None) -> Trained:
    """Train on a stream of labelled flows, which `name` describes. Test rows are used only for the report's figures."""
    began = time.monotonic()
    progress = progress or Progress()
    labelled = options.plan.needs_labels
    examples, split = read_examples(
        stream if labelled else PresumedBenignStream(stream, progress), options, progress, normal=not labelled
    )
    return train_on(examples, split, name, options, progress, began)


def train_on(
    examples: Examples, split: Split, name: str, options: TrainOptions, progress: Progress, began: float | None = None
) -> Trained:
    """Train on examples that are already split. `began` is when the work began, by `time.monotonic`."""
    began = began or time.monotonic()
    task, selection = prepare_task(examples, split, options, progress.span(_preparation_share(options)))
    baseline_options = TrainOptions(recipe=BASELINE_RECIPE, seed=options.seed, false_alarms=options.false_alarms)
    untouched = not (selection or options.plan.balancer or options.columns)
    is_baseline = untouched and options.plan.shares == baseline_options.plan.shares
    model = fit_model(examples, split, name, options, progress.span(0.6 if is_baseline else 0.85), task=task)
    # The training part is the largest thing in memory, and the baseline is about to make its own.
    validation, out_of_fold = task.validation, None
    if "trees" in model.pathways and cross_validates(task, options):
        # The benign training flows are the last of those that set the thresholds.
        out_of_fold = model.calibration.benign[-(task.train.targets == 0).sum() :, model.pathways.index("trees")]
    del task

    baseline, trees = None, model
    if options.plan.needs_labels and not is_baseline:
        progress.stage("Training the baseline", 0.9)
        fitted = dict(zip(model.manifest.detectors, model.detectors, strict=True)) if untouched else {}
        trees = fit_model(examples, split, name, baseline_options, progress.silent(), fitted=fitted)
        baseline = test_model(trees, examples, split.test)
    progress.stage("Testing", 0.7 if is_baseline else 0.92)
    evaluation = test_model(model, examples, split.test)
    labelled = options.plan.needs_labels
    suspects = attack_like_flows(trees, examples, split, out_of_fold) if labelled else unsupported_flows(examples)
    progress.stage("Explaining", 1.0)
    report = TrainingReport(
        attention=attention_summaries(model, validation),
        shap=shap_summaries(model, validation, progress),
        history=progress.history,
        selection=selection,
        evaluation=evaluation,
        baseline=baseline,
        notes=_warnings(model, examples, split, options),
        suspect_flows=suspects,
        seconds=time.monotonic() - began,
    )
    for note in report.notes:
        progress.log(note)
    return Trained(model, report, examples.rows[split.test])


def prepare_task(
    examples: Examples, split: Split, options: TrainOptions, progress: Progress
) -> tuple[TrainingTask, FeatureSelection | None]:
    """Encode, window, select and balance. Only the task's training part ever holds generated rows."""
    plan = options.plan
    task = make_task(examples, split, options.seed, windowed=_wants_windows(options))
    if options.columns:
        task = task.keeping(_named_columns(options.columns, examples, task))
    selection = None
    if plan.selector:
        progress.stage("Selecting features", 0.4 if plan.balancer else 1.0)
        selection = select(plan.selector, task, options.keep, progress)
        task = task.keeping(selection.kept)
    if balancer := plan.balancer:
        progress.stage("Balancing classes", 1.0)
        # The tuned schedule undersamples easy rows afresh in each epoch, and so loses none of the hard ones.
        undersample = options.training == "published" or not plan.published
        task = balanced_windows(task, lambda flat: balance(balancer, flat, progress, undersample=undersample))
    return task, selection


def fit_model(
    examples: Examples,
    split: Split,
    name: str,
    options: TrainOptions,
    progress: Progress,
    *,
    task: TrainingTask | None = None,
    fitted: Mapping[str, AlertPathway] | None = None,
) -> TrainedModel:
    """Select, balance, fit and calibrate, taking `progress` from 0 to 1.

    A given `task` is fitted on as it is. Detectors already `fitted` on the same task are used again, by name.
    """
    if task is None:
        task, _ = prepare_task(examples, split, options, progress.span(_preparation_share(options)))
    task = replace(task, without=frozenset(options.without), published=options.training == "published")
    windowed = _wants_windows(options) and task.train.windows is not None

    kinds = {key: detector_class(key) for key in options.plan.detectors}
    readers = {key: kind for key, kind in kinds.items() if issubclass(kind, TrainableDetector)}
    efforts = np.cumsum([kind.effort for kind in readers.values()])
    detectors: list[AlertPathway] = []
    fitting = progress.span(0.6 if cross_validates(task, options) else 1.0)
    for (key, kind), end in zip(readers.items(), efforts / efforts[-1], strict=True):
        fitting.stage(f"Training the {kind.pathway}", float(end))
        detectors.append(fitted[key] if fitted and key in fitted else kind.fit(task, options.epochs, fitting))
    budgeted = allocate_budget(detectors, task, options, progress.span(1.0))
    detectors, calibration = budgeted.pathways, budgeted.calibration

    # These come from the examples, because the task's training part may hold generated rows and lack real ones.
    def real(rows: np.ndarray) -> np.ndarray:
        return to_values(task.features, examples.inputs.take(rows))

    random = np.random.default_rng(task.seed)
    rows = random.permutation(split.train[examples.targets[split.train] == 0])[:BENIGN_SAMPLE]
    benign = DataPart(task.features, real(rows), examples.targets[rows])
    known = real(split.train[stratified_sample(examples.targets[split.train], KNOWN_FLOWS, random)])
    distribution = TrainingDistribution.of(
        to_inputs(task.features, known), task.validation.sample(KNOWN_FLOWS, task.seed).inputs, task.seed
    )
    manifest = ModelManifest(
        recipe=options.recipe,
        options=options.model_dump(),
        created=datetime.now(UTC),
        data=name,
        data_hash=examples.digest,
        split={part: len(rows) for part, rows in vars(split).items()},
        features=task.features,
        window=LENGTH if windowed else 1,
        classes=task.classes,
        groups={label: examples.receipt.groups.get(label) for label in task.classes[1:]},
        detectors=budgeted.shares,
        false_alarms=options.false_alarms,
        risk=budgeted.risk,
        namers=1,
        thresholds=dict(zip([each.pathway for each in detectors], calibration.thresholds, strict=True)),
        reach=distribution.radius,
        synthetic=examples.receipt.synthetic,
    )
    background = benign.values[representatives(benign.inputs, task.seed)]
    hashes = np.unique(np.concatenate([hash_values(real(split.train[piece])) for piece in _batches(split.train)]))
    return TrainedModel(
        manifest, detectors, calibration, benign.values, background, hashes, distribution, examples.host_baseline
    )


def assess_examples(model: TrainedModel, examples: Examples, rows: np.ndarray) -> FlowScores:
    """A model's assessment of some examples, with every family. Their windows hold no flow from outside `rows`."""
    return _assessed(model, examples, rows)[1]


def test_model(model: TrainedModel, examples: Examples, rows: np.ndarray) -> EvaluationReport:
    """Evaluate a model on examples that it was not fitted on."""
    evaluator = Evaluator(model)
    evaluator.record(
        pa.chunked_array([examples.classes]).take(examples.targets[rows]), *_assessed(model, examples, rows)
    )
    return evaluator.evaluation(f"the test part of {model.manifest.data}, held out from every fitted step")


def _assessed(model: TrainedModel, examples: Examples, rows: np.ndarray) -> tuple[np.ndarray, FlowScores]:
    values = model.values(examples.inputs.take(rows))
    windows = windows_within(model.manifest.features, values, examples.places[rows]) if model.windowed else None
    return values, model.assess(values, windows, every_family=True)


def _batches(rows: np.ndarray) -> Iterator[slice]:
    return (slice(start, start + BATCH) for start in range(0, len(rows), BATCH))


def read_examples(
    stream: FlowStream, options: SelectOptions, progress: Progress, *, normal: bool = False
) -> tuple[Examples, Split]:
    progress.stage("Reading flows", 0.02)
    examples = read_labelled(stream, options.features, progress, capture_order=options.capture_order, normal=normal)
    split = split_examples(examples, options)
    if normal and isinstance(options, TrainOptions):
        examples, split = without_outliers(examples, split, options.false_alarms, options.seed)
    if examples.outliers:
        progress.log(f"Left out {sum(map(len, examples.outliers)):,} flows that nothing independent supports.")
    examples = with_host_baseline(examples, split.train, trusted_rows(examples, split))
    progress.log(
        f"{len(split.train):,} flows train, {len(split.validation):,} validate and {len(split.test):,} test. "
        f"Features: {examples.inputs.num_columns}. Classes: {len(examples.classes)}."
    )
    return examples, split


def _preparation_share(options: TrainOptions) -> float:
    return 0.02 + 0.08 * bool(options.plan.selector) + 0.12 * bool(options.plan.balancer)


def _wants_windows(options: TrainOptions) -> bool:
    return WINDOW in options.plan.parts and WINDOW not in options.without


def _named_columns(names: list[str], examples: Examples, task: TrainingTask) -> list[str]:
    """The columns that a user named, with or without their dialect, less those that never vary in training."""
    known = {name: column for column in examples.inputs.column_names for name in (plain_name(column), column)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"These flows have no feature named {unknown[0]!r}; `flowglass select` lists their features.")
    varying = {feature.column for feature in task.features}
    if columns := [column for column in dict.fromkeys(known[name] for name in names) if column in varying]:
        return columns
    raise InputError("The chosen columns have the same values in all training flows; choose others.")


def _warnings(model: TrainedModel, examples: Examples, split: Split, options: TrainOptions) -> list[str]:
    notes = small_sample_warnings(len(model.calibration.benign), model.manifest.false_alarms)
    if not options.plan.needs_labels:
        notes.append("Its flows were only assumed benign, so its own test part says nothing about finding attacks.")
    counts = zip(examples.classes, np.bincount(examples.targets[split.train]), strict=False)
    if rare := [f"{name} ({count})" for name, count in counts if 0 < count < 20]:
        notes.append(f"These classes had very few training flows, so expect them to be misnamed: {', '.join(rare)}.")
    if _wants_windows(options) and not model.windowed:
        notes.append("These flows have no times, so the model reads each flow alone, here and whenever it scores.")
    if model.contextual:
        notes.append("It reads host context, so if these flows are a sample, expect false alarms on whole traffic.")
    if model.windowed and options.split_by == "class":
        notes.append("A split by class thins each window to the flows of its own part; split by time for whole ones.")
    return notes
