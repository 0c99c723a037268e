"""The network in Keras, for training, and the same layers as an ONNX graph, for scoring."""

from typing import Any

import numpy as np
import onnx
from keras import Input, Model, layers, ops

from ml.detection.generated_names.features import INPUTS, PER_CHARACTER, PER_NAME, SYMBOLS

FILTERS, GRU_UNITS = 64, 40

# Written out, the graph has ONNX's own GRU operator. A converter makes a much slower loop of it.
_GRAPH = f"""
<ir_version: 9, opset_import: ["": 17]>
names (int32[N, L] characters, float[N, L, {PER_CHARACTER}] per_character, float[N, {PER_NAME}] per_name,
    int32[N] suffix) => (float[N, 1] logit, float[N, L, 1] attention)
    <int64[3] both_directions = {{0, 0, -1}}, int64[1] along = {{1}}>
{{
    embedded = Gather(symbols_0, characters)
    read = Concat<axis = 2>(embedded, per_character)
    columns = Transpose<perm = [0, 2, 1]>(read)
    near_sum = Conv<pads = [1, 1]>(columns, near_0, near_1)
    near = Relu(near_sum)
    far_sum = Conv<pads = [1, 1]>(near, far_0, far_1)
    far = Relu(far_sum)
    convolved = Add(near, far)
    steps = Transpose<perm = [2, 0, 1]>(convolved)
    states = GRU<direction = "bidirectional", hidden_size = {GRU_UNITS}, linear_before_reset = 1>(
        steps, gru_0, gru_1, gru_2)
    by_name = Transpose<perm = [2, 0, 1, 3]>(states)
    sequence = Reshape(by_name, both_directions)
    relevance = MatMul(sequence, relevance_0)
    attention = Softmax<axis = 1>(relevance)
    weighted = Mul(sequence, attention)
    attended = ReduceSum<keepdims = 0>(weighted, along)
    strongest = ReduceMax<axes = [2], keepdims = 0>(convolved)
    suffix_vector = Gather(suffixes_0, suffix)
    fused = Concat<axis = 1>(attended, strongest, per_name, suffix_vector)
    hidden_sum = Gemm(fused, hidden_0, hidden_1)
    hidden = Relu(hidden_sum)
    logit = Gemm(hidden, verdict_0, verdict_1)
}}
"""


def build(suffixes: int) -> Any:
    """Two convolutions, a GRU in both directions and attention over characters, fused with the name's statistics."""
    shapes = (((None,), "int32"), ((None, PER_CHARACTER), "float32"), ((PER_NAME,), "float32"), ((), "int32"))
    inputs = [Input(shape, dtype=kind, name=name) for name, (shape, kind) in zip(INPUTS, shapes, strict=True)]
    characters, per_character, per_name, suffix = inputs
    symbols = layers.Embedding(SYMBOLS, 20, "he_normal", name="symbols")(characters)
    read = ops.concatenate([symbols, per_character], 2)
    near = layers.Conv1D(FILTERS, 3, padding="same", activation="relu", name="near")(read)
    convolved = near + layers.Conv1D(FILTERS, 3, padding="same", activation="relu", name="far")(near)
    sequence = layers.Bidirectional(layers.GRU(GRU_UNITS, return_sequences=True), name="gru")(convolved)
    attention = ops.softmax(layers.Dense(1, use_bias=False, name="relevance")(sequence), 1)
    suffix_vector = layers.Embedding(suffixes + 2, 4, name="suffixes")(suffix)
    fused = ops.concatenate([ops.sum(sequence * attention, 1), ops.max(convolved, 1), per_name, suffix_vector], 1)
    return Model(inputs, layers.Dense(1, name="verdict")(layers.Dense(96, "relu", name="hidden")(fused)))


def as_onnx(network: Any) -> bytes:
    model = onnx.parser.parse_model(_GRAPH)
    for layer in network.layers:
        weights = layer.get_weights()
        if isinstance(layer, layers.Conv1D):
            weights[0] = weights[0].T
        elif isinstance(layer, layers.Bidirectional):
            kernel, recurrent, bias = (np.stack(pair) for pair in zip(weights[:3], weights[3:], strict=True))
            weights = [kernel.swapaxes(1, 2), recurrent.swapaxes(1, 2), bias.reshape(2, -1)]
        for number, values in enumerate(weights):
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"{layer.name}_{number}"))
    return model.SerializeToString()
