"""TorchXRayVision on a folder of films, step for step as its README uses it. Prints the seconds.

The weights are untrained, which takes the same time and needs no download.
"""

import sys
import time
from pathlib import Path

import skimage.io
import torch
import torchvision
import torchxrayvision as xrv

model = xrv.models.DenseNet(weights=None).eval()
steps = torchvision.transforms.Compose(
    [xrv.datasets.XRayCenterCrop(), xrv.datasets.XRayResizer(224)]
)
started = time.perf_counter()
for path in sorted(Path(sys.argv[1]).iterdir()):
    pixels = xrv.datasets.normalize(skimage.io.imread(path), 255)
    pixels = pixels.mean(2) if pixels.ndim == 3 else pixels
    with torch.no_grad():
        model(torch.from_numpy(steps(pixels[None]))[None])
print(time.perf_counter() - started)
