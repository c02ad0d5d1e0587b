"""From a model file back to a PyTorch network, so that its weights need to ship only once."""

from contextlib import suppress

import onnx
import torch
from onnx import numpy_helper

from pneumokit.errors import UsageError
from pneumokit.inference.model_file import ModelFile
from pneumokit.training.exporting.export import HALF_SUFFIX, PACKED_TOLERANCE, disagreement
from pneumokit.training.networks.network import Network, network_of
from pneumokit.training.recipe_files import load_recipe


def load_network(file: ModelFile) -> Network:
    """The network of a model with one encoder and no cascade, checked against the file."""
    card, graph = file.card, file.path.read_bytes()
    network = network_of(card, load_recipe("default", card.settings())).eval()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        films = 255 * torch.rand(2, 1, card.image_size, card.image_size)
    stored = {
        weight.name.removesuffix(HALF_SUFFIX): torch.tensor(numpy_helper.to_array(weight))
        for weight in onnx.load_from_string(graph).graph.initializer
    }
    # Layers that the outputs do not depend on, such as a backbone's own classifier, are not stored.
    own = {name: stored[name] for name in network.state_dict().keys() & stored.keys()}
    with torch.no_grad(), suppress(RuntimeError):  # A weight of another shape.
        network.load_state_dict(own, strict=False)
        is_single = len(card.modalities) == 1
        if is_single and disagreement(graph, films, network(films)) <= PACKED_TOLERANCE:
            return network
    raise UsageError(
        f"{file.path} does not hold its network as PyTorch needs it. Use the weights.safetensors "
        "in its run folder."
    )
