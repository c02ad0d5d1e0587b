"""Oversampling the smaller classes up to the largest, with augmented copies on disk."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pneumokit.datasets.cases import Case
from pneumokit.errors import UnreadableError
from pneumokit.imaging.preprocessing.pipeline import Preprocessing
from pneumokit.imaging.reader import read_scan
from pneumokit.parallel import in_order
from pneumokit.progress import track
from pneumokit.writing import make_private_folder

COPY_COLUMN = "altered copy"
_PREPROCESSING = Preprocessing(224)


def oversample(cases: Sequence[Case], folder: Path, seed: int) -> list[Case]:
    """Write copies to `folder` until the classes are even. Each keeps its source's patient."""
    counts = Counter(case.label for case in cases if case.label)
    sources: list[Case] = []
    for label, count in sorted(counts.items()):
        own = [case for case in cases if case.label == label]
        order = np.random.default_rng(seed).permutation(count)
        sources += [own[order[turn % count]] for turn in range(max(counts.values()) - count)]

    def copy(number: int) -> Case | None:
        source, path = sources[number], folder / f"{number}.png"
        try:
            inputs = _PREPROCESSING.apply(read_scan(source.path, detail=_PREPROCESSING.detail))
        except UnreadableError:  # The source itself is reported.
            return None
        make_private_folder(folder)
        film = Image.fromarray(inputs[len(inputs) // 2].pixels)
        altered(film, np.random.default_rng([seed, number])).save(path, compress_level=1)
        columns = {**source.columns, COPY_COLUMN: "yes"}
        return replace(source, path=path, boxes=(), masks={}, columns=columns)

    made = track(in_order(copy, range(len(sources))), "Oversampling", len(sources))
    return [case for case in made if case is not None]


def altered(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """The alterations of "Pneumonia Classification from X-ray Images with Inception-V3 and CNN"."""
    side, smooth = image.width, Image.Resampling.BICUBIC
    if random.random() < 0.3:
        image = image.rotate(random.uniform(-15, 15), smooth)
    if random.random() < 0.3:
        margin = side * (1 - 1 / random.uniform(1.1, 1.5)) / 2
        image = image.resize(image.size, smooth, (margin, margin, side - margin, side - margin))
    for flip in (ImageOps.mirror, ImageOps.flip):
        image = flip(image) if random.random() < 0.5 else image
    if random.random() < 0.9:
        # A 2 by 2 grid has one inner corner, which moves by up to 8 pixels.
        half = side // 2
        moved = {(half, half): (half + random.integers(-8, 9, 2)).tolist()}
        mesh = []
        for (left, right), (top, bottom) in product(((0, half), (half, side)), repeat=2):
            corners = ((left, top), (left, bottom), (right, bottom), (right, top))
            mesh.append(((left, top, right, bottom), [v for c in corners for v in moved.get(c, c)]))
        image = image.transform(image.size, Image.Transform.MESH, mesh, smooth)
    return image
