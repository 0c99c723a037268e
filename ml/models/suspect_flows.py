"""Finds the flows that a model was given as benign and that someone should check. Test rows are never read."""

import numpy as np
import pandas as pd

from ml.detectors.trees import Trees
from ml.models.manifest import MAX_SUSPECTS, SuspectFlow, SuspectFlows
from ml.models.model import TrainedModel
from ml.preparation.encoding import to_inputs
from ml.preparation.examples import Examples
from ml.preparation.splits import Split

BATCH = 65_536


def unsupported_flows(examples: Examples) -> SuspectFlows:
    """What a site baseline left out, the largest conversation first."""
    listed = [
        SuspectFlow(row=examples.rows[rows[0]], flows=len(rows), reason="unsupported")
        for rows in sorted(examples.outliers, key=len, reverse=True)[:MAX_SUSPECTS]
    ]
    return SuspectFlows(flows=sum(map(len, examples.outliers)), listed=listed)


def attack_like_flows(
    trees: TrainedModel, examples: Examples, split: Split, out_of_fold: np.ndarray | None
) -> SuspectFlows:
    """Benign flows that equal an attack flow, then those that the trees find likelier to be attacks than not.

    `out_of_fold` has the trees' scores of the benign training flows. Without it, the trees score flows that they have
    learnt, and so doubt fewer.
    """
    rows = np.concatenate([split.train, split.validation])
    benign, attacks = rows[examples.targets[rows] == 0], rows[examples.targets[rows] > 0]
    detector = next(each for each in trees.detectors if isinstance(each, Trees))

    def inputs(of: np.ndarray) -> np.ndarray:
        return to_inputs(trees.manifest.features, trees.values(examples.inputs.take(of)))

    known = np.empty(0) if out_of_fold is None else out_of_fold
    pieces = (benign[start : start + BATCH] for start in range(len(known), len(benign), BATCH))
    scores = np.concatenate([known, *(detector.detect(inputs(piece)).scores for piece in pieces)])
    flows = pd.DataFrame({"position": benign, "key": examples.fingerprints[benign], "score": scores})
    twins = pd.Series(examples.targets[attacks]).groupby(examples.fingerprints[attacks]).first()
    flows["twin"] = flows["key"].isin(twins.index)
    # Flows that come from verdicts have no row, and an analyst has just checked them.
    flows = flows[(flows["twin"] | (flows["score"] > 0)) & (examples.rows[benign] >= 0)]
    if flows.empty:
        return SuspectFlows()
    flows = flows.assign(repeats=flows.groupby("key")["key"].transform("size"))
    worst = flows.sort_values(["twin", "score"], ascending=False).drop_duplicates("key")[:MAX_SUSPECTS]
    families = detector.detect(inputs(worst["position"].to_numpy())).families
    assert families
    nearest = families(np.arange(len(worst)))[:, 1:].argmax(axis=1) + 1
    listed = [
        SuspectFlow(
            row=examples.rows[flow["position"]],
            flows=flow["repeats"],
            reason="twin" if flow["twin"] else "attack-like",
            resembles=examples.classes[twins[flow["key"]]] if flow["twin"] else trees.manifest.classes[family],
        )
        for flow, family in zip(worst.to_dict("records"), nearest, strict=True)
    ]
    return SuspectFlows(flows=len(flows), listed=listed)
