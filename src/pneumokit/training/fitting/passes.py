"""Films through a network, at the precision that is quickest on its device."""

from contextlib import nullcontext

import torch
from torch import Tensor

from pneumokit.training.fitting.depthwise import quick_depthwise
from pneumokit.training.fitting.device import has_fast_bfloat16, memory_format
from pneumokit.training.networks.network import Network


def forward_pass(network: Network, films: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The classifier's logits before any vote, and each other trained output by its kind."""
    device = films.device
    mixed = has_fast_bfloat16(device)
    quicker = quick_depthwise(network) if mixed and device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed), quicker:
        features = network.features(films.contiguous(memory_format=memory_format(device)))
        logits, others = network.classify(features.last)[0], network.other_outputs(features)
    return logits.float(), {kind: values.float() for kind, values in others.items()}
