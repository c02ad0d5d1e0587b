"""Layers that go on a backbone's feature map."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from pneumokit.training.networks.position_heads import Attention, Recurrent, Transformer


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
