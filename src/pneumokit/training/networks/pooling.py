"""Adaptive average pooling as matrices: ONNX and Apple silicon have it for no uneven grid."""

from torch import Tensor


def pool_to_grid(features: Tensor, side: int) -> Tensor:
    """(n, channels, h, h) to (n, channels, side, side), as `adaptive_avg_pool2d` does."""
    if side == 1:
        return features.mean(dim=(2, 3), keepdim=True)
    if side == (length := features.shape[2]):
        return features
    cells = [range(i * length // side, -(-(i + 1) * length // side)) for i in range(side)]
    mixing = features.new_tensor([[(j in c) / len(c) for j in range(length)] for c in cells])
    return mixing @ features @ mixing.T
