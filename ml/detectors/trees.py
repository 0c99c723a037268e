"""Boosted trees: one booster says whether a flow is an attack, and a second names the family."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ml.detectors.contract import Detection
from ml.detectors.network import BATCH, GRAPH, Network
from ml.progress import Progress

if TYPE_CHECKING:
    from ml.preparation.task import Task

FAMILY = "family.onnx"
MOST_ROWS = 500_000
# Below this, threads spend longer waiting for each other than working.
THREADED_ROWS = 100_000
ROUNDS = 150
SETTINGS = {"verbosity": -1, "deterministic": True, "force_col_wise": True, "lambda_l2": 1.0, "min_data_in_leaf": 5}


class Trees(Network):
    pathway = "trees"
    scale = "log-odds of attack"
    effort = 1.0

    @classmethod
    def fit(cls, task: "Task", epochs: int, progress: Progress) -> Self:
        import lightgbm

        train, validation = (part.sample(MOST_ROWS, task.seed) for part in (task.train, task.validation))
        counts = np.bincount(train.targets)

        def boost(name: str, targets: list[np.ndarray], weights: np.ndarray | None, done: float, **goal: Any) -> bytes:
            def report(state: lightgbm.callback.CallbackEnv) -> None:
                loss, validation_loss = (result[2] for result in state.evaluation_result_list or [])
                progress.epoch(name, {"loss": loss, "val_loss": validation_loss})
                progress.advance(done + state.iteration / ROUNDS / 2)

            learning = lightgbm.Dataset(train.inputs, targets[0], weight=weights)
            booster = lightgbm.train(
                {**SETTINGS, **goal, "seed": task.seed, "num_threads": 0 if len(train.targets) > THREADED_ROWS else 1},
                learning,
                ROUNDS,
                valid_sets=[learning, learning.create_valid(validation.inputs, targets[1])],
                callbacks=[report, lightgbm.early_stopping(20, verbose=False)],
            )
            graph = _onnx(booster.dump_model())
            sample = validation.inputs[:BATCH]
            expected = np.asarray(booster.predict(sample, raw_score=True)).reshape(len(sample), -1)
            (exported,) = cls({GRAPH: graph}).run(sample)
            np.testing.assert_allclose(exported, expected, atol=1e-3, err_msg="The ONNX export differs from LightGBM")
            return graph

        attack = boost("attack trees", [train.targets > 0, validation.targets > 0], None, 0.0, objective="binary")
        family = boost(
            "family trees",
            [train.targets, validation.targets],
            np.sqrt(counts.max() / counts)[train.targets],
            0.5,
            objective="multiclass",
            num_class=len(task.classes),
        )
        return cls({GRAPH: attack, FAMILY: family})

    def detect(self, inputs: np.ndarray) -> Detection:
        def families(rows: np.ndarray) -> np.ndarray:
            (margins,) = self.run(inputs[rows], FAMILY)
            odds = np.exp(margins - margins.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)

        return Detection(self.run(inputs)[0][:, 0].astype(np.float64), families)


def _onnx(booster: dict[str, Any]) -> bytes:
    """A dumped booster as a graph of its raw margins. ONNX Runtime loads a second sooner than LightGBM."""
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
