"""A faster gradient for strided depthwise convolutions on the CPU.

In bfloat16, oneDNN has no kernel of its own for their input gradient, and four such layers take a
third of MobileNetV2's step. The same gradient is an unstrided convolution, for which it has one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight


@contextmanager
def quick_depthwise(network: nn.Module) -> Iterator[None]:
    """Inside the block, strided depthwise layers run in bfloat16 by the fast route."""
    layers = [layer for layer in network.modules() if _qualifies(layer)]
    for layer in layers:
        layer.forward = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _qualifies(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d:
        return False
    side = layer.kernel_size[0]
    return (
        layer.groups == layer.in_channels == layer.out_channels > 1
        and (layer.stride, layer.dilation) == ((2, 2), (1, 1))
        and (layer.kernel_size, layer.padding) == ((side, side), (side // 2, side // 2))
        and (side % 2, layer.bias, layer.padding_mode) == (1, None, "zeros")
    )


def _forward(layer: Any, features: Tensor) -> Tensor:
    result: Tensor = StridedDepthwise.apply(features.bfloat16(), layer.weight.bfloat16())
    return result


class StridedDepthwise(torch.autograd.Function):
    """A depthwise convolution of stride 2, padded by half its odd, square kernel."""

    @staticmethod
    def forward(context: Any, features: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(features, kernel)
        return functional.conv2d(features, kernel, None, 2, kernel.shape[2] // 2, 1, len(kernel))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, kernel = context.saved_tensors
        padding, groups = kernel.shape[2] // 2, len(kernel)
        spread = torch.zeros_like(features)
        spread[:, :, ::2, ::2] = gradient
        return (
            functional.conv2d(spread, kernel.flip(2, 3), None, 1, padding, 1, groups),
            conv2d_weight(features, kernel.shape, gradient, 2, padding, 1, groups),
        )
