"""A trained network as an ONNX graph, checked against PyTorch."""

import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxscript import optimizer
from torch import Tensor, nn

from pneumokit.errors import PneumokitError
from pneumokit.inference.model_file import open_session
from pneumokit.training.fitting.loop import Fitted
from pneumokit.training.networks.network import Network
from pneumokit.training.networks.pooling import pool_to_grid
from pneumokit.training.preparing.prepared import Prepared

HALF_SUFFIX = ".half"
PACKED_TOLERANCE = 2e-2
_FILMS_TO_CHECK = 8
_GRID_SIDE = 4
_TOLERANCE = 1e-3
_FEWEST_WEIGHTS_TO_PACK = 256


class _WithGrid(nn.Module):
    """A network that also gives its feature map (n, cells, channels), whose mean has length 1."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, films: Tensor) -> tuple[Tensor, ...]:
        features = self.network.features(films)
        side = min(_GRID_SIDE, *(found.shape[2] for found in features.last))
        grids = [pool_to_grid(found, side).flatten(2) for found in features.last]
        grid = torch.cat(grids, dim=1).transpose(1, 2)
        length = (grid.mean(dim=1).square().sum(dim=1) + 1e-12).sqrt()
        return *self.network.answer(features), grid / length[:, None, None]


def export_encoder(fitted: Fitted, prepared: Prepared, modality: str, *, with_grid: bool) -> bytes:
    """One modality's graph, checked on some of its validation films."""
    validation = prepared.examples(prepared.keys("val", modality))
    picks = np.linspace(0, len(validation) - 1, _FILMS_TO_CHECK).astype(np.intp)
    films = next(validation.batches([picks], torch.device("cpu"))).films
    return export(fitted.load().cpu(), films, with_grid=with_grid)


def export(trained: Network, films: Tensor, *, with_grid: bool = False) -> bytes:
    """The graph of a network on the CPU, checked on `films` (n >= 2, 1, size, size).

    Weights are stored at 16 bits, which halves the file, unless that moves the outputs. They are
    widened again on loading, so arithmetic stays at 32 bits.
    """
    network: nn.Module = _WithGrid(trained) if with_grid else trained
    network.eval().to(memory_format=torch.contiguous_format)
    with torch.no_grad():
        expected = network(films)
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (films,),
            input_names=["films"],
            output_names=[*(one.name for one in trained.outputs(())), "grid"][: len(expected)],
            dynamic_shapes=({0: "n"},),
            verbose=False,
            optimize=False,
        )
    assert program is not None
    # Batch normalisation is not merged into the convolutions, so that `load_network` finds every
    # weight under its name. ONNX Runtime merges them when it opens the file.
    for tidy in (optimizer.inline, optimizer.fold_constants, optimizer.remove_unused_nodes):
        tidy(program.model)
    model = _without_provenance(program.model_proto)
    exact: bytes = model.SerializeToString()
    if not (gap := disagreement(exact, films, expected)) <= _TOLERANCE:
        raise PneumokitError(f"The exported network differs from PyTorch's by {gap:.2g}.")
    packed: bytes = _packed(model).SerializeToString()
    return packed if disagreement(packed, films, expected) <= PACKED_TOLERANCE else exact


def disagreement(graph: bytes, films: Tensor, expected: tuple[Tensor, ...]) -> float:
    """The largest gap from the `expected` outputs, as a share of their size or of 1."""
    outputs = open_session(graph).run(None, {"films": films.numpy()})
    gaps = [
        np.abs(ours - theirs.numpy()).max() / max(1.0, float(theirs.abs().max()))
        for ours, theirs in zip(outputs, expected, strict=True)
    ]
    return float(np.max(gaps))


def _without_provenance(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes stack traces, with this machine's paths, on every node."""
    graph = model.graph
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


def _packed(model: onnx.ModelProto) -> onnx.ModelProto:
    for weight in model.graph.initializer:
        values = numpy_helper.to_array(weight)
        large = values.ndim > 1 and values.size >= _FEWEST_WEIGHTS_TO_PACK
        if large and values.dtype == np.float32 and np.abs(values).max() < np.finfo(np.float16).max:
            name, narrow = weight.name, weight.name + HALF_SUFFIX
            weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), narrow))
            widen = helper.make_node("Cast", [narrow], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, widen)
    return model
