"""Training a model's recipe again, on its own data and on flows that analysts have judged."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ml.adaptation.sampling import labelled_as
from ml.flows.host_context import CONTEXT
from ml.flows.labels import class_key
from ml.models.calibration import THRESHOLD
from ml.models.model import TrainedModel
from ml.preparation.examples import Examples, as_float32, fingerprint, true_families
from ml.preparation.splits import Split
from ml.preparation.windows import hosts_and_ends

UNJUDGED_SHARE = 0.9


def with_verdicts(examples: Examples, split: Split, judged: pa.Table) -> tuple[Examples, Split]:
    """Add labelled flows to the training part alone, so that validation and test stay the same in every retraining."""
    inputs = as_float32(judged.select(examples.inputs.column_names))
    fingerprints = fingerprint(inputs.select([name for name in inputs.column_names if name not in CONTEXT]))
    held = examples.fingerprints[np.concatenate([split.validation, split.test])]
    fresh = np.flatnonzero(~np.isin(fingerprints, held))
    names, groups = (column.take(fresh).to_pylist() for column in (true_families(judged), judged["group"]))

    classes = {class_key(name): name for name in examples.classes}
    targets = {}
    for name in sorted(set(names)):
        classes.setdefault(class_key(name), name)
        targets[name] = list(classes).index(class_key(name))
    start = len(examples.targets)
    joined = replace(
        examples,
        inputs=pa.concat_tables([examples.inputs, inputs.take(fresh)]),
        classes=list(classes.values()),
        targets=np.concatenate([examples.targets, np.array([targets[name] for name in names], int)]),
        rows=np.concatenate([examples.rows, np.full(len(fresh), -1)]),
        fingerprints=np.concatenate([examples.fingerprints, fingerprints[fresh]]),
        places=np.concatenate([examples.places, hosts_and_ends(judged, None)[fresh]]),
        receipt=replace(examples.receipt, groups=dict(zip(names, groups, strict=True)) | examples.receipt.groups),
    )
    return joined, replace(split, train=np.concatenate([split.train, start + np.arange(len(fresh))]))


def as_background(model: TrainedModel, presumed: pa.Table, false_alarms: float) -> pa.Table:
    """Of flows presumed benign, those that do not alert, and as many of the weakest alerts as the budget allows.

    Those alerts lose their label, since nobody has reviewed them. They only count against the budget.
    """
    if not presumed.num_rows:
        return presumed
    scores = model.score(presumed)["score"].to_numpy()
    order, quiet = np.argsort(scores, kind="stable"), int((scores < THRESHOLD).sum())
    unjudged = presumed.take(order[quiet : quiet + int(UNJUDGED_SHARE * false_alarms * quiet)])
    nothing = [None] * unjudged.num_rows
    return pa.concat_tables([presumed.take(order[:quiet]), labelled_as(unjudged, nothing, nothing)])
