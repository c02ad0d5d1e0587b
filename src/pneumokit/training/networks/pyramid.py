"""A feature pyramid (FPN): a backbone's maps merged from coarse to fine, down to stride 4."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from pneumokit.training.networks.backbones import as_map, feature_map


def feature_levels(backbone: Any, films: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The last feature map, and the deepest one of each size from stride 4 on, finest first."""
    if not hasattr(backbone, "forward_intermediates"):
        return (last := feature_map(backbone, films)), [last]
    last, levels = backbone.forward_intermediates(films)
    by_side = {level.shape[2]: level for level in levels if 3 * level.shape[2] < films.shape[2]}
    return as_map(backbone, last), list(by_side.values())


class FeaturePyramid(nn.Module):
    """Levels of these `channels`, finest first, to one map (n, WIDTH, size / 4, size / 4)."""

    WIDTH = 48

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        width = self.WIDTH
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(own, width, 1, bias=False), nn.BatchNorm2d(width))
            for own in channels
        )
        self.mix = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
                nn.Conv2d(width, width, 1, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(),
            )
            for _ in channels
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        merged: Tensor = self.mix[-1](self.lateral[-1](levels[-1]))
        for place in reversed(range(len(levels) - 1)):
            coarser = functional.interpolate(merged, levels[place].shape[2:], mode="bilinear")
            merged = self.mix[place](self.lateral[place](levels[place]) + coarser)
        return merged
