"""Whether one film keeps its label however it is framed, and whether its copies are found.

    python benchmarks/robustness.py DATA RUN

RUN is the bundled model's run folder, whose split.csv names the validation films.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import pneumokit
from pneumokit.datasets.duplicates import copy_groups
from pneumokit.datasets.likeness import FINGERPRINT_SIZE
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.imaging.preprocessing.pipeline import Preprocessing
from pneumokit.imaging.reader import read_scan

random = np.random.default_rng(0)


def jpeg(image: Image.Image, quality: int = 90) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def framed(image: Image.Image, shade: int) -> Image.Image:
    return ImageOps.expand(
        image, tuple((random.uniform(0.02, 0.25, 4) * image.width).astype(int).tolist()), shade
    )


def on_plate(image: Image.Image, shade: int) -> Image.Image:
    """In a margin with noise of five grey levels."""
    pads = (random.uniform(0.05, 0.3, (2, 2)) * image.width).astype(int)
    film = np.pad(np.asarray(image, float), pads, constant_values=np.nan)
    margin = random.normal(shade, 5, film.shape).clip(0, 255)
    return Image.fromarray(np.where(np.isnan(film), margin, film).astype(np.uint8))


def captioned(image: Image.Image) -> Image.Image:
    image = image.copy()
    draw, side = ImageDraw.Draw(image), image.width
    style = {"fill": 255, "font_size": side * random.uniform(0.03, 0.05)}
    draw.text((0.03 * side, 0.02 * side), "DOE, JANE 1961-04-02\nPORTABLE AP", **style)
    draw.text((0.88 * side, 0.1 * side), "L", fill=255, font_size=side * 0.08)
    draw.text((0.45 * side, 0.93 * side), "kVp 110  mAs 3.2", **style)
    return image


CHANGES = {
    "black border": lambda image: framed(image, 0),
    "white border": lambda image: framed(image, 255),
    "burned-in text": captioned,
    "twice the size": lambda image: image.resize(
        (2 * image.width, 2 * image.height), Image.Resampling.LANCZOS
    ),
    "JPEG quality 60": lambda image: Image.open(io.BytesIO(jpeg(image, 60))),
    "stretched to 4:3": lambda image: image.resize((image.width * 4 // 3, image.height)),
    "histogram equalised": ImageOps.equalize,
    "noisy dark margin": lambda image: on_plate(image, 20),
    "noisy light margin": lambda image: on_plate(image, 230),
}
TURNS = {
    "sideways": lambda image: image.rotate(random.choice([90, 270])),
    "upside down": lambda image: image.rotate(180),
    "inverted": ImageOps.invert,
}


def same_answer(data: Path, run: Path) -> None:
    model = pneumokit.load_model()
    paths = [case.path for case in load_cases(run / "split.csv").cases if case.split == "val"]
    films = [Image.open(path).convert("L") for path in paths]
    plain = model.predict(paths)
    print(f"{len(paths)} validation films; {sum(p.label is None for p in plain)} refused")
    for name, change in CHANGES.items():
        changed = model.predict([jpeg(change(film)) for film in films])
        print(
            f"  Same label, {name}: "
            f"{np.mean([a.label == b.label for a, b in zip(plain, changed, strict=True)]):.1%}"
        )
    for name, turn in TURNS.items():
        print(
            f"  Refused, {name}: "
            f"{np.mean([p.label is None for p in model.predict(list(map(turn, films)))]):.1%}"
        )
    shrunk = {path.name: path for path in (data / "kermany").rglob("*.jpeg")}
    shrunk |= {f"rsna_{path.name}": path for path in (data / "rsna" / "images").iterdir()}
    large = model.predict(data / "full_size")
    small = model.predict([shrunk[Path(p.path).name] for p in large])
    pairs = list(zip(large, small, strict=True))
    gap = max(abs(a.probabilities["pneumonia"] - b.probabilities["pneumonia"]) for a, b in pairs)
    print(
        f"Full size and shrunk: {sum(a.label == b.label for a, b in pairs)} of {len(pairs)} agree; "
        f"largest gap {gap:.3f}"
    )


def planted(image: Image.Image) -> bytes:
    """Cropped by up to 8% a side, resized, re-contrasted, perhaps mirrored, and recompressed."""
    left, top, right, bottom = (random.uniform(0, 0.08, 4) * image.width).astype(int).tolist()
    image = image.crop((left, top, image.width - right, image.height - bottom))
    gamma, side = np.exp(random.uniform(-0.4, 0.4)), int(random.integers(112, 300))
    image = image.resize((side, side)).point(lambda grey: 255 * (grey / 255) ** gamma)
    image = ImageEnhance.Contrast(image).enhance(random.uniform(0.7, 1.3))
    return jpeg(
        ImageOps.mirror(image) if random.random() < 0.5 else image, int(random.integers(40, 90))
    )


def copies(data: Path) -> None:
    # The finder's threshold was chosen on the training splits, so it is measured on the others.
    cases = load_cases([data / "kermany", data / "rsna"]).cases
    paths = [case.path for case in cases if case.split != "train"]
    picks = random.choice(len(paths), 500, replace=False)
    sources = [*paths, *(planted(Image.open(paths[pick]).convert("L")) for pick in picks)]
    prints = np.array(
        [
            Preprocessing(128).apply(read_scan(source))[0].resized(FINGERPRINT_SIZE)
            for source in sources
        ]
    )
    groups = copy_groups(prints)
    print(f"Planted copies caught: {(groups[len(paths) :] == groups[picks]).mean():.1%} of 500")
    distinct = len({film.tobytes() for film in prints[: len(paths)]})
    print(f"Distinct films joined: {distinct - len(set(groups[: len(paths)]))} among {distinct}")


if __name__ == "__main__":
    same_answer(Path(sys.argv[1]), Path(sys.argv[2]))
    copies(Path(sys.argv[1]))
