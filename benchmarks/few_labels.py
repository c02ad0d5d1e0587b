"""How much of the gap between 5% and all of Kermany's labels pseudo-labels recover.

python benchmarks/few_labels.py DATA/kermany_subtypes.csv OUT [SEED...]
"""

import csv
import random
import sys
from collections import Counter
from pathlib import Path

import pneumokit

SETTINGS = {"image_size": 112, "decision": "likeliest", "snapshots": 0}


def table_with(share: float, source: Path, seed: int, path: Path) -> Path:
    """Whole training patients keep their labels, up to `share` of each class's films."""
    with source.open() as file:
        rows = list(csv.DictReader(file))
    draw, labelled = random.Random(seed), set()
    for normal in (True, False):
        own = [r for r in rows if r["split"] == "train" and (r["label"] == "normal") == normal]
        films, taken = Counter(row["patient"] for row in own), 0
        patients = sorted(films)
        draw.shuffle(patients)
        for patient in patients:
            if taken < share * len(own):
                labelled.add(patient)
                taken += films[patient]
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "patient", "split"])
        for row in rows:
            label = "normal" if row["label"] == "normal" else "pneumonia"
            known = row["split"] != "train" or row["patient"] in labelled
            table.writerow(
                [source.parent / row["path"], label * known, row["patient"], row["split"]]
            )
    return path


if __name__ == "__main__":
    source, out = Path(sys.argv[1]).absolute(), Path(sys.argv[2])
    out.mkdir(parents=True, exist_ok=True)
    for seed in map(int, sys.argv[3:] or range(3)):
        for name, share, epochs in (("few", 0.05, 30), ("all", 1, 6)):
            table = table_with(share, source, seed, out / f"{name}-{seed}.csv")
            settings = SETTINGS | {"epochs": epochs, "seed": seed}
            run = pneumokit.train(table, out / f"{name}-{seed}", settings=settings, resume=True)
            for model in run.metrics.get("models", [run.metrics]):
                figures = {key: model[key] for key in ("accuracy", "auc")}
                print(seed, model["model"]["name"], figures, flush=True)
