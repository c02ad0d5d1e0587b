"""Write the table that trains the gate: real frontal films, real others, and made-up others.

    python scripts/gate_table.py DATA OUT [--leave-out KIND]...
    pneumokit train OUT --recipe gate --out runs/gate

DATA holds the sets that docs/model-card.md lists. Real negatives are few, and a gate that knows
only them passes whatever else it has not seen. So most negatives here are made: turned, inverted,
partial and scrambled chest films, drawn limbs, and random scenes.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from pneumokit.datasets.cases import Case
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.imaging.scan import stretch

SIDE = 224
random = np.random.default_rng(0)
Row = tuple[Path | Image.Image, str, str, str]
"""An image, its label, its patient and its split."""


def opened(case: Case) -> Image.Image:
    return Image.open(case.path).convert("L").resize((SIDE, SIDE))


def part(image: Image.Image, left: float, top: float, width: float, height: float) -> Image.Image:
    box = np.array([left, top, left + width, top + height]) * SIDE
    return image.crop(tuple(map(round, box))).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def cropped(image: Image.Image, least: float, most: float = 1) -> Image.Image:
    width, height = random.uniform(least, most, 2)
    return part(image, random.uniform(0, 1 - width), random.uniform(0, 1 - height), width, height)


def turned(image: Image.Image) -> Image.Image:
    image = image.rotate(90 * int(random.integers(4)))
    return ImageOps.invert(image) if random.random() < 0.25 else image


def half(image: Image.Image) -> Image.Image:
    return part(image, random.choice([0, 0.5]), 0, 0.5, 1)


def shoulders(image: Image.Image) -> Image.Image:
    return part(image, 0, 0, 1, random.uniform(0.2, 0.35))


def belly(image: Image.Image) -> Image.Image:
    top = random.uniform(0.62, 0.8)
    return part(image, 0, top, 1, 1 - top)


def scrambled(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    shifts = random.integers(SIDE // 3, 2 * SIDE // 3, 2)
    return turned(Image.fromarray(np.roll(pixels, shifts, (0, 1))))


def mirrored_patch(image: Image.Image) -> Image.Image:
    """Symmetry alone must not pass for a chest."""
    patch = np.asarray(cropped(image.rotate(90), 0.25, 0.5))
    return Image.fromarray(np.hstack([patch, patch[:, ::-1]])).resize((SIDE, SIDE))


def clouds(_: Image.Image) -> Image.Image:
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE))) + 1 / SIDE
    spectrum = np.fft.fft2(random.normal(size=(SIDE, SIDE))) / frequency ** random.uniform(0, 2.5)
    field = np.fft.ifft2(spectrum).real
    return Image.fromarray((255 * (field - field.min()) / np.ptp(field)).astype(np.uint8))


def scene(image: Image.Image) -> Image.Image:
    """Overlapping shapes of all sizes, which have a photograph's statistics."""
    canvas = clouds(image)
    draw = ImageDraw.Draw(canvas)
    for _ in range(int(random.integers(3, 150))):
        x, y = random.uniform(0, SIDE, 2)
        across, down = np.exp(random.uniform(1, 4.3) + random.normal(0, 0.4, 2))
        shape = draw.ellipse if random.random() < 0.6 else draw.rectangle
        shape((x - across, y - down, x + across, y + down), fill=int(random.integers(256)))
    canvas = Image.blend(canvas, clouds(image), random.uniform(0, 0.5))
    return canvas.rotate(random.normal(0, 10)).filter(
        ImageFilter.GaussianBlur(random.uniform(0, 2))
    )


def limbs(image: Image.Image) -> Image.Image:
    """Bright bones in grey flesh on black, fanned like a hand's or side by side like a leg's."""
    flesh, bone = Image.new("L", (SIDE, SIDE)), Image.new("L", (SIDE, SIDE))
    count = int(random.integers(1, 6))
    for index in range(count):
        tip = (SIDE * (index + random.uniform(0.3, 0.7)) / count, random.uniform(-20, 70))
        root = (random.normal(SIDE / 2, SIDE / 8), SIDE + 10)
        width = int(random.uniform(0.3, 0.9) * SIDE / (count + 1))
        ImageDraw.Draw(flesh).line((tip, root), fill=int(random.integers(60, 120)), width=width)
        ImageDraw.Draw(bone).line((tip, root), fill=int(random.integers(60, 130)), width=width // 3)
    body = ImageChops.add(flesh.filter(ImageFilter.GaussianBlur(4)), bone.filter(ImageFilter.BLUR))
    return ImageChops.multiply(body, cropped(image, 0.2, 0.4).point(lambda grey: 128 + grey // 2))


DECOYS: list[tuple[str, Callable[[Image.Image], Image.Image], int]] = [
    ("sideways", lambda image: image.rotate(random.choice([90, 270])), 500),
    ("upside down", lambda image: image.rotate(180), 500),
    ("inverted", ImageOps.invert, 500),
    ("other", lambda image: ImageOps.invert(image.rotate(90 * int(random.integers(1, 4)))), 200),
    ("other", lambda image: cropped(image, 0.2, 0.42), 250),
    ("other", half, 300),
    ("other", shoulders, 150),
    ("other", belly, 400),
    ("other", scrambled, 100),
    ("other", mirrored_patch, 150),
    ("other", clouds, 100),
    ("other", scene, 300),
    ("other", limbs, 150),
]


def coronal_slices(series: Path, count: int) -> Iterator[Image.Image]:
    """Cuts from front to back in a lung window, which have a chest film's very outline."""
    slices = sorted(
        map(pydicom.dcmread, series.iterdir()), key=lambda s: -s.ImagePositionPatient[2]
    )
    volume = np.array([s.pixel_array * s.RescaleSlope + s.RescaleIntercept for s in slices])
    for _ in range(count):
        cut = volume[:, int(random.uniform(0.35, 0.7) * volume.shape[1])]
        low, high = random.uniform(-1400, -1000), random.uniform(100, 500)
        image = Image.fromarray(stretch(cut, low, high)).resize(
            (SIDE, SIDE), Image.Resampling.BICUBIC
        )
        margin = random.uniform(0.05, 0.18)
        yield part(image, margin, 0, 1 - 2 * margin, 1)


def sample(cases: list[Case], count: int) -> list[Case]:
    return [cases[index] for index in random.permutation(len(cases))[:count]]


def rows(data: Path, left_out: list[str]) -> Iterator[Row]:
    cohen = load_cases(data / "cohen").cases
    kind = {"AP": "frontal", "PA": "frontal", "lateral": "lateral"}
    # Listed as test films only so that training leaves out their copies in the other sets.
    yield from (
        (c.path, kind.get(c.columns["view"], "CT"), c.patient, "test")
        for c in cohen
        if c.split != "train"
    )
    cohen = [case for case in cohen if case.split == "train"]
    frontal = [case for case in cohen if kind.get(case.columns["view"]) == "frontal"]
    frontal += [Case(path, "", path.stem) for path in sorted((data / "covid").iterdir())]
    for name, count in (("kermany", 900), ("rsna", 1500)):
        frontal += sample([c for c in load_cases(data / name).cases if c.split == "train"], count)
    yield from ((case.path, "frontal", case.patient, "train") for case in frontal)
    for label, alter, count in DECOYS:
        yield from ((alter(opened(c)), label, c.patient, "train") for c in sample(frontal, count))

    slices = [case for case in load_cases(data / "ct_slices").cases if case.split == "train"]
    yield from ((case.path, "CT", case.patient, "train") for case in sample(slices, 200))
    for case in cohen:
        if (label := kind.get(case.columns["view"], "CT")) != "frontal":
            for _ in range({"lateral": 24, "coronal": 40}.get(case.columns["view"], 4)):
                yield cropped(opened(case), 0.75), label, case.patient, "train"
    for series in sorted(path for path in (data / "ct_series").iterdir() if path.is_dir()):
        yield from ((image, "CT", series.name, "train") for image in coronal_slices(series, 80))
    for case in load_cases(data / "not_chest").cases:
        if case.label not in left_out:
            patient = f"{case.label}-{case.path.stem}"
            yield case.path, "other", patient, "train"
            for _ in range(6 if case.label == "abdomen" else 2):
                image = cropped(opened(case), 0.6)
                yield turned(image) if random.random() < 0.5 else image, "other", patient, "train"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--leave-out", action="append", default=[], metavar="KIND")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    with (options.out / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "patient", "split"])
        for number, (image, *cells) in enumerate(rows(options.data.absolute(), options.leave_out)):
            if isinstance(image, Image.Image):
                image.save(options.out / f"{number}.jpg", quality=90)
            table.writerow([image if isinstance(image, Path) else f"{number}.jpg", *cells])


if __name__ == "__main__":
    main()
