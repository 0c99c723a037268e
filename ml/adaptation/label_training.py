"""Learning from a few labelled flows of a site, on top of what a model knows already."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from sklearn.metrics import pairwise_distances_argmin

from ml.adaptation.adapted_model import (
    LOCAL,
    AdaptedModel,
    calibrated,
    evaluated,
    with_history,
    with_manifest,
    with_site_background,
)
from ml.adaptation.benign_exclusions import BenignExclusions
from ml.adaptation.fold_ensemble import FoldEnsemble
from ml.adaptation.local_detector import ALERT_PRIOR, LocalDetector
from ml.adaptation.options import LearnOptions
from ml.adaptation.site_examples import SiteExamples
from ml.detectors.trees import softmax
from ml.errors import InputError
from ml.evaluation.metrics import Evaluator
from ml.explain.summaries import shap_summaries
from ml.models.calibration import small_sample_warnings
from ml.models.evaluation_report import EvaluationReport
from ml.models.manifest import TrainingReport
from ml.models.model import TrainedModel
from ml.preparation.task import DataPart
from ml.runtime.progress import Progress

MIN_BENIGN = 10
PRIOR_WEIGHTS = (3.0, 1.0, 0.0)
"""The weights to try for the base model's score. The highest is kept whose loss on the labels is near the best."""
TOLERATED_LOSS = 0.01
BUDGET_RISK = 0.5
"""The accepted chance of exceeding the budget. With a safety margin, a few benign-looking attacks would set it."""


def learn(
    model: TrainedModel,
    flows: pa.Table,
    name: str,
    options: LearnOptions,
    progress: Progress,
    trusts: Sequence[float] = PRIOR_WEIGHTS,
    *,
    explained: bool = True,
    parent: TrainedModel | None = None,
) -> AdaptedModel:
    """Learn from the labelled ones among `flows`. The others show what the site's traffic is like.

    The result is compared with `parent`, which is `model` unless another with the same features is given.
    """
    began, seed = time.monotonic(), options.seed
    progress.stage("Learning from the labels", 0.6)
    site = SiteExamples.of(model, flows, native=options.features == "native")
    labelled_part, rest = (site.part.take(np.flatnonzero(rows)) for rows in (site.labelled, ~site.labelled))
    attacks = labelled_part.targets > 0
    if (benign := int((~attacks).sum())) < MIN_BENIGN:
        raise InputError(f"Learning needs {MIN_BENIGN} flows labelled benign, and there are {benign}; label more.")

    ensemble = FoldEnsemble.of_attacks(labelled_part.inputs, attacks, seed)
    exclusions, priors = _exclusions(model, labelled_part, site.priors[site.labelled], seed)
    trust = _prior_weight(ensemble.unseen[:, 0], priors, attacks, trusts)
    unseen = ensemble.unseen + trust * priors[:, None]
    named, places = np.unique(labelled_part.targets, return_inverse=True)
    families = FoldEnsemble.of_families(labelled_part.inputs, places, seed) if len(named) > 1 else None
    local = LocalDetector.from_base(model, trust, exclusions, ensemble, families, named.tolist(), len(site.classes))
    after = with_manifest(
        replace(model, detectors=[local]),
        features=labelled_part.features,
        window=1,
        classes=site.classes,
        groups=site.groups,
        detectors={LOCAL: 1.0},
    )

    progress.stage("Setting the threshold", 0.8)
    raw, values = unseen[~attacks], labelled_part.values[~attacks]
    if len(rest.values):
        # Labelled flows are few, and proposed ones are the hardest. A fair sample of benign traffic also needs the
        # many flows that resemble a benign one more than any attack.
        alike = rest.take(np.flatnonzero(~attacks[pairwise_distances_argmin(rest.inputs, labelled_part.inputs)]))
        if len(alike.values):
            raw = np.concatenate([raw, local.detect(alike.inputs).scores[:, None]])
            values = np.concatenate([values, alike.values])
    after = calibrated(after, raw, options.false_alarms or model.manifest.false_alarms, BUDGET_RISK)
    evaluation = _cross_validated(after, labelled_part, unseen, families, name)
    after = with_site_background(after, values, labelled_part.values, site.part.values, seed)
    labelled, malicious = (len(np.unique(site.flows[site.part.targets >= least])) for least in (0, 1))
    after = with_history(after, f"Learnt from {labelled:,} labelled flows of {name}, {malicious:,} of them attacks.")

    progress.stage("Explaining", 1.0)
    notes = small_sample_warnings(len(raw), after.manifest.false_alarms)
    if not trust:
        notes.append("The labels contradict the older model's alerts, so it now knows only the attacks among them.")
    if model.windowed:
        notes.append("It now reads each flow alone, without the flows before it.")
    report = TrainingReport(
        seconds=time.monotonic() - began,
        history={},
        selection=None,
        evaluation=evaluation,
        baseline=None,
        attention=[],
        shap=shap_summaries(after, labelled_part, progress) if explained else [],
        notes=notes,
    )
    parent = parent or model
    rows = f"the labelled flows of {name}" + ", each read without the flows before it" * parent.windowed
    return AdaptedModel(after, report, evaluated(parent, labelled_part, site.classes, rows))


def _exclusions(
    model: TrainedModel, labelled_part: DataPart, priors: np.ndarray, seed: int
) -> tuple[BenignExclusions, np.ndarray]:
    """Exclusions for the model's false alarms, and each labelled flow's prior without its own exclusion."""
    inputs = labelled_part.inputs[:, : sum(feature.width for feature in model.manifest.features)]
    alerts, benign = priors >= ALERT_PRIOR, labelled_part.targets == 0
    exclusions = BenignExclusions.of(inputs[alerts & benign], inputs[~alerts & benign], inputs[~benign], seed)
    priors = priors.copy()
    for rows, own in ((np.flatnonzero(alerts & benign), True), (np.flatnonzero(alerts & ~benign), False)):
        priors[rows[exclusions.contains(inputs[rows], own=own)]] = 0
    return exclusions, priors


def _prior_weight(margins: np.ndarray, priors: np.ndarray, attacks: np.ndarray, trusts: Sequence[float]) -> float:
    if not attacks.any():
        # Ignoring the older model would then fit the labels best, and find nothing.
        return trusts[0]
    losses = np.array([np.logaddexp(0, np.where(attacks, -1, 1) * (margins + each * priors)).mean() for each in trusts])
    return trusts[int(np.argmax(losses <= losses.min() + TOLERATED_LOSS))]


def _cross_validated(
    model: TrainedModel, labelled_part: DataPart, unseen: np.ndarray, families: FoldEnsemble | None, name: str
) -> EvaluationReport:
    assessment = model.assess(labelled_part.values, every_family=True)
    assessment.raw, assessment.scores = unseen, model.calibration.scores(unseen)
    if families:
        assessment.probabilities[:] = 0
        assessment.probabilities[:, np.unique(labelled_part.targets)] = softmax(families.unseen)
    evaluator = Evaluator(model)
    evaluator.record(
        pa.chunked_array([model.manifest.classes]).take(labelled_part.targets), labelled_part.values, assessment
    )
    return evaluator.evaluation(
        f"the labelled flows of {name}, each scored by trees that had not seen it. They also helped to set the "
        "threshold, and proposed flows are harder than most"
    )
