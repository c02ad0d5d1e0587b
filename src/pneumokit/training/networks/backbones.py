"""Backbones by name: our few, or any of timm's."""

import math
import re
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pneumokit.errors import MissingWeightsError, UsageError, suggestion
from pneumokit.training.networks import small_networks
from pneumokit.training.networks.classic_networks import AlexNet, GoogLeNet
from pneumokit.training.recipe import Recipe

# Each takes the input's channels and the number of classes.
_OURS: dict[str, Callable[[int, int], nn.Module]] = {
    "alexnet": lambda channels, _: AlexNet(channels),
    "googlenet": GoogLeNet,
    "small-narrow": lambda channels, _: small_networks.narrow(channels),
    "small-wide": lambda channels, _: small_networks.wide(channels),
}
_NEAREST_PRETRAINED = {"resnetv2_152": "resnet152.a1_in1k, or the smaller resnet50.a1_in1k"}
# Layers after the feature map, which a weights file need not have.
_HEAD_LAYERS = ("aux", "classifier.", "pre_logits.", "head.")


def build_backbone(name: str, recipe: Recipe, classes: int, *, pretrained: bool) -> nn.Module:
    """A network with `forward_features`. Asked for weights that can't be had, it stops."""
    channels = 1 if recipe.normalisation == "film" else 3
    if name not in _OURS and not timm.is_model(name):
        known = [*_OURS, *timm.list_models()]
        raise UsageError(f"There is no backbone {name!r}. {suggestion(name, known)}")
    download = pretrained and not recipe.weights
    try:
        if name in _OURS:
            backbone: Any = _OURS[name](channels, classes)
            if download and not hasattr(backbone, "imagenet"):
                raise RuntimeError("it has none")
            if download:
                _load(backbone, backbone.imagenet.get_state_dict(check_hash=True), name)
        else:
            backbone = _from_timm(name, recipe, channels, download=download)
    except (OSError, RuntimeError) as error:
        if not download:
            raise UsageError(f"timm cannot build {name!r}: {error}") from error
        nearest = _NEAREST_PRETRAINED.get(name)
        raise MissingWeightsError(
            f"The pretrained weights of {name} cannot be had ({str(error).splitlines()[0][:120]}). "
            "Give a file with --set weights=FILE.safetensors, "
            + (f"substitute --set backbone={nearest}, " if nearest else "")
            + "or start from random weights with --set pretrained=false."
        ) from error
    if pretrained and recipe.weights:
        _load(backbone, _read(Path(recipe.weights)), recipe.weights)
    return backbone  # type: ignore[no-any-return]


def pretraining_data(recipe: Recipe) -> list[str]:
    """What the starting weights of the network, and of any teacher, had learned from."""
    if not recipe.pretrained:
        return []
    downloaded = [recipe.teacher.backbone] if recipe.teacher.backbone else []
    if recipe.weights:
        found = [f"Unknown data, in {Path(recipe.weights).name}"]
    else:
        found, downloaded = [], [recipe.backbone, *downloaded]
    for name in downloaded:
        tag = "in1k" if name in _OURS else getattr(timm.get_pretrained_cfg(name), "tag", "") or ""
        sets = [f"ImageNet-{size}" for size in re.findall(r"in(\d+k)", tag)]
        found.append(f"{' and '.join(sets) or f'The data of the timm tag {tag}'}, in {name}")
    return found


def feature_map(backbone: Any, films: Tensor) -> Tensor:
    """A backbone's last features as (n, channels, h, w), whatever its own layout."""
    return as_map(backbone, backbone.forward_features(films))


def as_map(backbone: nn.Module, features: Tensor) -> Tensor:
    """Features in a backbone's own layout, as (n, channels, h, w)."""
    if features.ndim == 3:  # A transformer's tokens, with its class tokens first.
        side = math.isqrt(features.shape[1] - getattr(backbone, "num_prefix_tokens", 0))
        return torch.unflatten(features[:, -(side**2) :].transpose(1, 2), 2, (side, side))
    if getattr(backbone, "output_fmt", "") == "NHWC":
        return features.permute(0, 3, 1, 2)
    return features


def take_dense_layers(backbone: Any) -> tuple[int, list[nn.Linear]]:
    """Remove AlexNet's or VGG's dense layers, and give them with the grid's side that they read."""
    if isinstance(backbone, AlexNet):
        layers = [layer for layer in backbone.classifier if isinstance(layer, nn.Linear)]
        del backbone.classifier
        return 6, layers
    if not isinstance(backbone, timm.models.VGG):
        return 1, []
    layers = []
    for convolution in map(backbone.get_submodule, ("pre_logits.fc1", "pre_logits.fc2")):
        weight = convolution.get_parameter("weight").detach().flatten(1)
        layers.append(nn.Linear(weight.shape[1], weight.shape[0], device="meta"))
        layers[-1].weight, layers[-1].bias = nn.Parameter(weight), convolution.get_parameter("bias")
    del backbone.pre_logits
    return 7, layers


def _from_timm(name: str, recipe: Recipe, channels: int, *, download: bool) -> nn.Module:
    options: dict[str, Any] = {"in_chans": channels, "num_classes": 0}
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = recipe.image_size
    with torch.device("meta"):
        kind = type(timm.create_model(name, **options))
    if "drop_path_rate" in signature(kind.__init__).parameters:
        options["drop_path_rate"] = recipe.drop_path
    return timm.create_model(name, pretrained=download, **options)


def _read(path: Path) -> dict[str, Tensor]:
    """timm's or torchvision's weights, or a run's. Pickles are refused: they can run code."""
    try:
        stored = load_file(path)
    except (OSError, SafetensorError) as error:
        raise MissingWeightsError(f"{path} is missing, or is not a safetensors file.") from error
    own = (name for name in stored if name.startswith("backbone."))
    of_a_run = {name.removeprefix("backbone."): stored[name] for name in own}
    return of_a_run or stored


def _load(backbone: nn.Module, stored: dict[str, Tensor], source: str) -> None:
    """Not timm's loader, which serves no torchvision network and widens no grey stem to colour."""
    fitting = {}
    for name, own in backbone.state_dict().items():
        given = stored.get(name)
        if given is not None and given.ndim == 4 and {given.shape[1], own.shape[1]} == {1, 3}:
            given = given.sum(dim=1, keepdim=True).repeat(1, own.shape[1], 1, 1) / own.shape[1]
        if given is not None and given.shape == own.shape:
            fitting[name] = given
        elif not name.startswith(_HEAD_LAYERS) and not name.endswith("num_batches_tracked"):
            raise MissingWeightsError(
                f"{source} is for another backbone: it has no fitting {name}."
            )
    backbone.load_state_dict(fitting, strict=False)
