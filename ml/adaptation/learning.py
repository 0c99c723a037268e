"""Learning from a few labelled flows of a site, on top of what a model knows already."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from sklearn.metrics import pairwise_distances_argmin

from ml.adaptation.boosting import Committee
from ml.adaptation.derived import LOCAL, Adapted, amended, at_home, calibrated, evaluated, noted
from ml.adaptation.excuses import Excuses
from ml.adaptation.lessons import Lessons
from ml.adaptation.local import ALERTING, Local
from ml.adaptation.options import LearnOptions
from ml.detectors.trees import softmax
from ml.errors import InputError
from ml.evaluation.calibration import too_few
from ml.evaluation.figures import Evaluation
from ml.evaluation.metrics import Evaluator
from ml.explain.summaries import shap_summaries
from ml.manifest import Report
from ml.model import Model
from ml.preparation.task import Part
from ml.progress import Progress

FEWEST_BENIGN = 10
TRUSTS = (3.0, 1.0, 0.0)
"""The weights that the older model's opinion may have. It keeps the highest that the labels do not speak against."""
TOLERATED_LOSS = 0.01
EVENS = 0.5
"""The risk taken of passing the budget. A margin would let the few attacks that resemble benign flows set it."""


def learn(
    model: Model,
    flows: pa.Table,
    name: str,
    options: LearnOptions,
    progress: Progress,
    trusts: Sequence[float] = TRUSTS,
    *,
    explained: bool = True,
    parent: Model | None = None,
) -> Adapted:
    """Learn from the labelled ones among `flows`. The others show what the site's traffic is like.

    The result is compared with `parent`, which is `model` unless another with the same features is given.
    """
    began, seed = time.monotonic(), options.seed
    progress.stage("Learning from the labels", 0.6)
    lessons = Lessons.of(model, flows, native=options.features == "native")
    taught, rest = (lessons.part.take(np.flatnonzero(rows)) for rows in (lessons.labelled, ~lessons.labelled))
    attacks = taught.targets > 0
    if (benign := int((~attacks).sum())) < FEWEST_BENIGN:
        raise InputError(f"Learning needs {FEWEST_BENIGN} flows labelled benign, and there are {benign}; label more.")

    committee = Committee.of_attacks(taught.inputs, attacks, seed)
    excuses, priors = _excused(model, taught, lessons.priors[lessons.labelled], seed)
    trust = _trust(committee.unseen[:, 0], priors, attacks, trusts)
    unseen = committee.unseen + trust * priors[:, None]
    named, places = np.unique(taught.targets, return_inverse=True)
    families = Committee.of_families(taught.inputs, places, seed) if len(named) > 1 else None
    local = Local.upon(model, trust, excuses, committee, families, named.tolist(), len(lessons.classes))
    after = amended(
        replace(model, detectors=[local]),
        features=taught.features,
        window=1,
        classes=lessons.classes,
        groups=lessons.groups,
        detectors={LOCAL: 1.0},
    )

    progress.stage("Setting the threshold", 0.8)
    raw, values = unseen[~attacks], taught.values[~attacks]
    if len(rest.values):
        # Labelled flows are few, and proposed ones are the hardest. A fair sample of benign traffic also needs the
        # many flows that resemble a benign one more than any attack.
        alike = rest.take(np.flatnonzero(~attacks[pairwise_distances_argmin(rest.inputs, taught.inputs)]))
        if len(alike.values):
            raw = np.concatenate([raw, local.detect(alike.inputs).scores[:, None]])
            values = np.concatenate([values, alike.values])
    after = calibrated(after, raw, options.false_alarms or model.manifest.false_alarms, EVENS)
    evaluation = _cross_validated(after, taught, unseen, families, name)
    after = at_home(after, values, taught.values, lessons.part.values, seed)
    labelled, malicious = (len(np.unique(lessons.flows[lessons.part.targets >= least])) for least in (0, 1))
    after = noted(after, f"Learnt from {labelled:,} labelled flows of {name}, {malicious:,} of them attacks.")

    progress.stage("Explaining", 1.0)
    notes = too_few(len(raw), after.manifest.false_alarms)
    if not trust:
        notes.append("The labels contradict the older model's alerts, so it now knows only the attacks among them.")
    if model.windowed:
        notes.append("It now reads each flow alone, without the flows before it.")
    report = Report(
        seconds=time.monotonic() - began,
        history={},
        selection=None,
        evaluation=evaluation,
        baseline=None,
        attention=[],
        shap=shap_summaries(after, taught, progress) if explained else [],
        notes=notes,
    )
    parent = parent or model
    rows = f"the labelled flows of {name}" + ", each read without the flows before it" * parent.windowed
    return Adapted(after, report, evaluated(parent, taught, lessons.classes, rows))


def _excused(model: Model, taught: Part, priors: np.ndarray, seed: int) -> tuple[Excuses, np.ndarray]:
    """The model's false alarms among the labels, and each labelled flow's prior had its own label not been given."""
    inputs = taught.inputs[:, : sum(feature.width for feature in model.manifest.features)]
    alerts, benign = priors >= ALERTING, taught.targets == 0
    excuses = Excuses.of(inputs[alerts & benign], inputs[~alerts & benign], inputs[~benign], seed)
    priors = priors.copy()
    for rows, own in ((np.flatnonzero(alerts & benign), True), (np.flatnonzero(alerts & ~benign), False)):
        priors[rows[excuses.cover(inputs[rows], own=own)]] = 0
    return excuses, priors


def _trust(margins: np.ndarray, priors: np.ndarray, attacks: np.ndarray, trusts: Sequence[float]) -> float:
    if not attacks.any():
        # Ignoring the older model would then fit the labels best, and find nothing.
        return trusts[0]
    losses = np.array([np.logaddexp(0, np.where(attacks, -1, 1) * (margins + each * priors)).mean() for each in trusts])
    return trusts[int(np.argmax(losses <= losses.min() + TOLERATED_LOSS))]


def _cross_validated(
    model: Model, taught: Part, unseen: np.ndarray, families: Committee | None, name: str
) -> Evaluation:
    assessment = model.assess(taught.values, every_family=True)
    assessment.raw, assessment.scores = unseen, model.calibration.scores(unseen)
    if families:
        assessment.probabilities[:] = 0
        assessment.probabilities[:, np.unique(taught.targets)] = softmax(families.unseen)
    evaluator = Evaluator(model)
    evaluator.record(pa.chunked_array([model.manifest.classes]).take(taught.targets), taught.values, assessment)
    return evaluator.evaluation(
        f"the labelled flows of {name}, each scored by trees that had not seen it. They also helped to set the "
        "threshold, and proposed flows are harder than most"
    )
