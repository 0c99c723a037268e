"""Active learning: chooses the flows whose labels would improve a model most."""

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

from ml.adaptation.fold_ensemble import FOLDS, FoldEnsemble
from ml.adaptation.local_detector import ALERT_PRIOR
from ml.adaptation.options import ProposeOptions
from ml.adaptation.site_examples import SiteExamples
from ml.errors import InputError
from ml.models.model import TrainedModel

ALERTS_SHARE = 0.2
"""While too few attacks are labelled, the model's own alerts get this much of the weight, however few they are."""
ATTACK_ODDS = 4
"""Uncertainty peaks where an attack is this many times likelier than not, since the threshold will lie there."""
MIN_UNCERTAINTY = 0.004


def propose(model: TrainedModel, flows: pa.Table, passed: np.ndarray, options: ProposeOptions) -> np.ndarray:
    """Positions of unlabelled flows that differ from each other and that the labels so far leave in doubt.

    `passed` marks the flows that were proposed before and left without a label.
    """
    site = SiteExamples.of(model, flows, native=True)
    inputs = site.part.inputs
    _, firsts, duplicate_ids = np.unique(inputs, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(duplicate_ids, _uncertainties(site, options.seed))
    unasked = np.setdiff1d(duplicate_ids, duplicate_ids[site.labelled | passed[site.flows]])
    if not len(unasked):
        raise InputError("Every distinct flow has been proposed already; learn from the labels, or give other flows.")
    rows = firsts[unasked]
    if len(rows) > options.count:
        clusters = KMeans(options.count, init="random", n_init=1, max_iter=5, random_state=options.seed)
        with threadpool_limits(1):
            clusters.fit(inputs[rows], sample_weight=weights[unasked] + 1e-9)
        rows = rows[pairwise_distances_argmin_min(clusters.cluster_centers_, inputs[rows])[0]]
    return np.unique(site.flows[rows])


def _uncertainties(site: SiteExamples, seed: int) -> np.ndarray:
    inputs, labelled = site.part.inputs, site.labelled
    attacks = site.part.targets[labelled] > 0
    if min(attacks.sum(), (~attacks).sum()) >= FOLDS:
        ensemble = FoldEnsemble.of_attacks(inputs[labelled], attacks, seed)
        scale = LogisticRegression(C=100).fit(ensemble.unseen, attacks)
        chances = scale.predict_proba(ensemble.margins(inputs))[:, 1]
        uncertainties = chances**ATTACK_ODDS * (1 - chances)
        return uncertainties + MIN_UNCERTAINTY * uncertainties.max()
    # There are too few labels to estimate uncertainty, so explore: far from labelled flows, and among the alerts.
    far = pairwise_distances_argmin_min(inputs, inputs[labelled])[1] if labelled.any() else np.ones(len(inputs))
    alerts = site.priors >= ALERT_PRIOR
    return far * np.where(alerts, max(1.0, ALERTS_SHARE * len(alerts) / max(alerts.sum(), 1)), 1.0)
