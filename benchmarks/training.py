"""Training against a plain PyTorch loop on the same network, or its memory on many films.

python benchmarks/training.py DATA/kermany [--memory]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from timing import PNEUMOKIT, timed

from pneumokit.parallel import in_order

EPOCHS = 10


def full_size(source: Path, folder: Path) -> None:
    """Shrunk films at the originals' usual size, with grain so that they decode no faster."""
    grain = np.random.default_rng(0).normal(0, 3, (1000, 1320))
    for label in ("NORMAL", "PNEUMONIA"):
        for number, path in enumerate(sorted((source / "train" / label).iterdir())[:1100:2]):
            large = (
                Image.open(path).convert("L").resize(grain.shape[::-1], Image.Resampling.BICUBIC)
            )
            place = (
                folder / ("val" if number % 11 == 0 else "train") / label / f"{label}{number}.jpg"
            )
            place.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((large + grain).clip(0, 255).astype("u1")).save(place, quality=90)


def speed(source: Path, scratch: Path) -> None:
    full_size(source, films := scratch / "films")
    plain = timed(sys.executable, Path(__file__).with_name("plain_loop.py"), films, EPOCHS).seconds
    began, run = time.time(), scratch / "run"
    whole = timed(*PNEUMOKIT, "train", films, "--out", run, f"--set=epochs={EPOCHS}").seconds
    assert len(json.loads((run / "metrics.json").read_text())["history"]) == EPOCHS
    trained = (run / "weights.safetensors").stat().st_mtime - began
    print(f"Plain loop: {plain:.0f} s")
    print(f"pneumokit, until its weights are saved: {trained:.0f} s ({plain / trained:.1f} times)")
    print(f"  with export, calibration and report: {whole:.0f} s ({plain / whole:.1f} times)")


def blends(source: Path, folder: Path, count: int) -> None:
    """Distinct films, each a quarter of four real ones."""
    for label in ("NORMAL", "PNEUMONIA"):
        real = [
            np.asarray(Image.open(p).convert("L").resize((128, 128)))
            for p in sorted((source / "train" / label).iterdir())
        ]
        (folder / label).mkdir(parents=True)

        def write(number: int, real: list = real, label: str = label) -> None:
            picks = np.random.default_rng(number).integers(len(real), size=4)
            blend = np.mean([real[pick] for pick in picks], axis=0).astype("u1")
            Image.fromarray(blend).save(folder / label / f"{number}.jpg")

        list(in_order(write, range(count // 2)))


def memory(source: Path, scratch: Path) -> None:
    """Without the pages of mapped files, which the system can drop at will. Linux only."""
    for count in (10_000, 100_000):
        blends(source, films := scratch / str(count), count)
        settings = ["epochs=1", "backbone=small-narrow", "pretrained=false", "gate=false"]
        settings += ["image_size=64", "validation_share=0.01", "test_share=0"]
        command = [*PNEUMOKIT, "train", films, "--out", scratch / f"run-{count}"]
        process = subprocess.Popen(
            [*command, *(f"--set={s}" for s in settings)], stdout=subprocess.DEVNULL
        )
        watched, peak, began = psutil.Process(process.pid), 0, time.perf_counter()
        while process.poll() is None:
            used = watched.memory_info()
            peak = max(peak, used.rss - used.shared)
            time.sleep(0.05)
        assert process.returncode == 0
        print(f"{count} films: {peak >> 20} MiB, {time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kermany", type=Path)
    parser.add_argument("--memory", action="store_true", help="only memory, up to 100,000 films")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (memory if options.memory else speed)(options.kermany, Path(temporary))
