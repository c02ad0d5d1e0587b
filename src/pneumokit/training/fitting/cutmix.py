"""CutMix of boxed findings onto clear films, so that the finding itself must carry the label.

Ill patients' films also differ in pose, breath and tubes, which a mild case elsewhere will lack.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pneumokit.datasets.cases import Case
from pneumokit.training.preparing.examples import Batch, Examples

_FAINTEST = 0.5


def has_boxed_finding(case: Case, classes: Sequence[str]) -> bool:
    """Whether a case has boxes, and is not of the negative class."""
    return bool(case.boxes) and case.label != classes[0]


def cutmix(batch: Batch, examples: Examples, share: float) -> Tensor:
    """The batch's films, with `share` of the boxed findings on a clear film of their data set.

    As many clear films get a patch of another, so that a patch's seams say nothing.
    """
    films, boxes = batch.films, batch.masks.get("lesions")
    if not share or boxes is None:
        return films
    mixed, cases = films.clone(), [examples.cases[pick] for pick in batch.picks.tolist()]
    negative = [i for i, case in enumerate(cases) if case.label == examples.classes[0]]
    for place, case in enumerate(cases):
        # A film's own masks would not fit its host.
        movable = has_boxed_finding(case, examples.classes) and not case.masks
        if not (movable and torch.rand(()) < share):
            continue
        clear = [i for i in negative if cases[i].data_set == case.data_set]
        if len(clear) < 2:
            continue
        host, other = (clear[i] for i in torch.randperm(len(clear))[:2].tolist())
        soft = functional.avg_pool2d(boxes[[place]], 7, stride=1, padding=3)
        soft = functional.interpolate(soft, size=films.shape[2:], mode="bilinear")[0]
        soft *= _FAINTEST + (1 - _FAINTEST) * float(torch.rand(()))
        mixed[place] = films[host].lerp(films[place], soft)
        mixed[host] = films[host].lerp(films[other], soft)
    return mixed
