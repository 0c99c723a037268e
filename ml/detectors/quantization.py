"""Quantizes a graph's large matrix products to 8-bit integers, which run about three times as fast.

Each flow is scaled by its own largest value. ONNX Runtime's own quantizers either scale a whole batch at once, which
makes a flow's score depend on its batch, or clip values outside the training range.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MIN_WEIGHTS = 100_000
"""In a smaller product, quantizing the inputs costs as much time as it saves."""
_LEVELS = 127


def quantize(content: bytes) -> bytes:
    """The quantized graph. The inputs of its matrix products must never be negative."""
    model = onnx.load_from_string(content)
    graph = model.graph
    weights = {each.name: each for each in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        matrix = weights.get(node.input[1]) if node.op_type == "MatMul" else None
        if matrix is None or np.prod(matrix.dims) < MIN_WEIGHTS:
            nodes.append(node)
            continue
        graph.initializer.remove(matrix)
        nodes += _product(node.input[0], numpy_helper.to_array(matrix), node.output[0], graph)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model.SerializeToString()


def _product(flows: str, matrix: np.ndarray, result: str, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def constant(values: np.ndarray | np.generic) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(values), f"{result}/{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def step(operator: str, *inputs: str, **settings: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{result}/{operator}{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    steps = np.maximum(np.abs(matrix).max(axis=0), 1e-20) / _LEVELS
    largest = step("Max", step("ReduceMax", flows, axes=[-1]), constant(np.float32(1e-20)))
    # With only seven bits on this side too, no pair of products can overflow on a processor that lacks VNNI.
    shares = step("Mul", flows, step("Reciprocal", largest))
    rounded = step("QuantizeLinear", shares, constant(np.float32(1 / _LEVELS)), constant(np.uint8(0)))
    sums = step("MatMulInteger", rounded, constant(np.rint(matrix / steps).astype(np.int8)))
    step("Mul", step("Mul", step("Cast", sums, to=TensorProto.FLOAT), constant(steps / _LEVELS)), largest)
    nodes[-1].output[0] = result
    return nodes
