"""Recalibrates a model on a site's own benign traffic. It needs no labels."""

from dataclasses import replace

import numpy as np

from ml.adaptation.adapted_model import LOCAL, AdaptedModel, calibrated, evaluated, with_history, with_site_background
from ml.adaptation.options import RecalibrateOptions
from ml.adaptation.sampling import is_labelled, sample_of
from ml.detectors.contract import AlertPathway, Combiner, Detection
from ml.detectors.novelty import Novelty
from ml.errors import InputError
from ml.flows.receipt import FlowStream
from ml.flows.table import BENIGN
from ml.models.calibration import small_sample_warnings, tolerable_risk
from ml.models.model import detect_all
from ml.models.train_options import TrainOptions
from ml.preparation.presumed_benign import PresumedBenignStream
from ml.preparation.task import DataPart, TrainingTask
from ml.runtime.progress import Progress
from ml.training import train

MAX_FLOWS = 60_000
MIN_FLOWS = 100
LEARNT, TESTED = 0.4, 0.15
"""The shares of the flows that novelty learns from and that nothing is fitted on. The rest set the thresholds."""


def recalibrate(
    before: AdaptedModel, stream: FlowStream, name: str, options: RecalibrateOptions, progress: Progress
) -> AdaptedModel:
    """Recalibrate on the flows that neither a label nor a behaviour calls an attack."""
    model, seed = before.model, options.seed
    false_alarms = options.false_alarms or model.manifest.false_alarms
    if len(model.manifest.classes) == 1 and LOCAL not in model.manifest.detectors:
        # A site baseline has only learnt normal traffic, so it is trained again.
        choices = model.manifest.options | {"false_alarms": false_alarms, "seed": seed}
        trained = train(stream, name, TrainOptions.model_validate(choices), progress)
        return AdaptedModel(with_history(trained.model, f"Learnt afresh from {name}."), trained.report)

    progress.stage("Reading flows", 0.5)
    ordinary = (batch.filter(is_labelled(batch)) for batch in progress.track(PresumedBenignStream(stream, progress)))
    values, windows, _ = model.scorer().read(sample_of(ordinary, MAX_FLOWS, seed))
    if len(values) < MIN_FLOWS:
        raise InputError(f"Recalibrating needs {MIN_FLOWS} ordinary flows, and {name} has {len(values)}; give more.")
    flows = DataPart(model.manifest.features, values, np.zeros(len(values), int), windows)
    cuts = (np.array([LEARNT, 1 - TESTED]) * len(values)).astype(int)
    learnt, held, tested = map(flows.take, np.split(np.random.default_rng(seed).permutation(len(values)), cuts))

    progress.stage("Setting thresholds", 0.8)
    detectors: list[AlertPathway] = []
    found: list[Detection] = []
    for detector in model.detectors:
        if isinstance(detector, Combiner):
            detector = detector.fit_to(found)
            found.append(detector.combine(found))
        else:
            if isinstance(detector, Novelty):
                detector = detector.fit(TrainingTask([BENIGN], learnt, held, seed), 0, progress.silent())
            found += detect_all([detector], held.inputs, held.windows)
        detectors.append(detector)
    raw = np.column_stack([each.scores for each in found])
    after = calibrated(replace(model, detectors=detectors), raw, false_alarms, tolerable_risk(len(raw), false_alarms))
    after = with_site_background(
        after, learnt.values, learnt.values, np.concatenate([learnt.values, held.values]), seed
    )
    after = with_history(after, f"Recalibrated on {len(values):,} ordinary flows of {name}.")

    progress.stage("Testing", 1.0)
    rows = f"ordinary flows of {name}, held out from recalibration"
    old, new = (evaluated(each, tested, [BENIGN], rows) for each in (model, after))
    flagged = old.binary.metrics["false_positive_rate"]
    notes = [
        f"Before, it flagged {flagged:.2%} of the flows held out here. What it knows of attacks comes from "
        f"{model.manifest.data}, and labels from this network would show whether that carries over.",
        *small_sample_warnings(len(held.values), false_alarms),
    ]
    kept = [each.pathway for each, now in zip(model.detectors, detectors, strict=True) if each is now]
    shap = [summary for summary in before.report.shap if summary.pathway in kept]
    changes = {"evaluation": new, "baseline": None, "shap": shap, "notes": notes}
    return AdaptedModel(after, before.report.model_copy(update=changes), old)
