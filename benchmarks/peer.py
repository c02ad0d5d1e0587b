"""Another tool on a folder of films, as its own guide uses it. Prints the seconds.

    python benchmarks/peer.py {torchxrayvision,grad-cam,monai} FOLDER [PICTURES]

The weights are untrained, which takes the same time and needs no download.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch


def torchxrayvision(paths: list[Path], pictures: Path | None) -> float:
    import skimage.io
    import torchvision
    import torchxrayvision as xrv

    model = xrv.models.DenseNet(weights=None).eval()
    steps = torchvision.transforms.Compose(
        [xrv.datasets.XRayCenterCrop(), xrv.datasets.XRayResizer(224)]
    )
    if pictures:
        from pytorch_grad_cam import GradCAM
        from pytorch_grad_cam.utils.image import show_cam_on_image

        cam = GradCAM(model, [model.features])
        pictures.mkdir(exist_ok=True)
    started = time.perf_counter()
    for path in paths:
        pixels = xrv.datasets.normalize(skimage.io.imread(path), 255)
        pixels = steps((pixels.mean(2) if pixels.ndim == 3 else pixels)[None])
        if pictures:
            grey = np.repeat((pixels[0, :, :, None] / 2048 + 0.5).clip(0, 1), 3, axis=2)
            drawn = show_cam_on_image(
                grey, cam(torch.from_numpy(pixels)[None], None)[0], use_rgb=True
            )
            skimage.io.imsave(pictures / f"{path.stem}.png", drawn, check_contrast=False)
        else:
            with torch.no_grad():
                model(torch.from_numpy(pixels)[None])
    return time.perf_counter() - started


def monai(paths: list[Path]) -> float:
    """The bundled model's own backbone and size, in batches, with a loading worker a core."""
    import timm
    from monai import data, transforms

    import pneumokit
    from pneumokit.parallel import usable_cores

    card = pneumokit.load_model().card
    model = timm.create_model(card.recipe["backbone"], in_chans=1, num_classes=2).eval()
    steps = [
        transforms.LoadImage(reader="PILReader", converter=lambda image: image.convert("L")),
        transforms.EnsureChannelFirst(),
        transforms.Resize((card.image_size,) * 2),
        transforms.NormalizeIntensity(),
        transforms.EnsureType(track_meta=False),
    ]
    films = data.Dataset(paths, transforms.Compose(steps))
    started = time.perf_counter()
    with torch.inference_mode():
        for batch in data.DataLoader(films, batch_size=16, num_workers=usable_cores()):
            model(batch)
    return time.perf_counter() - started


if __name__ == "__main__":
    tool, folder, *more = sys.argv[1:]
    films = sorted(Path(folder).iterdir())
    pictures = Path(more[0]) if tool == "grad-cam" else None
    print(monai(films) if tool == "monai" else torchxrayvision(films, pictures))
