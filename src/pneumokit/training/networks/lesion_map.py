"""The map that boxes teach, and its say in the film's score."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from pneumokit.training.films.examples import Examples

# From the log of a map's mean odds to its film's log-odds, as fitted on RSNA's validation films.
_SLOPE, _EVEN_AT = 2.0, -2.3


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


def box_loss(maps: Tensor, masks: Tensor, boxed: Tensor) -> Tensor:
    """Teach map logits (n, 1, h, w) the box masks (n, 1, any, any) of the `boxed` films.

    Other films teach nothing. Taught blank on clear films, the map would stay blank on any
    population without boxes; taught by labels alone, it would spread over the whole chest.
    """
    targets = functional.interpolate(masks, size=(4 * maps.shape[2], 4 * maps.shape[3]))
    targets = functional.avg_pool2d(targets, 4)
    dense = functional.binary_cross_entropy_with_logits(maps, targets, reduction="none")
    return (dense.mean(dim=(1, 2, 3)) * boxed).mean()


def short_of_boxes(examples: Examples) -> NDArray[np.bool_]:
    """The films of each data set in which fewer than half of the ill films have boxes."""
    sets = np.unique(examples.data_sets, return_inverse=True)[1]
    boxed, ill = (np.bincount(sets, own) for own in (examples.boxed, examples.truth > 0))
    return np.asarray((2 * boxed < ill)[sets])


def map_odds(maps: Tensor) -> Tensor:
    """Each film's log-odds of not being normal, (n,), by its map alone."""
    cells = maps.flatten(1)
    return _SLOPE * (cells.logsumexp(dim=1) - math.log(cells.shape[1]) - _EVEN_AT)


def with_vote(logits: Tensor, maps: Tensor, share: float) -> Tensor:
    """Move the odds against the first, normal class `share` of the way to the map's.

    The map learned what sets a finding apart from the rest of an ill patient's film, so it owes
    less than the classifier does to the look of one hospital's ill patients.
    """
    if not share:
        return logits
    own = logits[:, 1:].logsumexp(dim=1) - logits[:, 0]
    normal = logits[:, 0] - share * (map_odds(maps) - own)
    return torch.cat([normal[:, None], logits[:, 1:]], dim=1)
