"""One table and report from the runs of several recipes on the same splits."""

import csv
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from timeit import repeat
from typing import Any

import numpy as np

from pneumokit.datasets.checks.issues import Issue, caveat_issues, grouped
from pneumokit.errors import PneumokitError
from pneumokit.evaluation.figures import draw_comparison
from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores
from pneumokit.evaluation.paired import compare_models
from pneumokit.evaluation.report import write_page
from pneumokit.evaluation.wording import METRIC_NAMES
from pneumokit.inference.model import Model, load_model
from pneumokit.writing import TableWriter, from_text_cell, write_json

_FACTS = (
    "published_accuracy",
    "epochs",
    "image_size",
    "megabytes",
    "milliseconds",
    "training_seconds",
    "not_run",
)
Rows = dict[tuple[int, str], dict[str, str]]
"""A recipe's assessed films, by the seed's index and the film's path."""


@dataclass(frozen=True)
class Entry:
    """A recipe's run folders, by seed and then fold, or the reason why it has none."""

    name: str
    published_accuracy: float
    runs: dict[int, list[Path]]
    not_run: str | None = None


def write_comparison(
    folder: Path, entries: Sequence[Entry], plan: Mapping[str, Any]
) -> dict[str, Any]:
    """Pool each recipe's predictions over folds and seeds, on the films that all assessed."""
    ran = [entry for entry in entries if entry.runs]
    if not ran:
        raise PneumokitError(f"No recipe could be run. {entries[0].not_run}")
    predictions = {entry.name: _predictions(entry) for entry in ran}
    films = sorted(set.intersection(*map(set, predictions.values())))
    first_runs = next(iter(ran[0].runs.values()))
    listed = (row for run in first_runs for row in _rows(run / "split.csv"))
    patients = {row["path"]: row["patient"] or row["path"] for row in listed}
    groups = np.unique([patients[path] for _, path in films], return_inverse=True)[1]
    models = {entry.name: load_model(next(iter(entry.runs.values()))[0]) for entry in ran}
    classes = models[ran[0].name].classes
    scores = {
        name: _scores([rows[film] for film in films], classes, groups)
        for name, rows in predictions.items()
    }
    seeds = np.array([seed for seed, _ in films])

    rows = []
    for entry in entries:
        row = dict.fromkeys(_FACTS) | {"recipe": entry.name, "not_run": entry.not_run}
        row["published_accuracy"] = entry.published_accuracy or None
        if entry.runs:
            own = scores[entry.name]
            row |= estimate_metrics(own)[0] | _run_facts(entry, models[entry.name])
            by_seed = (own.correct[seeds == seed] for seed in np.unique(seeds))
            row["accuracy_by_seed"] = [float(correct.mean()) for correct in by_seed]
        rows.append(row)
    results = [json.loads((run / "metrics.json").read_text()) for run in first_runs]
    metrics = {
        "recipes": rows,
        "comparisons": compare_models(scores),
        "classes": list(classes),
        "skipped": dict(Counter(item["reason"] for item in plan["skipped"])),
        "split": results[0]["split"],
        "films": {
            "total": sum(result["films"]["total"] for result in results),
            "assessed": len({path for _, path in films}),
            "unreadable": sum(item["fault"] == "unreadable" for item in plan["skipped"]),
        },
        **{key: plan[key] for key in ("protocol", "folds", "leave_out", "seeds")},
    }
    write_json(folder / "metrics.json", metrics)
    _write_table(folder / "table.csv", rows)
    caveats = {f.message: f for model in models.values() for f in caveat_issues(model.card.caveats)}
    audit = [Issue(**f) for f in results[0]["findings"] if f["message"] not in caveats]
    issues = grouped([*caveats.values(), *audit])
    write_page(folder, "comparison.html", draw_comparison(rows), m=metrics, issues=issues)
    return metrics


def _rows(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file)
        return [{key: from_text_cell(cell) for key, cell in row.items()} for row in rows]


def _predictions(entry: Entry) -> Rows:
    return {
        (place, row["path"]): row
        for place, runs in enumerate(entry.runs.values())
        for run in runs
        for row in _rows(run / "predictions.csv")
        if row["status"] == "assessed" and row["model"] == run.name
    }


def _scores(rows: list[dict[str, str]], classes: Sequence[str], patients: Any) -> Scores:
    truth = np.array([classes.index(row["truth"]) for row in rows])
    predicted = np.array([classes.index(row["label"]) for row in rows])
    probabilities = [[float(row[f"probability {name}"]) for name in classes] for row in rows]
    return Scores(truth, np.array(probabilities), predicted, patients)


def _run_facts(entry: Entry, model: Model) -> dict[str, Any]:
    runs = [run for runs in entry.runs.values() for run in runs]
    results = [json.loads((run / "metrics.json").read_text()) for run in runs]
    shape = (len(model.card.modalities), *(model.card.image_size,) * 2)
    film = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    times = repeat(lambda: model.file.run(film), number=1, repeat=10)
    seconds = [sum(epoch["seconds"] for epoch in result["history"]) for result in results]
    return {
        "epochs": max(len(result["history"]) for result in results),
        "image_size": model.card.image_size,
        "megabytes": model.file.path.stat().st_size / 1e6,
        "milliseconds": 1000 * min(times),
        "training_seconds": float(np.mean(seconds)),
        "caveats": model.card.caveats,
        "runs": [
            {
                "run": run.name,
                "films": result["films"]["assessed"],
                "accuracy": result["accuracy"],
                "auc": result["auc"],
            }
            for run, result in zip(runs, results, strict=True)
        ],
    }


def _write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    cells = [(metric, end) for metric in METRIC_NAMES for end in ("value", "low", "high")]
    titles = [f"{metric} {end}".removesuffix(" value") for metric, end in cells]
    with closing(TableWriter(path, ["recipe", *_FACTS, *titles, "caveats"])) as table:
        for row in rows:
            metrics = [row.get(metric, {}).get(end) for metric, end in cells]
            caveats = " ".join(row.get("caveats", {}).values())
            table.write([row["recipe"], *(row[fact] for fact in _FACTS), *metrics, caveats])
