"""SHAP values of one pathway's raw score, over the source's own columns: exact for trees, and by KernelSHAP otherwise.

The values against a background are the mean of those against each of its flows. KernelSHAP takes the flows one at a
time, so that each gets coalitions of its own, and only of the columns in which it differs. That is about twice as
exact, for as many rows scored, as one set of coalitions shared by all.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import shap
from threadpoolctl import ThreadpoolController

from ml.detectors.onnx_network import GRAPH
from ml.detectors.trees import Trees
from ml.explain.background import background_of, per_model
from ml.models.model import TrainedModel
from ml.preparation.encoding import per_feature, to_inputs
from ml.preparation.windows import FlowWindows

COALITIONS_PER_FEATURE, EXTRA_COALITIONS = 4, 64
SUMMARY_STRIDE = 4

_global_generator = threading.Lock()
_pools = ThreadpoolController()


def explainer_name(model: TrainedModel, pathway: int) -> str:
    return "TreeSHAP" if pathway in _tree_explainers(model) else "KernelSHAP"


def shap_values(
    model: TrainedModel,
    values: np.ndarray,
    pathway: int,
    windows: FlowWindows | None = None,
    seed: int = 0,
    stride: int = 1,
) -> tuple[float, np.ndarray]:
    """The mean score of the benign background, and a weight for each feature of one flow. They sum to its score.

    With `stride`, KernelSHAP takes only one in so many of the background's flows.
    """
    usual = background_of(model)
    flow, background = usual.filled(values[0]), usual.filled(model.background)
    if explainer := _tree_explainers(model).get(pathway):
        weights = explainer.shap_values(to_inputs(usual.features, values), check_additivity=False)[0]
        return float(explainer.expected_value), per_feature(usual.features, weights)
    background = background[::stride]
    output, *bases = model.raw_scores(np.vstack([flow, background]), pathway, windows)

    def against(benign: np.ndarray, base: float) -> np.ndarray:
        differing, weights = np.flatnonzero(flow != benign), np.zeros(len(flow))

        def score(coalitions: np.ndarray) -> np.ndarray:
            if len(coalitions) == 1:
                return np.array([output if coalitions.all() else base])
            rows = np.tile(benign, (len(coalitions), 1))
            rows[:, differing] = np.where(coalitions, flow[differing], benign[differing])
            return model.raw_scores(rows, pathway, windows)

        if count := len(differing):
            samples = COALITIONS_PER_FEATURE * count + EXTRA_COALITIONS
            # Without l1_reg=False, shap gives weight to ten features only.
            weights[differing] = shap.KernelExplainer(score, np.zeros((1, count))).shap_values(
                np.ones(count), nsamples=samples, l1_reg=False
            )
        return weights

    with seeded(seed):
        return float(np.mean(bases)), np.mean(list(map(against, background, bases)), axis=0)


def shap_of_many(
    model: TrainedModel, values: np.ndarray, pathway: int, windows: FlowWindows | None = None
) -> Iterator[np.ndarray]:
    """Each flow's SHAP values, against the same subset of the background, for a summary."""
    for row in range(len(values)):
        yield shap_values(
            model, values[[row]], pathway, windows and windows.take(np.array([row])), row, SUMMARY_STRIDE
        )[1]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """shap draws from NumPy's global generator, which threads share. Its regressions are too small for more threads."""
    with _global_generator, _pools.limit(limits=1, user_api="blas"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Linear regression equation is singular")
        np.random.seed(seed)
        yield


@per_model
def _tree_explainers(model: TrainedModel) -> dict[int, shap.TreeExplainer]:
    background = to_inputs(model.manifest.features, model.background)
    return {
        pathway: shap.TreeExplainer(trees_of(detector.files[GRAPH]), background)
        for pathway, detector in enumerate(model.detectors)
        if type(detector) is Trees
    }


def trees_of(graph: bytes) -> dict[str, Any]:
    (forest,) = onnx.load_from_string(graph).graph.node
    fields = {each.name: np.array(onnx.helper.get_attribute_value(each)) for each in forest.attribute}
    trees = []
    for tree in np.unique(fields["nodes_treeids"]):
        # A tree's nodes are numbered from 0 in the order that they are listed.
        nodes, leaves = fields["nodes_treeids"] == tree, fields["target_treeids"] == tree
        ends = fields["nodes_modes"][nodes] == b"LEAF"
        left, right, features = (
            np.where(ends, -1, fields[f"nodes_{name}"][nodes]) for name in ("truenodeids", "falsenodeids", "featureids")
        )
        values = np.zeros((len(ends), 1))
        values[fields["target_nodeids"][leaves], 0] = fields["target_weights"][leaves]
        trees.append(
            {
                "children_left": left,
                "children_right": right,
                "children_default": left,
                "features": features,
                "thresholds": fields["nodes_values"][nodes].astype(np.float64),
                "values": values,
                "node_sample_weight": np.ones(len(ends)),
            }
        )
    return {"trees": trees, "input_dtype": np.float32, "internal_dtype": np.float64, "tree_output": "raw_value"}
