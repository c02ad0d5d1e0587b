"""Grafting boxed findings onto clear films, so that the finding itself must carry the label.

Ill patients' films also differ in pose, breath and tubes, which a mild case elsewhere will lack.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pneumokit.training.films.examples import Examples

_FAINTEST = 0.5


def graft(
    films: Tensor, masks: Tensor, examples: Examples, picks: NDArray[np.intp], share: float
) -> Tensor:
    """Move `share` of the boxed findings onto a clear film of their own data set, in their place.

    As many clear films get a patch of another, so that a graft's seams say nothing.
    """
    if not share:
        return films
    grafted, sets = films.clone(), [examples.data_sets[pick] for pick in picks.tolist()]
    normal = np.flatnonzero(examples.truth[picks] == 0).tolist()
    for place in (
        i for i, own in enumerate(examples.boxed[picks]) if own and torch.rand(()) < share
    ):
        clear = [i for i in normal if sets[i] == sets[place]]
        if len(clear) < 2:
            continue
        host, other = (clear[i] for i in torch.randperm(len(clear))[:2].tolist())
        soft = functional.avg_pool2d(masks[[place]], 7, stride=1, padding=3)
        soft = functional.interpolate(soft, size=films.shape[2:], mode="bilinear")[0]
        soft *= _FAINTEST + (1 - _FAINTEST) * float(torch.rand(()))
        grafted[place] = films[host].lerp(films[place], soft)
        grafted[host] = films[host].lerp(films[other], soft)
    return grafted
