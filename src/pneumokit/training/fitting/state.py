"""Everything that changes during training, and its checkpoint."""

import json
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import safe_open
from safetensors.torch import load, save_file
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pneumokit.errors import DivergedError
from pneumokit.training.fitting.validation import DIVERGED
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe
from pneumokit.writing import replacing

_TOTALS = ("training_loss", "training_accuracy")


class State:
    """The network, its exponential moving average (EMA), the optimiser, and their progress."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network = self.ema = network
        self.optimiser = _optimiser(network, recipe)
        self.step = 0
        self.totals = network.classifier.weight.new_zeros(len(_TOTALS))
        self.history: list[dict[str, Any]] = []
        self._span = recipe.averaging
        self._averaged = None
        if recipe.averaging:
            self._averaged = AveragedModel(network, use_buffers=True).requires_grad_(False)
            self.ema = cast(Network, self._averaged.module)

    def read_totals(self) -> dict[str, float]:
        """The epoch's sums so far. Reading waits for the device, so it is not done every step."""
        if not self.totals.isfinite().all():
            raise DivergedError(DIVERGED)
        return dict(zip(_TOTALS, self.totals.tolist(), strict=True))

    def set_rate(self, rate: float) -> None:
        """Set the learning rate, of which the backbone may take only a share."""
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]

    def update_ema(self) -> None:
        """Move the EMA, whose decay grows so that it remembers a fixed share of the steps."""
        if self._averaged is not None:
            decay = 1 - 1 / (1 + self._span * (self.step - 1))
            self._averaged.multi_avg_fn = get_ema_multi_avg_fn(decay)
            self._averaged.n_averaged.fill_(self.step - 1)  # Also right after a restore.
            self._averaged.update_parameters(self.network)

    def save(self, path: Path) -> None:
        """Write a checkpoint."""
        tensors = {f"network/{k}": v for k, v in self.network.state_dict().items()}
        if self.ema is not self.network:
            tensors |= {f"average/{k}": v for k, v in self.ema.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{k}": v for k, v in moments.items()}
        progress = json.dumps([self.step, self.read_totals(), self.history])
        save_tensors(path, tensors, {"progress": progress})

    def restore(self, path: Path) -> None:
        """Continue from a checkpoint."""
        parts: dict[str, dict[str, Tensor]] = {}
        # Read, not mapped: Windows cannot replace a file while any tensor still maps it.
        for key, tensor in load(path.read_bytes()).items():
            owner, _, name = key.rpartition("/")
            parts.setdefault(owner, {})[name] = tensor
        self.network.load_state_dict(parts.pop("network"))
        if self.ema is not self.network:
            self.ema.load_state_dict(parts.pop("average"))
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
            self.step, totals, self.history = json.loads(file.metadata()["progress"])
        self.totals = self.totals.new_tensor([totals[name] for name in _TOTALS])


def _optimiser(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in network.named_parameters():
        share = recipe.backbone_rate if name.startswith("backbone.") else 1
        # Biases and normalisation scales are not decayed.
        groups.setdefault((share, recipe.weight_decay * (weight.ndim > 1)), []).append(weight)
    listed: list[dict[str, Any]] = [
        {"params": weights, "share": share, "weight_decay": decay}
        for (share, decay), weights in groups.items()
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(listed, momentum=0.9)
    adam = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
    return adam(listed, fused=True)


def save_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file, whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        save_file({k: v.detach().cpu().contiguous() for k, v in tensors.items()}, draft, metadata)
