"""Embeddings of flows: t-SNE plots, and the hybrid paper's class separation score."""

from collections.abc import Sequence

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics.pairwise import cosine_distances

from ml.detectors.classifier import Classifier
from ml.detectors.onnx_network import GRAPH
from ml.models.model import TrainedModel
from ml.studies.result import Axis, Chart, Series

POINTS_PER_GROUP = 120


def tsne(groups: Sequence[tuple[Series, np.ndarray]], seed: int) -> list[Series]:
    """Each empty series filled with a sample of its points, all laid out on one plane."""
    random = np.random.default_rng(seed)
    samples = [points[random.permutation(len(points))[:POINTS_PER_GROUP]] for _, points in groups]
    points = np.concatenate(samples)
    if len(points) < 5:
        return []
    plane = TSNE(perplexity=min(30, (len(points) - 1) / 3), init="random", max_iter=500, random_state=seed)
    pieces = np.split(plane.fit_transform(points).astype(float).round(2), np.cumsum(list(map(len, samples)))[:-1])
    return [
        series.model_copy(update={"x": piece[:, 0].tolist(), "y": piece[:, 1].tolist()})
        for (series, _), piece in zip(groups, pieces, strict=True)
        if len(piece)
    ]


def tsne_chart(title: str, note: str, series: list[Series]) -> list[Chart]:
    x, y = Axis(title="t-SNE 1"), Axis(title="t-SNE 2")
    return [Chart(kind="points", title=title, note=note, x=x, y=y, series=series)] if series else []


def space_name(model: TrainedModel) -> str:
    return "the classifier's last hidden layer" if "cnn-gru" in model.manifest.detectors else "the scaled features"


def feature_space(model: TrainedModel, inputs: np.ndarray) -> np.ndarray:
    """Inputs as the CNN-GRU's last hidden layer sees them, or unchanged for a model without one."""
    network = dict(zip(model.manifest.detectors, model.detectors, strict=True)).get("cnn-gru")
    if not isinstance(network, Classifier):
        return inputs
    import onnx

    exported = onnx.load_from_string(network.files[GRAPH])
    makers = {output: node for node in exported.graph.node for output in node.output}
    # The layer is whatever the first output's own dense layer reads.
    node = makers[exported.graph.output[0].name]
    while node.op_type not in ("MatMul", "Gemm"):
        node = makers[node.input[0]]
    exported.graph.output.append(onnx.helper.make_empty_tensor_value_info(node.input[0]))
    return type(network)(network.files | {GRAPH: exported.SerializeToString()}).outputs(inputs)[-1]


def separation(points: np.ndarray, known: Sequence[np.ndarray]) -> float | None:
    """Eq. 1: the cosine distance from a class's centroid to the nearest known class's, over its own mean spread."""
    if len(points) < 2:
        return None
    centroid = points.mean(axis=0, keepdims=True, dtype=np.float64)
    distance = cosine_distances(centroid, [other.mean(axis=0) for other in known if len(other)]).min()
    return float(distance / (cosine_distances(centroid, points).mean() + 1e-9))
