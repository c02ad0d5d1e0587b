"""Grad-CAM, for any class of any network that a recipe can build."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from pneumokit.imaging.preprocessing.pipeline import Box
from pneumokit.training.networks.network import Network


@dataclass(frozen=True, eq=False)
class GradCam:
    """`values` (size, size) covers `area` of the source, scaled to a peak of 1."""

    values: NDArray[np.float32]
    area: Box

    def heat(self, width: int, height: int) -> NDArray[np.float32]:
        """The values at another size."""
        coarse = Image.fromarray(self.values)
        return np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))


def grad_cams(
    network: Network, pixels: NDArray[np.uint8]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """One film's logits (classes,) and its maps (classes, size, size), from 0 to 1.

    With two backbones, a map is the mean of theirs.
    """
    with torch.no_grad():
        features = network.eval().features(torch.tensor(pixels)[None, None].float())
    with torch.enable_grad():
        last = [one.requires_grad_() for one in features.last]
        logits = network.answer(features)[0][0]
        gradients = [torch.autograd.grad(logit, last, retain_graph=True) for logit in logits]
    total = torch.zeros(len(logits), 1, *pixels.shape)
    for found, slopes in zip(features.last, zip(*gradients, strict=True), strict=True):
        weights = torch.cat(slopes).mean(dim=(2, 3), keepdim=True)
        maps = (weights * found.detach()).sum(dim=1, keepdim=True).relu()
        total += functional.interpolate(_from_0_to_1(maps), size=pixels.shape, mode="bilinear")
    return logits.detach().numpy(), _from_0_to_1(total)[:, 0].numpy()


def _from_0_to_1(maps: torch.Tensor) -> torch.Tensor:
    maps = maps - maps.amin(dim=(2, 3), keepdim=True)
    return maps / (maps.amax(dim=(2, 3), keepdim=True) + 1e-12)
