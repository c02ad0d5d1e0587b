"""Joining exported encoders, and whatever fuses them, into one ONNX graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper


class Graph:
    """A graph being built. A value is its name, or an array that becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Add a node, and give the name of its output."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


@dataclass(frozen=True)
class Encoded:
    """One modality's values: `present` (n, 1) is 1 or 0, and `grid` is (n, cells, channels)."""

    present: str
    logits: str
    grid: str


def mean_logits(graph: Graph, encoded: Sequence[Encoded]) -> str:
    """Late fusion. A mean, since a sum would count what both modalities show twice."""
    total = graph("Sum", *(graph("Mul", one.logits, one.present) for one in encoded))
    return graph("Div", total, graph("Sum", *(one.present for one in encoded)))


def join(
    encoders: Sequence[bytes], fuse: Callable[[Graph, Sequence[Encoded]], str] = mean_logits
) -> bytes:
    """A model with an input channel for each encoder. A blank channel is a missing one."""
    if len(encoders) == 1 and fuse is mean_logits:
        return encoders[0]
    graph, encoded = Graph(), []
    parts = [onnx.load_from_string(encoder) for encoder in encoders]
    for channel, part in enumerate(parts):
        own = compose.add_prefix_graph(part.graph, prefix := f"encoder{channel}/")
        film = graph("Slice", "films", [channel], [channel + 1], [1])
        graph.nodes += [helper.make_node("Identity", [film], [f"{prefix}films"]), *own.node]
        graph.constants += own.initializer
        present = graph("Sign", graph("ReduceMax", film, [2, 3], keepdims=0))
        encoded.append(Encoded(present, f"{prefix}logits", f"{prefix}grid"))
    outputs = {"logits": fuse(graph, encoded)}
    others = [one.name for one in parts[0].graph.output if one.name not in ("logits", "grid")]
    for name in others:  # Each encoder's channels follow those of the one before.
        outputs[name] = graph("Concat", *(f"encoder{i}/{name}" for i in range(len(parts))), axis=1)
    graph.nodes += [helper.make_node("Identity", [value], [n]) for n, value in outputs.items()]
    size = parts[0].graph.input[0].type.tensor_type.shape.dim[2].dim_value
    shapes: dict[str, Any] = {"films": ["n", len(parts), size, size], "logits": ["n", "classes"]}
    shapes |= {name: ["n", None, None, None] for name in others}
    ends = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "pneumokit", ends[:1], ends[1:], graph.constants),
        opset_imports=[*parts[0].opset_import, helper.make_opsetid("ai.onnx.ml", 3)],
        ir_version=parts[0].ir_version,
    )
    return bytes(model.SerializeToString())
