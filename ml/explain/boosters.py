"""Boosted trees, read back from their ONNX graph into the form that shap's TreeExplainer takes."""

from typing import Any

import numpy as np
import onnx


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
