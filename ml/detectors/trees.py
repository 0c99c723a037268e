"""Boosted trees: one booster says whether a flow is an attack, and a second names the family."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.contract import CrossValidated, Detection, out_of_fold
from ml.detectors.onnx_network import GRAPH
from ml.detectors.tree_inference import CompiledTrees
from ml.runtime.progress import Progress

if TYPE_CHECKING:
    from lightgbm import Booster

    from ml.preparation.task import TrainingTask

FAMILY = "family.onnx"
MAX_ROWS = 500_000
# Below this, threads spend longer waiting for each other than working.
THREADED_ROWS = 100_000
CHECKED_ROWS = 512
ROUNDS = 150
FOLDS = 5
FEATURES_PER_TREE = 0.5
LEAF_SHARE, MAX_LEAF_ROWS = 1 / 300, 50
"""The fewest flows in a leaf of the attack trees, so that a handful cannot make all that is near them benign."""
SETTINGS: dict[str, Any] = {
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
    "lambda_l2": 1.0,
    "min_data_in_leaf": 5,
}


class Trees(CrossValidated):
    pathway = "trees"
    scale = "log-odds of attack"
    effort = 1.0

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._attack, self._family = CompiledTrees(files[GRAPH]), CompiledTrees(files[FAMILY])

    @classmethod
    def fit(cls, task: "TrainingTask", epochs: int, progress: Progress) -> Self:
        def exported(booster: "Booster") -> bytes:
            graph, sample = as_onnx(booster.dump_model()), task.validation.inputs[:CHECKED_ROWS]
            expected = np.asarray(booster.predict(sample, raw_score=True)).reshape(len(sample), -1)
            found = CompiledTrees(graph).margins(sample)
            np.testing.assert_allclose(found, expected, atol=1e-3, err_msg="The ONNX export differs from LightGBM")
            return graph

        return cls({name: exported(_boost(task, progress, families=name == FAMILY)) for name in (GRAPH, FAMILY)})

    def cross_scores(self, task: "TrainingTask", epochs: int, progress: Progress) -> np.ndarray:
        def fit_and_score(rest: "TrainingTask", inputs: np.ndarray) -> np.ndarray:
            return np.asarray(_boost(rest, Progress(), families=False).predict(inputs, raw_score=True))

        return out_of_fold(task, FOLDS, progress, fit_and_score)

    def detect(self, inputs: np.ndarray) -> Detection:
        def families(rows: np.ndarray) -> np.ndarray:
            return softmax(self._family.margins(inputs[rows]))

        return Detection(self._attack.margins(inputs)[:, 0].astype(np.float64), families)


def softmax(margins: np.ndarray) -> np.ndarray:
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _boost(task: "TrainingTask", progress: Progress, *, families: bool) -> "Booster":
    """The booster that tells attacks from benign flows, as the first half of `progress`, or the one that names them."""
    import lightgbm

    train, validation = (part.sample(MAX_ROWS, task.seed) for part in (task.train, task.validation))
    settings = {**SETTINGS, "seed": task.seed, "num_threads": 0 if len(train.targets) > THREADED_ROWS else 1}
    if families:
        counts = np.bincount(train.targets)
        settings |= {"objective": "multiclass", "num_class": len(task.classes)}
        learning = lightgbm.Dataset(train.inputs, train.targets, weight=np.sqrt(counts.max() / counts)[train.targets])
    else:
        leaf = int(np.clip(LEAF_SHARE * len(train.targets), SETTINGS["min_data_in_leaf"], MAX_LEAF_ROWS))
        settings |= {"objective": "binary", "feature_fraction": FEATURES_PER_TREE, "min_data_in_leaf": leaf}
        learning = lightgbm.Dataset(train.inputs, train.targets > 0)

    def report(state: lightgbm.callback.CallbackEnv) -> None:
        loss, validation_loss = (result[2] for result in state.evaluation_result_list or [])
        progress.epoch("family trees" if families else "attack trees", {"loss": loss, "val_loss": validation_loss})
        progress.advance((families + state.iteration / ROUNDS) / 2)

    held = learning.create_valid(validation.inputs, validation.targets if families else validation.targets > 0)
    stopping = lightgbm.early_stopping(20, verbose=False)
    return lightgbm.train(settings, learning, ROUNDS, valid_sets=[learning, held], callbacks=[report, stopping])


def as_onnx(booster: dict[str, Any]) -> bytes:
    """A dumped booster as a graph of its raw margins. Scoring it needs no LightGBM, which is slow to load."""
    from onnx import TensorProto, helper

    outputs = booster["num_tree_per_iteration"]
    nodes, leaves = [], []
    for tree, info in enumerate(booster["tree_info"]):
        waiting = [info["tree_structure"]]
        for number, node in enumerate(waiting):
            if "leaf_value" in node:
                nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0))
                leaves.append((tree, number, tree % outputs, float(node["leaf_value"])))
                continue
            # Rounded down, a threshold divides single-precision inputs exactly as it did in double precision.
            limit = np.float32(node["threshold"])
            limit = np.nextafter(limit, np.float32(-np.inf)) if float(limit) > node["threshold"] else limit
            nodes.append(
                (tree, number, "BRANCH_LEQ", node["split_feature"], float(limit), len(waiting), len(waiting) + 1)
            )
            waiting += [node["left_child"], node["right_child"]]
    of_nodes = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    of_leaves = ("treeids", "nodeids", "ids", "weights")
    columns: dict[str, Any] = {
        f"{prefix}_{name}": column
        for prefix, names, rows in (("nodes", of_nodes, nodes), ("target", of_leaves, leaves))
        for name, column in zip(names, zip(*rows, strict=True), strict=True)
    }
    forest = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=outputs, **columns)
    ends = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in "xy")
    graph = helper.make_graph([forest], "trees", [next(ends)], [next(ends)])
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("ai.onnx.ml", 3)]
    ).SerializeToString()
