"""A network as training finds it."""

import torch

from pneumokit.training.fitting.device import choose_device, memory_format
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe


def starting_network(recipe: Recipe, classes: int, *, lesion_map: bool, fetch: bool) -> Network:
    """Seeded, and on the recipe's device. `fetch` is false where a checkpoint has the weights."""
    torch.manual_seed(recipe.seed)
    pretrained = recipe.pretrained and fetch
    network = Network(recipe, classes, lesion_map=lesion_map, pretrained=pretrained)
    device = choose_device(recipe.device)
    return network.to(device).to(memory_format=memory_format(device))
