"""Random changes to a whole batch at once, on its device, with a separate draw for each film."""

import math
import string
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from pneumokit.training.recipe import Augment


def augment(
    films: Tensor, masks: dict[str, Tensor], settings: Augment
) -> tuple[Tensor, dict[str, Tensor]]:
    """Augment `films` (n, 1, size, size; 0 to 1), and move `masks` (n, any, any, any) alike."""
    if settings.equalise:
        chosen = _uniform(films, 0.5) + 0.5 < settings.equalise
        films = films.lerp(_equalised(films), chosen * (_uniform(films, 1) + 1).clamp(max=1))
    placement = _placement(films, settings)
    films = _warp(films, placement, "bicubic").clamp(0, 1)
    if settings.gamma:
        films = films ** _uniform(films, settings.gamma).exp()
    # Vendors differ most in edge enhancement, and in public sets it gives the class away.
    for limit, smooth in ((settings.local_contrast, _haze), (settings.sharpness, _blur)):
        if limit:
            films = films + _sharpening(films, limit) * (films - smooth(films))
    if settings.noise:
        films = films + _uniform(films, settings.noise).relu() * torch.randn_like(films)
    if settings.compression:
        films = _compress(films, _uniform(films, settings.compression).relu())
    moved = {kind: _warp(own, placement, "bilinear") for kind, own in masks.items()}
    return _burn_text(films.clamp(0, 1), settings.text), moved


def _uniform(films: Tensor, limit: float) -> Tensor:
    return (torch.rand(len(films), 1, 1, 1, device=films.device) * 2 - 1) * limit


def _sharpening(films: Tensor, limit: float) -> Tensor:
    """How much detail to add: from minus half of `limit`, which softens, up to `limit`."""
    return (_uniform(films, 0.75 * limit) + 0.25 * limit).clamp(min=-1)


def _placement(films: Tensor, settings: Augment) -> Tensor:
    """Affine matrices (n, 2, 3) from output to input coordinates."""
    angle = _uniform(films, math.radians(settings.rotate))
    least, most = settings.zoom
    zoom = _uniform(films, (most - least) / 2) + (most + least) / 2
    aspect = _uniform(films, settings.stretch).exp()
    mirror = torch.where(_uniform(films, 0.5) + 0.5 < settings.flip, -1.0, 1.0)
    across, down = mirror * aspect / zoom, 1 / (aspect * zoom)
    entries = [
        *(across * angle.cos(), -down * angle.sin(), _uniform(films, 2 * settings.shift)),
        *(across * angle.sin(), down * angle.cos(), _uniform(films, 2 * settings.shift)),
    ]
    return torch.cat(entries, dim=1).view(-1, 2, 3)


def _warp(images: Tensor, placement: Tensor, mode: str) -> Tensor:
    grid = functional.affine_grid(placement, list(images.shape), align_corners=False)
    # Apple's backend has no bicubic sampling.
    mode = "bilinear" if images.device.type == "mps" else mode
    return functional.grid_sample(images, grid, mode=mode, align_corners=False)


def _equalised(films: Tensor) -> Tensor:
    levels = (films * 255).round().long().flatten(1)
    counts = films.new_zeros(len(films), 256).scatter_add_(
        1, levels, torch.ones_like(films).flatten(1)
    )
    return (counts.cumsum(dim=1) / levels.shape[1]).gather(1, levels).view_as(films)


def _blur(films: Tensor) -> Tensor:
    padded = functional.pad(films, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16


def _haze(films: Tensor) -> Tensor:
    coarse = _blur(functional.avg_pool2d(films, max(2, films.shape[-1] // 20), ceil_mode=True))
    return functional.interpolate(coarse, size=films.shape[-2:], mode="bilinear")


def _compress(films: Tensor, step: Tensor) -> Tensor:
    """JPEG's damage: round each 8 by 8 block's cosine terms, the finer ones more coarsely."""
    size = films.shape[-1]
    terms = torch.arange(8, device=films.device)
    block = torch.cos(math.pi * terms[:, None] * (terms + 0.5) / 8) / 2
    block[0] /= math.sqrt(2)
    basis = torch.block_diag(*[block] * (size // 8), torch.eye(size % 8, device=films.device))
    frequency = torch.arange(size, device=films.device) % 8
    steps = step * (1 + (frequency[:, None] + frequency) ** 2 / 16) + 1e-6
    damaged: Tensor = basis.T @ ((basis @ films @ basis.T / steps).round() * steps) @ basis
    return damaged


def _burn_text(films: Tensor, share: float) -> Tensor:
    """Write up to three captions on `share` of the films, mostly near the top and bottom."""
    size = films.shape[-1]
    captions = _captions(size, films.device)
    for index in (torch.rand(len(films)) < share).nonzero().flatten().tolist():
        for choice, across, down, shade in torch.rand(int(torch.randint(1, 4, ())), 4).tolist():
            ink = captions[int(choice * len(captions))]
            rows, columns = ink.shape
            top = int(math.sin(down * math.pi / 2) ** 2 * (size - rows))
            left = int(math.sin(across * math.pi / 2) ** 2 * (size - columns))
            patch = films[index, 0, top : top + rows, left : left + columns]
            patch += ink * (float(shade > 0.15) - patch)
    return films


@cache
def _captions(size: int, device: torch.device) -> list[Tensor]:
    random = np.random.default_rng(0)
    letters = list(string.ascii_uppercase + string.digits + "   :/")
    captions = []
    for _ in range(128):
        lines = [
            "R" + "".join(random.choice(letters, random.integers(0, 16)))
            for _ in range(random.integers(1, 4))
        ]
        sheet = Image.new("L", (3 * size, size))
        font = ImageFont.load_default(max(4.0, 3 * size * random.uniform(0.02, 0.06)))
        ImageDraw.Draw(sheet).multiline_text((0, 0), "\n".join(lines), fill=255, font=font)
        ink = np.array(sheet.crop(sheet.getbbox()).reduce(3))
        captions.append(torch.from_numpy(ink).to(device) / 255)
    return captions
