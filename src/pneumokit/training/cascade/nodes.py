"""A fitted cascade as ONNX nodes. Each step mirrors one of the estimator's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from skl2onnx import to_onnx

from pneumokit.training.cascade.estimator import CascadeForest
from pneumokit.training.exporting.graphs import Encoded, Graph

_OPTIONAL = ("nodes_hitrates", "nodes_missing_value_tracks_true")  # A third of each forest's size.


def cascade_logits(cascade: CascadeForest, graph: Graph, encoded: Sequence[Encoded]) -> str:
    """Add the cascade over the encoders' feature maps, and give the name of its logits."""
    classes = len(cascade.classes_)
    grids = [graph("Mul", one.grid, graph("Unsqueeze", one.present, [2])) for one in encoded]
    means = [graph("ReduceMean", grid, [1], keepdims=0) for grid in grids]
    scanned = []
    for scanner in cascade.scanners_:
        windows = graph("Flatten", graph("MatMul", scanner.mixing, grids[scanner.modality]), axis=2)
        for forest in scanner.forests:
            vectors = _forest(graph, forest, windows, classes)
            vectors = graph("Reshape", vectors, [-1, len(scanner.mixing), classes])
            for pool in ("ReduceMean", "ReduceMax"):
                pooled = graph(pool, vectors, [1], keepdims=0)
                scanned.append(graph("Mul", pooled, encoded[scanner.modality].present))
    answers: list[str] = []
    for layer in cascade.layers_:
        inputs = graph("Concat", *means, *scanned, *answers, axis=1)
        answers = [_forest(graph, forest, inputs, classes) for forest in layer]
    return graph("Gemm", graph("Concat", *means, *answers, axis=1), cascade.weights_, cascade.bias_)


def _forest(graph: Graph, forest: Any, features: str, classes: int) -> str:
    """Class vectors (n, classes), with 0 for a class that the forest never saw."""
    spread = np.eye(classes)[forest.classes_]
    if len(spread) == 1:
        nothing = graph("Mul", graph("ReduceMax", features, [1]), 0.0)
        return graph("Add", nothing, spread)
    sample = np.zeros((1, forest.n_features_in_), np.float32)
    opsets = {"": 18, "ai.onnx.ml": 3}
    converted = to_onnx(forest, sample, options={"zipmap": False}, target_opset=opsets)
    (node,) = (node for node in converted.graph.node if node.op_type == "TreeEnsembleClassifier")
    name = f"forest{len(graph.nodes)}"
    node.name, node.input[:], node.output[:] = name, [features], [f"{name}/label", name]
    for attribute in [a for a in node.attribute if a.name in _OPTIONAL]:
        node.attribute.remove(attribute)
    graph.nodes.append(node)
    return graph("MatMul", name, spread)
