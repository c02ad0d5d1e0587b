"""The network that a recipe describes: one or two backbones, a classifier, and other outputs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from pneumokit.errors import UsageError
from pneumokit.inference.card import Card, Output
from pneumokit.inference.outputs.table import KINDS
from pneumokit.training.networks.backbones import build_backbone, feature_map, take_dense_layers
from pneumokit.training.networks.heads import HEADS
from pneumokit.training.networks.pooling import pool_to_grid
from pneumokit.training.networks.pyramid import FeaturePyramid, feature_levels
from pneumokit.training.networks.small_networks import SmallNetwork
from pneumokit.training.recipe import Recipe


class Features(NamedTuple):
    """Maps (n, channels, h, w): each backbone's `last`, and the first one's `levels`, if used."""

    last: list[Tensor]
    levels: list[Tensor]


class Network(nn.Module):
    """Films (n, 1, size, size; 0 to 255) to logits (n, classes), a heat map and other outputs.

    Without a trained heat map it gives Grad-CAM, worked out in the forward pass so that it can be
    exported. Each other output's head is the submodule named after its kind.
    """

    def __init__(self, recipe: Recipe, classes: int, *, pretrained: bool) -> None:
        super().__init__()
        self.trained_outputs: list[Output] = []
        self.pyramid: nn.Module | None = None
        self.by_film = recipe.normalisation == "film"
        self.backbone = build_backbone(recipe.backbone, recipe, classes, pretrained=pretrained)
        self.second = (
            build_backbone(recipe.join, recipe, classes, pretrained=False) if recipe.join else None
        )
        grid, own_layers = take_dense_layers(self.backbone)
        if recipe.head != "own":
            grid, own_layers = 1, []
        self.head: nn.Module = nn.Identity()
        self.head = HEADS[recipe.head](self._probe(recipe).last[0].shape[1])
        features = self._probe(recipe).last
        # The side of the grid that each feature map is averaged to, before it is flattened.
        sources = zip(features, (self.backbone, self.second), (grid, 1), strict=False)
        self.grids = [f.shape[2] if isinstance(b, SmallNetwork) else side for f, b, side in sources]
        inputs = sum(f.shape[1] * side**2 for f, side in zip(features, self.grids, strict=True))
        widths = [own_layers[-1].out_features if own_layers else inputs, *recipe.dense]
        if own_layers and recipe.join:
            raise UsageError(
                "A backbone's own dense layers can't take a joined one. Set head=plain."
            )
        self.hidden = nn.ModuleList([*own_layers, *(nn.Linear(*pair) for pair in pairwise(widths))])
        self.feature_dropout = nn.Dropout(recipe.feature_dropout if self.hidden else recipe.dropout)
        self.dropout = nn.Dropout(recipe.dropout)
        outputs = 1 if recipe.one_output and classes == 2 else classes
        self.classifier = nn.Linear(widths[-1], outputs)
        if not self.hidden:
            nn.init.zeros_(self.classifier.weight)
        self.vote_share = recipe.lesion_vote

    def with_outputs(self, outputs: Sequence[Output], recipe: Recipe) -> Self:
        """Add a head for each of these outputs that is trained."""
        torch.manual_seed(recipe.seed)
        self.trained_outputs = [output for output in outputs if KINDS[output.kind].weight]
        if any(KINDS[kind].fine for kind in self.trained_kinds):
            self.pyramid = nn.Identity()  # So that the probe gives the levels.
            self.pyramid = FeaturePyramid([level.shape[1] for level in self._probe(recipe).levels])
        last = self._probe(recipe).last[0].shape[1]
        for output in self.trained_outputs:
            kind = KINDS[output.kind]
            channels = FeaturePyramid.WIDTH if kind.fine else last
            self.add_module(output.kind, kind.head(channels, output))
        return self

    @property
    def trained_kinds(self) -> list[str]:
        """The kinds of the outputs that have a head and a loss, beside the call."""
        return [output.kind for output in self.trained_outputs]

    def outputs(self, classes: Sequence[str]) -> tuple[Output, ...]:
        """What `forward` gives, in order."""
        own = [Output("logits", "classification", tuple(classes)), *self.trained_outputs]
        if all(output.name != "maps" for output in own):
            own.insert(1, Output("maps", "grad_cam", tuple(classes)))
        return tuple(own)

    def features(self, films: Tensor) -> Features:
        """The backbones' feature maps."""
        normalised = self._normalised(films, self.backbone)
        levels: list[Tensor] = []
        if self.pyramid is None:
            last = feature_map(self.backbone, normalised)
        else:
            last, levels = feature_levels(self.backbone, normalised)
        found = [self.head(last)]
        if self.second is not None:
            found.append(feature_map(self.second, self._normalised(films, self.second)))
        return Features(found, levels)

    def classify(self, features: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The classifier's own logits, and each dense layer's output."""
        means = [pooled.flatten(1) for pooled in map(pool_to_grid, features, self.grids)]
        values, outputs = self.feature_dropout(torch.cat(means, dim=1)), []
        for layer in self.hidden:
            outputs.append(layer(values).relu())
            values = self.dropout(outputs[-1])
        return _for_each_class(self.classifier(values)), outputs

    def other_outputs(self, features: Features) -> dict[str, Tensor]:
        """Each trained output beside the call, by its kind."""
        fine = None if self.pyramid is None else self.pyramid(features.levels)
        return {
            kind: self.get_submodule(kind)(fine if KINDS[kind].fine else features.last[0])
            for kind in self.trained_kinds
        }

    def with_votes(self, logits: Tensor, others: dict[str, Tensor]) -> Tensor:
        """Move the odds against the first class `lesion_vote` of the way to the other outputs'.

        In training, no gradient reaches an output through its vote.
        """
        given = (KINDS[k].vote(v.detach() if self.training else v) for k, v in others.items())
        if not (self.vote_share and (votes := [vote for vote in given if vote is not None])):
            return logits
        own = logits[:, 1:].logsumexp(dim=1) - logits[:, 0]
        negative = logits[:, 0] - self.vote_share * (torch.stack(votes).mean(dim=0) - own)
        return torch.cat([negative[:, None], logits[:, 1:]], dim=1)

    def forward(self, films: Tensor) -> tuple[Tensor, ...]:
        return self.answer(self.features(films))

    def answer(self, features: Features) -> tuple[Tensor, ...]:
        """The values of `outputs`."""
        logits, dense = self.classify(features.last)
        others = self.other_outputs(features)
        values = [self.with_votes(logits, others), *others.values()]
        if all(output.name != "maps" for output in self.trained_outputs):
            values.insert(1, self._activation_maps(features.last, dense))
        return tuple(values)

    def freeze(self, share: float) -> None:
        """Go into training, but hold the first `share` of the backbone's layers as they are."""
        self.train()
        layers = [layer for layer in self.backbone.modules() if list(layer.parameters(False))]
        for place, layer in enumerate(layers):
            held = place < round(share * len(layers))
            for weight in layer.parameters(recurse=False):
                weight.requires_grad_(not held)
            layer.training = not held  # Held batch normalisation keeps its statistics too.

    def _activation_maps(self, features: list[Tensor], outputs: list[Tensor]) -> Tensor:
        """The chain rule through the dense layers, whose ReLUs pass a gradient or stop it."""
        weights = [layer.get_parameter("weight") for layer in (*self.hidden, self.classifier)]
        first, start = weights.pop(0), 0
        gradient = None
        if outputs:
            gradient = weights.pop()[None] * (outputs[-1] > 0)[:, None]
            for output in reversed(outputs[:-1]):
                gradient = (gradient @ weights.pop()) * (output > 0)[:, None]
        maps = []
        for found, side in zip(features, self.grids, strict=True):
            end = start + found.shape[1] * side**2
            # Grad-CAM wants one slope a channel, so each channel's cells are summed.
            slopes = first[:, start:end].unflatten(1, (found.shape[1], -1)).sum(dim=2)
            slopes = slopes if gradient is None else gradient @ slopes
            maps.append((slopes @ found.flatten(2)).unflatten(2, found.shape[2:]))
            start = end
        if len(maps) == 2:
            coarse, fine = sorted(maps, key=lambda found: found.shape[2])
            maps = [fine + functional.interpolate(coarse, size=fine.shape[2:], mode="bilinear")]
        return _for_each_class(maps[0])

    def _normalised(self, films: Tensor, backbone: nn.Module) -> Tensor:
        if self.by_film:
            centred = films - films.mean(dim=(2, 3), keepdim=True)
            return centred / (centred.square().mean(dim=(2, 3), keepdim=True) + 1).sqrt()
        known = getattr(backbone, "pretrained_cfg", {})
        mean = known.get("mean", IMAGENET_DEFAULT_MEAN)
        spread = known.get("std", IMAGENET_DEFAULT_STD)
        colours = [(films / 255 - m) / s for m, s in zip(mean, spread, strict=True)]
        if films.is_mps:  # See `memory_format`.
            return torch.cat(colours, dim=1)
        # Joined on the last axis, which leaves the channels last in memory.
        return torch.stack([colour[:, 0] for colour in colours], dim=3).permute(0, 3, 1, 2)

    @torch.no_grad()
    def _probe(self, recipe: Recipe) -> Features:
        try:
            return self.eval().features(torch.zeros(1, 1, recipe.image_size, recipe.image_size))
        except (RuntimeError, AssertionError) as error:
            raise UsageError(
                f"{recipe.backbone} does not take an image_size of {recipe.image_size}: {error}"
            ) from error


def seeded_network(recipe: Recipe, classes: int, *, pretrained: bool) -> Network:
    """A recipe's classifier, whose random weights come from its seed."""
    torch.manual_seed(recipe.seed)
    return Network(recipe, classes, pretrained=pretrained)


def network_of(card: Card, recipe: Recipe) -> Network:
    """A model's network, for its weights to be loaded into. The caller's random state is kept."""
    with torch.random.fork_rng([]):
        network = Network(recipe, len(card.classes), pretrained=False)
        return network.with_outputs(card.outputs, recipe)


def _for_each_class(values: Tensor) -> Tensor:
    """One sigmoid output is the softmax of minus and plus half of it."""
    return torch.cat([-values, values], dim=1) / 2 if values.shape[1] == 1 else values
