"""Layers that go on a backbone's feature map."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from pneumokit.training.position_heads import Attention, Recurrent, Transformer


class _SideBySide(nn.ModuleList):
    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self], dim=1)


def _mish(channels: int, width: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.Mish())


# Each takes the feature map's channels. The paper on the Mish heads gives no widths.
HEADS: dict[str, Callable[[int], nn.Module]] = {
    "plain": lambda _: nn.Identity(),
    "own": lambda _: nn.Identity(),
    "mish-standard": lambda channels: _mish(channels, 256, 3),
    "mish-multiscale": lambda channels: _SideBySide(_mish(channels, 96, k) for k in (1, 3, 5)),
    "mish-strided": lambda channels: _mish(channels, 256, 3, stride=2),
    "rnn": partial(Recurrent, nn.RNN),
    "lstm": partial(Recurrent, nn.LSTM),
    "gru": partial(Recurrent, nn.GRU),
    "attention": Attention,
    "transformer": Transformer,
}


def lesion_head(channels: int) -> nn.Module:
    """A map at twice the feature map's resolution."""
    last = nn.Conv2d(32, 1, 3, padding=1)
    assert last.bias is not None
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, -2)  # Boxes cover about an eighth of a film.
    return nn.Sequential(
        nn.Conv2d(channels, 64, 1, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.ReLU(),
        last,
    )
