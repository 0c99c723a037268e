"""How networks' graphs are run and rewritten."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from ml.detectors.autoencoder import Autoencoder
from ml.detectors.onnx_network import FLOWS, GRAPH
from ml.detectors.quantization import quantize

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(400, 400)).astype("f4")


def product(first_dimension=FLOWS):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [first_dimension, 400]) for name in "xy")
    node, weights = helper.make_node("MatMul", ["x", "w"], ["y"]), numpy_helper.from_array(MATRIX, "w")
    graph = helper.make_graph([node], "product", [x], [y], [weights])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 15)]).SerializeToString()


@pytest.mark.parametrize("first_dimension", [FLOWS, "unk__1"], ids=["format 3", "earlier formats"])
@pytest.mark.parametrize("count", [1, Autoencoder.batch, 2 * Autoencoder.batch + 3])
def test_any_number_of_flows_comes_back_in_order(first_dimension, count):
    flows = RANDOM.random((count, 400), "f4")
    np.testing.assert_allclose(Autoencoder({GRAPH: product(first_dimension)}).run(flows)[0], flows @ MATRIX, atol=1e-3)


def test_a_quantized_product_is_close_at_every_scale_and_independent_of_other_flows():
    flows = RANDOM.random((5, 400), "f4") * np.float32([[0], [1e-6], [1], [1], [1e6]])
    network = Autoencoder({GRAPH: quantize(product())})
    found, exact = network.run(flows)[0], flows @ MATRIX
    assert len(network.files[GRAPH]) < MATRIX.nbytes / 3
    assert (np.linalg.norm(found - exact, axis=1) <= 0.02 * np.linalg.norm(exact, axis=1)).all()
    np.testing.assert_array_equal(network.run(flows[2:3])[0], found[2:3])
