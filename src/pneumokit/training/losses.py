"""What the network is trained to minimise."""

import torch
from torch import Tensor
from torch.nn import functional


def lesion_loss(maps: Tensor, masks: Tensor, *, ill: Tensor, boxed: Tensor) -> Tensor:
    """Teach map logits (n, 1, h, w) from box masks (n, 1, any, any) and two flags a film.

    A boxed film is taught its boxes and a clear film nothing. An ill film without boxes is taught
    only that its strongest few positions are lesions.
    """
    targets = functional.interpolate(masks, size=(4 * maps.shape[2], 4 * maps.shape[3]))
    targets = functional.avg_pool2d(targets, 4)
    dense = functional.binary_cross_entropy_with_logits(maps, targets, reduction="none")
    positions = maps.flatten(1)
    strongest = positions.topk(max(1, positions.shape[1] // 32)).values.mean(dim=1)
    somewhere = 0.05 * functional.softplus(-strongest)
    return torch.where(ill & ~boxed, somewhere, dense.mean(dim=(1, 2, 3))).mean()
