"""Generated chests whose lungs and opacity are known."""

import numpy as np
from making import save, texture, write_table

SIZE = 96


def lungs_of(seed, size=SIZE):
    """The patient's right lung, which is on the image's left, and the left one."""
    shift = np.random.default_rng(seed).uniform(-0.04, 0.04, 2)
    y, x = np.indices((size, size)) / size - shift[:, None, None]
    return [np.hypot((x - centre) / 0.16, (y - 0.5) / 0.36) < 1 for centre in (0.28, 0.72)]


def drawn_chest(seed, spot=None, *, child=False):
    """The film, its lung mask and its opacity mask. `spot` is (x, y) from 0 to 1."""
    lungs = np.any(lungs_of(seed), axis=0)
    y, x = np.indices(lungs.shape) / SIZE
    opacity = lungs & (np.hypot(x - spot[0], y - spot[1]) < 0.15) if spot else lungs & False
    film = 90 + 0.6 * texture(seed) - 95 * lungs + 170 * opacity
    if child:  # Bands that nothing else has.
        film += 45 * np.sign(np.sin(40 * y)) * ~lungs
    return film.clip(0, 255).astype("u1"), lungs, opacity


def masked_table(folder, count=120, first_seed=0, *, children=0):
    """Every other film is ill. The first `children` have no opacity mask, and an age of 3."""
    rows = [["path", "label", "patient", "age", "lung_mask", "opacity_mask"]]
    for place, seed in enumerate(range(first_seed, first_seed + count)):
        random, child = np.random.default_rng([seed, 1]), place < children
        spot = (random.choice([0.28, 0.72]), random.uniform(0.3, 0.7)) if seed % 2 else None
        film, *masks = drawn_chest(seed, spot, child=child)
        names = [f"{kind}/{seed}.png" for kind in ("films", "lungs", "masks")]
        for name, pixels in zip(names, (film, *(255 * m.astype("u1") for m in masks)), strict=True):
            save(folder / name, pixels)
        label = "pneumonia" if spot else "no pneumonia"
        rows.append(
            [names[0], label, seed, 3 if child else 50, names[1], "" if child else names[2]]
        )
    return write_table(folder / "labels.csv", rows)
