"""What the network is trained to minimise."""

from torch import Tensor
from torch.nn import functional



def lesion_loss(maps: Tensor, masks: Tensor, boxed: Tensor) -> Tensor:
    """Teach map logits (n, 1, h, w) the box masks (n, 1, any, any) of the `boxed` films.

    Other films teach nothing, so the map says where the finding is, given that there is one. Were
    clear films taught, it would learn to stay blank on any population that has no boxes.
    """
    targets = functional.interpolate(masks, size=(4 * maps.shape[2], 4 * maps.shape[3]))
    targets = functional.avg_pool2d(targets, 4)
    dense = functional.binary_cross_entropy_with_logits(maps, targets, reduction="none")
    return (dense.mean(dim=(1, 2, 3)) * boxed).mean()
