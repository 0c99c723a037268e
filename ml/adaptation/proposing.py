"""Choosing the flows whose labels would teach a model most."""

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

from ml.adaptation.boosting import FOLDS, Committee
from ml.adaptation.lessons import Lessons
from ml.adaptation.local import ALERTING
from ml.adaptation.options import ProposeOptions
from ml.errors import InputError
from ml.model import Model

ALERTS_SHARE = 0.2
"""While too few attacks are labelled, the model's own alerts get this much of the weight, however few they are."""
LEANING = 4
"""Doubt peaks where an attack is this many times likelier than not, since that is where a threshold will lie."""
LEAST_DOUBT = 0.004


def propose(model: Model, flows: pa.Table, passed: np.ndarray, options: ProposeOptions) -> np.ndarray:
    """Positions of unlabelled flows that differ from each other and that the labels so far leave in doubt.

    `passed` marks the flows that were proposed before and left without a label.
    """
    lessons = Lessons.of(model, flows, native=True)
    inputs = lessons.part.inputs
    _, firsts, twins = np.unique(inputs, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(twins, _doubts(lessons, options.seed))
    unasked = np.setdiff1d(twins, twins[lessons.labelled | passed[lessons.flows]])
    if not len(unasked):
        raise InputError("Every distinct flow has been proposed already; learn from the labels, or give other flows.")
    rows = firsts[unasked]
    if len(rows) > options.count:
        clusters = KMeans(options.count, init="random", n_init=1, max_iter=5, random_state=options.seed)
        with threadpool_limits(1):
            clusters.fit(inputs[rows], sample_weight=weights[unasked] + 1e-9)
        rows = rows[pairwise_distances_argmin_min(clusters.cluster_centers_, inputs[rows])[0]]
    return np.unique(lessons.flows[rows])


def _doubts(lessons: Lessons, seed: int) -> np.ndarray:
    inputs, labelled = lessons.part.inputs, lessons.labelled
    attacks = lessons.part.targets[labelled] > 0
    if min(attacks.sum(), (~attacks).sum()) >= FOLDS:
        committee = Committee.of_attacks(inputs[labelled], attacks, seed)
        scale = LogisticRegression(C=100).fit(committee.unseen, attacks)
        chances = scale.predict_proba(committee.margins(inputs))[:, 1]
        doubts = chances**LEANING * (1 - chances)
        return doubts + LEAST_DOUBT * doubts.max()
    # Too little is known to be in doubt, so explore: away from the labels so far, and among the model's alerts.
    far = pairwise_distances_argmin_min(inputs, inputs[labelled])[1] if labelled.any() else np.ones(len(inputs))
    alerts = lessons.priors >= ALERTING
    return far * np.where(alerts, max(1.0, ALERTS_SHARE * len(alerts) / max(alerts.sum(), 1)), 1.0)
