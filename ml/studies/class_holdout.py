"""Fits a recipe without some attack classes, and measures how well it detects them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from sklearn.metrics import roc_auc_score

from ml.detectors.autoencoder import Autoencoder
from ml.errors import InputError
from ml.evaluation.metrics import NO_ALERT, ranking_of
from ml.flows.table import BENIGN
from ml.models.calibration import THRESHOLD, Calibration
from ml.models.evaluation_report import RankingMetrics
from ml.models.model import FlowScores, TrainedModel
from ml.models.train_options import TrainOptions
from ml.preparation.encoding import per_feature, to_inputs
from ml.preparation.examples import Examples
from ml.preparation.splits import split_examples, stratified_sample
from ml.preparation.task import make_task
from ml.runtime.progress import Progress
from ml.selection.collinearity import without_collinear
from ml.studies.baselines import anomaly_baselines
from ml.studies.embedding import feature_space, separation, space_name, tsne
from ml.studies.importance import Weights, by_feature, shap_shares
from ml.studies.result import Series
from ml.studies.trials import fit_recipe
from ml.training import assess_examples

PERCENTILES = range(88, 100)
BUDGETS = (0.001, 0.01, 0.02, 0.04)
MAX_PLOTTED_FLOWS = 10_000
KNOWN = "known attacks"


class DetectionCounts(BaseModel):
    """How one detector did on the test flows. Each pair is flows flagged and flows in all."""

    withheld: dict[str, tuple[int, int]]
    benign: tuple[int, int]
    known: tuple[int, int]
    roc_auc: float | None = None
    """Of withheld flows against benign ones."""

    @property
    def overall(self) -> tuple[int, int]:
        return sum(hits for hits, _ in self.withheld.values()), sum(flows for _, flows in self.withheld.values())


class WithholdingResult(BaseModel):
    model: DetectionCounts
    pathways: dict[str, dict[str, int]]
    """For each withheld class, how many flows each combination of pathways alerted on."""
    sweep: list[DetectionCounts]
    """One for each of `PERCENTILES`."""
    budgets: list[DetectionCounts]
    """One for each of `BUDGETS`."""
    rankings: dict[str, RankingMetrics]
    baselines: dict[str, DetectionCounts] = {}
    space: str = ""
    separations: dict[str, float | None] = {}
    picture: list[Series] = []
    errors: dict[str, Weights] = {}
    shap: dict[str, Weights] = {}
    columns: list[str] = []
    uncorrelated: list[str] = []
    """The columns that are left when those with a high VIF are dropped."""


@dataclass
class _TestFlows:
    examples: Examples
    rows: np.ndarray
    withheld: dict[str, int]

    def __post_init__(self) -> None:
        self.targets = self.examples.targets[self.rows]
        self.unseen = np.isin(self.targets, list(self.withheld.values()))
        self.ranked = self.unseen | (self.targets == 0)
        if self.targets.all():
            raise InputError("The test part has no benign flow to count false alarms on; split by class.")

    def count_alerts(self, alerts: np.ndarray, scores: np.ndarray | None = None) -> DetectionCounts:
        def among(flows: np.ndarray) -> tuple[int, int]:
            return int(alerts[flows].sum()), int(flows.sum())

        return DetectionCounts(
            withheld={name: among(self.targets == target) for name, target in self.withheld.items()},
            benign=among(self.targets == 0),
            known=among(~self.ranked),
            roc_auc=None if scores is None else roc_auc_score(self.unseen[self.ranked], scores[self.ranked]),
        )

    def count_assessed(self, assessment: FlowScores) -> DetectionCounts:
        scores = assessment.scores.max(axis=1)
        return self.count_alerts(scores >= THRESHOLD, scores)


def withhold(
    examples: Examples, options: TrainOptions, progress: Progress, *, baselines: bool, detail: bool
) -> WithholdingResult:
    """Train without `options.withhold` and test on it. `detail` adds the pictures and explanations."""
    split = split_examples(examples, options)
    names = {name.casefold() for name in options.withhold}
    withheld = {name: target for target, name in enumerate(examples.classes) if target and name.casefold() in names}
    tested = _TestFlows(examples, split.test, withheld)
    model = fit_recipe(examples, split, options, progress.span(0.8)).model
    outcome = _measured(model, tested)
    _describe(outcome, model, tested, options.seed, detail)
    if baselines:
        progress.stage("Baselines", 1.0)
        task = make_task(examples, split, options.seed).keeping(model.columns)
        outcome.columns, outcome.uncorrelated = model.columns, without_collinear(task)
        for name, baseline in anomaly_baselines(task, options.false_alarms, progress).items():
            outcome.baselines[name] = tested.count_assessed(assess_examples(baseline, examples, split.test))
    return outcome


def _measured(model: TrainedModel, tested: _TestFlows) -> WithholdingResult:
    assessment = assess_examples(model, tested.examples, tested.rows)
    fired = assessment.decisions()["pathway"].fill_null(NO_ALERT).to_numpy()
    scores = dict(zip(model.pathways, assessment.raw.T, strict=True))
    if len(scores) > 1:
        scores["normalised maximum"] = assessment.scores.max(axis=1)
    rankings = {name: ranking_of(tested.unseen[tested.ranked], score[tested.ranked]) for name, score in scores.items()}
    benign, shares = model.calibration.benign, list(model.manifest.detectors.values())

    def above(thresholds: np.ndarray) -> DetectionCounts:
        return tested.count_alerts((assessment.raw > thresholds).sum(axis=1) > 0)

    return WithholdingResult(
        model=tested.count_assessed(assessment),
        pathways={name: Counter(fired[tested.targets == target]) for name, target in tested.withheld.items()},
        sweep=list(map(above, np.percentile(benign, PERCENTILES, axis=0))),
        budgets=[
            above(Calibration.within(benign, shares, budget, model.manifest.risk).thresholds) for budget in BUDGETS
        ],
        rankings={name: ranking for name, ranking in rankings.items() if ranking},
    )


def _describe(outcome: WithholdingResult, model: TrainedModel, tested: _TestFlows, seed: int, detail: bool) -> None:
    """Add where the withheld flows lie in the model's feature space and, in detail, which features set them apart."""
    sample = stratified_sample(tested.targets, MAX_PLOTTED_FLOWS, np.random.default_rng(seed))
    targets, unseen = tested.targets[sample], tested.unseen[sample]
    values = model.values(tested.examples.inputs.take(tested.rows[sample]))
    inputs = to_inputs(model.manifest.features, values)
    points = feature_space(model, inputs)
    known = [points[targets == target] for target in np.unique(targets[~unseen])]
    own = {name: targets == target for name, target in tested.withheld.items()}
    outcome.space = space_name(model)
    outcome.separations = {name: separation(points[rows], known) for name, rows in own.items()}
    if not detail:
        return
    groups = {BENIGN: targets == 0, KNOWN: (targets > 0) & ~unseen, **own}
    outcome.picture = tsne(
        [(Series(name=name, x=[], crosses=name in own), points[rows]) for name, rows in groups.items()], seed
    )
    for pathway, detector in enumerate(model.detectors):
        outcome.shap[detector.pathway] = shap_shares(model, values[unseen], pathway, seed)
        if isinstance(detector, Autoencoder):
            errors = per_feature(model.manifest.features, detector.errors(inputs))
            outcome.errors = {
                name: by_feature(model, errors[rows].mean(axis=0)) for name, rows in groups.items() if rows.any()
            }


class Separations(BaseModel):
    space: str
    scores: dict[str, float | None]


def separations(examples: Examples, options: TrainOptions, progress: Progress) -> Separations:
    """Every attack class's score against all the others, on the training flows of a model that knows them all."""
    split = split_examples(examples, options)
    model = fit_recipe(examples, split, options, progress).model
    sample = stratified_sample(examples.targets[split.train], MAX_PLOTTED_FLOWS, np.random.default_rng(options.seed))
    rows = split.train[sample]
    points = feature_space(model, to_inputs(model.manifest.features, model.values(examples.inputs.take(rows))))
    classes = [points[examples.targets[rows] == target] for target in range(len(examples.classes))]
    scores = {
        name: separation(classes[target], classes[:target] + classes[target + 1 :])
        for target, name in enumerate(examples.classes)
        if target
    }
    return Separations(space=space_name(model), scores=scores)
