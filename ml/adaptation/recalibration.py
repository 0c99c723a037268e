"""Setting a model's idea of normal on a site's own traffic. It needs no labels."""

from dataclasses import replace

import numpy as np

from ml.adaptation.derived import LOCAL, Adapted, at_home, calibrated, evaluated, noted
from ml.adaptation.options import RecalibrateOptions
from ml.adaptation.sampling import is_labelled, sample_of
from ml.detectors.contract import Combiner, Detection, Pathway
from ml.detectors.novelty import Novelty
from ml.errors import InputError
from ml.evaluation.calibration import tolerable_risk, too_few
from ml.flows.receipt import FlowStream
from ml.flows.table import BENIGN
from ml.model import detect_all
from ml.options import TrainOptions
from ml.preparation.normal import Normal
from ml.preparation.task import Part, Task
from ml.progress import Progress
from ml.training import train

MOST_FLOWS = 60_000
FEWEST_FLOWS = 100
LEARNT, TESTED = 0.4, 0.15
"""The shares of the flows that novelty learns from and that nothing is fitted on. The rest set the thresholds."""


def recalibrate(
    before: Adapted, stream: FlowStream, name: str, options: RecalibrateOptions, progress: Progress
) -> Adapted:
    """Recalibrate on the flows that neither a label nor a behaviour calls an attack."""
    model, seed = before.model, options.seed
    false_alarms = options.false_alarms or model.manifest.false_alarms
    if len(model.manifest.classes) == 1 and LOCAL not in model.manifest.detectors:
        # A baseline is nothing but its idea of normal.
        choices = model.manifest.options | {"false_alarms": false_alarms, "seed": seed}
        trained = train(stream, name, TrainOptions.model_validate(choices), progress)
        return Adapted(noted(trained.model, f"Learnt afresh from {name}."), trained.report)

    progress.stage("Reading flows", 0.5)
    ordinary = (batch.filter(is_labelled(batch)) for batch in progress.through(Normal(stream, progress)))
    values, windows, _ = model.scorer().read(sample_of(ordinary, MOST_FLOWS, seed))
    if len(values) < FEWEST_FLOWS:
        raise InputError(f"Recalibrating needs {FEWEST_FLOWS} ordinary flows, and {name} has {len(values)}; give more.")
    flows = Part(model.manifest.features, values, np.zeros(len(values), int), windows)
    cuts = (np.array([LEARNT, 1 - TESTED]) * len(values)).astype(int)
    learnt, held, tested = map(flows.take, np.split(np.random.default_rng(seed).permutation(len(values)), cuts))

    progress.stage("Setting thresholds", 0.8)
    detectors: list[Pathway] = []
    found: list[Detection] = []
    for detector in model.detectors:
        if isinstance(detector, Combiner):
            detector = detector.fit_to(found)
            found.append(detector.combine(found))
        else:
            if isinstance(detector, Novelty):
                detector = detector.fit(Task([BENIGN], learnt, held, seed), 0, progress.aside())
            found += detect_all([detector], held.inputs, held.windows)
        detectors.append(detector)
    raw = np.column_stack([each.scores for each in found])
    after = calibrated(replace(model, detectors=detectors), raw, false_alarms, tolerable_risk(len(raw), false_alarms))
    after = at_home(after, learnt.values, learnt.values, np.concatenate([learnt.values, held.values]), seed)
    after = noted(after, f"Recalibrated on {len(values):,} ordinary flows of {name}.")

    progress.stage("Testing", 1.0)
    rows = f"ordinary flows of {name}, held out from recalibration"
    old, new = (evaluated(each, tested, [BENIGN], rows) for each in (model, after))
    flagged = old.binary.metrics["false_positive_rate"]
    notes = [
        f"Before, it flagged {flagged:.2%} of the flows held out here. What it knows of attacks comes from "
        f"{model.manifest.data}, and labels from this network would show whether that carries over.",
        *too_few(len(held.values), false_alarms),
    ]
    kept = [each.pathway for each, now in zip(model.detectors, detectors, strict=True) if each is now]
    shap = [summary for summary in before.report.shap if summary.pathway in kept]
    changes = {"evaluation": new, "baseline": None, "shap": shap, "notes": notes}
    return Adapted(after, before.report.model_copy(update=changes), old)
