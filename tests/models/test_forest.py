import lightgbm
import numpy as np
import onnx
import onnxruntime
import pytest

from ml.detectors.tree_inference import CompiledTrees
from ml.detectors.trees import as_onnx

INPUTS = np.random.default_rng(0).normal(size=(700, 5)).round(1).astype(np.float32)


def graph_of(classes=3, **settings):
    targets = np.random.default_rng(1).integers(classes, size=len(INPUTS))
    goal = {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    settings = {"verbosity": -1, "min_data_in_leaf": 2, "num_threads": 1, **goal, **settings}
    return as_onnx(lightgbm.train(settings, lightgbm.Dataset(INPUTS, targets), 6).dump_model())


@pytest.mark.parametrize("settings", [{}, {"classes": 2}, {"num_leaves": 32}, {"min_gain_to_split": 1e9}])
def test_margins_are_those_of_the_graph_even_on_a_threshold(settings):
    graph = graph_of(**settings)
    (limits,) = (each for each in onnx.load_from_string(graph).graph.node[0].attribute if each.name == "nodes_values")
    inputs = np.concatenate([INPUTS, np.repeat(np.float32(limits.floats)[:, None], 5, axis=1)])
    (expected,) = onnxruntime.InferenceSession(graph).run(None, {"x": inputs})
    np.testing.assert_allclose(CompiledTrees(graph).margins(inputs), expected, atol=1e-5)


@pytest.mark.parametrize("field", ["nodes_featureids", "nodes_truenodeids", "nodes_treeids", "target_ids"])
def test_trees_that_point_outside_themselves_are_refused(field):
    graph = onnx.load_from_string(graph_of())
    numbers = next(each for each in graph.graph.node[0].attribute if each.name == field).ints
    numbers[:] = [10**6] * len(numbers)
    with pytest.raises((ValueError, IndexError)):
        CompiledTrees(graph.SerializeToString()).margins(INPUTS)


def test_a_tree_with_too_many_leaves_is_refused():
    with pytest.raises(ValueError, match="more than 32 leaves"):
        CompiledTrees(graph_of(num_leaves=40))
