"""The cost of `audit` and of the report, and how often the intervals cover the truth.

python benchmarks/validation.py DATA
"""

import csv
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from scipy.special import expit
from timing import PNEUMOKIT, timed

import pneumokit
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores, calibration_gaps, class_metrics


def blends(folder: Path, films: list[Path], count: int) -> Path:
    """A table of distinct film-like images, each the mean of three real films."""
    random = np.random.default_rng(count)
    pixels = np.array([Image.open(film).convert("L") for film in films])
    folder.mkdir()
    rows = ["path,label,patient"]
    for number in range(count):
        blend = pixels[random.integers(len(pixels), size=3)].sum(axis=0, dtype=np.uint16) // 3
        Image.fromarray(blend.astype(np.uint8)).save(folder / f"{number}.jpg")
        rows.append(f"{number}.jpg,{('normal', 'ill')[number % 2]},{number // 2}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def audit_cost(data: Path, scratch: Path) -> None:
    predict = timed(*PNEUMOKIT, "predict", data / "kermany", "--json").seconds
    audit = timed(*PNEUMOKIT, "audit", data / "kermany", may_fail=True).seconds
    print(f"Kermany: predict {predict:.1f} s, audit {audit:.1f} s ({audit / predict:.2f} times)")
    films = sorted((data / "kermany").rglob("*.jpeg"))
    small, large = (
        timed(*PNEUMOKIT, "audit", blends(scratch / str(count), films, count))
        for count in (len(films), 10 * len(films))
    )
    print(f"Audit of {len(films)} blends {small.seconds:.1f} s")
    print(f"Ten times as many {large.seconds:.1f} s ({large.seconds / small.seconds:.1f} times)")


def report_cost(data: Path, scratch: Path) -> None:
    cases = load_cases(
        [data / "rsna", data / "kermany"], label_map={"NORMAL": "no pneumonia"}
    ).cases
    names = list(cases[0].columns)
    with (scratch / "films.csv").open("w", newline="") as file:
        rows = (
            [c.path.absolute(), c.label, c.patient, *map(c.columns.get, names)]
            for c in cases[:10_000]
        )
        csv.writer(file).writerows([["path", "label", "patient", *names], *rows])
    module, marks = import_module("pneumokit.evaluation.evaluate"), []
    score_cases = module.score_cases

    def marked(*arguments, **options):
        scored = score_cases(*arguments, **options)
        marks.append(time.perf_counter())
        return scored

    started = time.perf_counter()
    with patch.object(module, "score_cases", marked):
        pneumokit.evaluate(scratch / "films.csv", scratch / "report")
    print(
        f"10,000 films, {len(names)} columns: scoring and copy search {marks[0] - started:.1f} s; "
        f"statistics, audit and report {time.perf_counter() - marks[0]:.1f} s"
    )


def coverage(trials: int = 1000) -> None:
    """100 patients of three alike films, scored by a calibrated model with an AUC of 0.92."""
    random = np.random.default_rng(1)

    def sample(patients: int) -> Scores:
        truth = random.integers(2, size=patients).repeat(3)
        noise = 0.9 * random.normal(size=patients).repeat(3) + 0.19**0.5 * random.normal(
            size=len(truth)
        )
        probability = expit(2 * (2 * truth - 1 + noise))
        return Scores(
            truth,
            np.stack([1 - probability, probability], 1),
            1 * (probability >= 0.5),
            np.arange(len(truth)) // 3,
        )

    everyone, once = sample(10**6), np.ones((10**6, 1))
    true = class_metrics(everyone, 1, once)
    true["calibration_error"] = np.abs(calibration_gaps(everyone, once)).sum(axis=0)
    estimates = [estimate_metrics(sample(100))[0] for _ in range(trials)]
    for name, (value,) in true.items():
        covered = [e[name]["low"] <= value <= e[name]["high"] for e in estimates]
        print(f"Coverage of {name}: {np.mean(covered):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        audit_cost(Path(sys.argv[1]), Path(temporary))
        report_cost(Path(sys.argv[1]), Path(temporary))
    coverage()
