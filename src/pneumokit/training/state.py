"""Everything that changes during training, and its checkpoint."""

import json
from copy import deepcopy
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from pneumokit.outputs import replacing
from pneumokit.training.network import Network
from pneumokit.training.recipe import Recipe


class State:
    """The network, its running average, the optimiser, and how far they have come."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network = network
        self.average = deepcopy(network).eval().requires_grad_(False)
        weights = list(network.parameters())
        self.optimiser = torch.optim.AdamW(
            [
                {"params": [w for w in weights if w.ndim > 1]},
                {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0},
            ],
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.step = 0
        self.epoch_loss = 0.0
        self.history: list[dict[str, float | None]] = []

    def update_average(self, span: float) -> None:
        """Move the average, which remembers about `span` of the steps so far."""
        ours, theirs = (
            [*network.parameters(), *(b for b in network.buffers() if b.is_floating_point())]
            for network in (self.average, self.network)
        )
        with torch.no_grad():
            torch._foreach_lerp_(ours, theirs, 1 / (1 + span * (self.step - 1)))

    def save(self, path: Path) -> None:
        """Write a checkpoint."""
        tensors = {f"network/{k}": v for k, v in self.network.state_dict().items()}
        tensors |= {f"average/{k}": v for k, v in self.average.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{k}": v for k, v in moments.items()}
        progress = json.dumps([self.step, self.epoch_loss, self.history])
        save_tensors(path, tensors, {"progress": progress})

    def restore(self, path: Path) -> None:
        """Continue from a checkpoint."""
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in load_file(path).items():
            owner, _, name = key.rpartition("/")
            parts.setdefault(owner, {})[name] = tensor
        self.network.load_state_dict(parts.pop("network"))
        self.average.load_state_dict(parts.pop("average"))
        weights = [w for group in self.optimiser.param_groups for w in group["params"]]
        stored = self.optimiser.state_dict()
        for owner, moments in parts.items():
            index = int(owner.removeprefix("optimiser/"))
            # The fused optimiser needs its moments laid out as the weights are.
            stored["state"][index] = {
                name: value if name == "step" else torch.empty_like(weights[index]).copy_(value)
                for name, value in moments.items()
            }
        self.optimiser.load_state_dict(stored)
        with safe_open(path, "pt") as file:
            self.step, self.epoch_loss, self.history = json.loads(file.metadata()["progress"])


def save_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file, whole or not at all."""
    with replacing(path) as draft:
        save_file({k: v.detach().cpu().contiguous() for k, v in tensors.items()}, draft, metadata)
