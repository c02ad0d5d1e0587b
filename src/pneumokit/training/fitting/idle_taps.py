"""A guard against oneDNN's gradient for kernel taps that only ever meet padding.

On a feature map smaller than the kernel, it leaves those entries as whatever was in memory. The
taps do nothing, but one that becomes NaN poisons the exported network.
"""

from functools import partial

import torch
from torch import Tensor, nn

from pneumokit.training.networks.network import Network


def guard_idle_taps(network: Network, image_size: int) -> None:
    """From now on, every such tap gets a gradient of zero."""
    layers = [layer for layer in network.modules() if type(layer) is nn.Conv2d]
    probes = [layer.register_forward_hook(_guard) for layer in layers]
    with torch.no_grad():
        network.eval()(network.classifier.weight.new_zeros(1, 1, image_size, image_size))
    for probe in probes:
        probe.remove()


def _guard(layer: nn.Conv2d, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    if isinstance(layer.padding, str):
        return
    meets = []
    for axis in (0, 1):
        starts = torch.arange(output.shape[2 + axis]) * layer.stride[axis] - layer.padding[axis]
        places = starts[:, None] + torch.arange(layer.kernel_size[axis]) * layer.dilation[axis]
        meets.append(((places >= 0) & (places < inputs[0].shape[2 + axis])).any(dim=0))
    idle = ~(meets[0][:, None] & meets[1]).to(output.device)
    if idle.any():
        layer.weight.register_hook(partial(torch.masked_fill, mask=idle, value=0))
