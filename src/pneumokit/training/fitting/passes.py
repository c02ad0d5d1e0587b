"""Films through a network, at the precision that is quickest on its device."""

from contextlib import nullcontext
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from pneumokit.errors import DivergedError
from pneumokit.inference.model_file import Logits
from pneumokit.training import team
from pneumokit.training.films.examples import Examples
from pneumokit.training.fitting.depthwise import quick_depthwise
from pneumokit.training.fitting.device import has_fast_bfloat16, memory_format
from pneumokit.training.networks.lesion_map import with_vote
from pneumokit.training.networks.network import Network

DIVERGED = "Training diverged. Start again with a lower --set learning_rate."


class Pass(NamedTuple):
    """Logits (n, classes) before and after the lesion map's vote, and that map if there is one."""

    own: Tensor
    logits: Tensor
    maps: Tensor | None


def forward_pass(network: Network, films: Tensor) -> Pass:
    """Of films (n, 1, size, size; 0 to 255). No gradient reaches the map through its vote."""
    device = films.device
    mixed = has_fast_bfloat16(device)
    quicker = quick_depthwise(network) if mixed and device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed), quicker:
        features = network.features(films.contiguous(memory_format=memory_format(device)))
        own = network.classify(features)[0].float()
        if network.lesions is None:
            return Pass(own, own, None)
        maps = network.lesions(features[0]).float()
    return Pass(own, with_vote(own, maps.detach(), network.lesion_vote), maps)


@torch.no_grad()
def network_logits(network: Network, examples: Examples, batch_size: int) -> Logits:
    """The logits of each film as it is, (films, classes)."""
    device = network.eval().classifier.weight.device
    logits = torch.zeros(len(examples), len(examples.classes))
    own = islice(examples.in_turn(batch_size), team.rank(), None, team.size())
    for batch in examples.batches(own, device):
        logits[batch.picks] = forward_pass(network, batch.films).logits.cpu()
    team.add_up(logits)
    if not logits.isfinite().all():
        raise DivergedError(DIVERGED)
    return logits.numpy()
