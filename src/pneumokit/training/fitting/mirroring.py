"""Films made of one half and its mirror image, labelled by the opacity marked in that half.

An ill patient's clear lung then makes a clear film with the same pose, tubes and hospital. So even
a data set in which every film is ill can supervise the call, without giving its look away.
"""

from dataclasses import replace

import torch
from torch import Tensor

from pneumokit.inference.outputs.segmentation import Segmentation
from pneumokit.training.preparing.examples import Batch

_CLEAR_HALF_LIFT = 3.2  # Outlined films with a clear half are few, so they are mirrored more often.
_LEAST_OPACITY = 0.01  # Of a half. With less, but some, its label is in doubt.
_MIDLINE = 0.025  # Of the width. A clear half has no opacity this far past the middle either.


def mirror(batch: Batch, share: float, classes: int) -> Batch:
    """Mirror `share` of the films that are outlined, boxed or known to be clear."""
    if not share or Segmentation.name not in batch.masks:
        return batch
    opacity = batch.masks[Segmentation.name][:, 1]
    _, outlined, boxed, clear = (batch.labels[Segmentation.name] > 0).unbind(dim=1)
    halves = torch.stack([opacity, opacity.flip(-1)], dim=1)
    middle = halves.shape[-1] // 2
    marked = halves[..., : middle + round(_MIDLINE * 2 * middle)].amax(dim=(2, 3)) > 0
    doubtful = marked & (halves[..., :middle].mean(dim=(2, 3)) < _LEAST_OPACITY)

    coin, draw = torch.rand(2, len(opacity)).to(opacity.device)
    one_sided = outlined & (marked.sum(dim=1) == 1)
    side = torch.where(one_sided, marked[:, 0], coin < 0.5).long()[:, None]
    chosen = (outlined | boxed | clear) & ~doubtful.gather(1, side)[:, 0]
    chosen &= draw < torch.where(one_sided, _CLEAR_HALF_LIFT * share, share)

    def mirrored(images: Tensor) -> Tensor:
        on_right = torch.arange(images.shape[-1], device=images.device) >= images.shape[-1] / 2
        replaced = chosen[:, None] & (on_right != side.bool())
        return torch.where(replaced[:, None, None], images.flip(-1), images)

    # Opacity says that a film is ill, but not which of several illnesses it has.
    ill = torch.ones_like(batch.truth) if classes == 2 else batch.truth
    truth = torch.where(chosen, ill * marked.gather(1, side)[:, 0], batch.truth)
    masks = {kind: mirrored(own) for kind, own in batch.masks.items()}
    return replace(batch, films=mirrored(batch.films), truth=truth, masks=masks)
