"""Scoring models on labelled films, and writing down everything a reviewer would ask."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from pneumokit.datasets.cases import Collection, Skipped
from pneumokit.datasets.checks.audit import examine
from pneumokit.datasets.checks.issues import Issue, caveat_issues
from pneumokit.datasets.labels import label_key, match_classes
from pneumokit.datasets.reading.loading import AnyPath, Data, load_cases
from pneumokit.datasets.splits import select_split
from pneumokit.datasets.subgroups import chosen_divisions
from pneumokit.datasets.summary import skipped_lines, summarise, summary_lines, written_labels
from pneumokit.datasets.used_films import load_used_films, overlap_issues
from pneumokit.errors import PneumokitError, UsageError
from pneumokit.evaluation.fusion import modality_results
from pneumokit.evaluation.outline_report import evaluate_outlines
from pneumokit.evaluation.paired import compare_models
from pneumokit.evaluation.provenance import command_line
from pneumokit.evaluation.report import write_report
from pneumokit.evaluation.results import model_results
from pneumokit.evaluation.scoring import Scored, score_cases
from pneumokit.inference.model import Model, load_model
from pneumokit.inference.prediction import Prediction, table_cells, table_header
from pneumokit.progress import log
from pneumokit.writing import TableWriter, make_private_folder, write_json

PREVALENCES = (0.02, 0.1, 0.3)


def evaluate(
    data: Data,
    out: AnyPath,
    *,
    model: Model | AnyPath | Sequence[Model | AnyPath] | None = None,
    split: str | None = None,
    by: Sequence[str] = (),
    prevalence: float | Sequence[float] = PREVALENCES,
    force: bool = False,
    text_metrics: bool = False,
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
) -> dict[str, Any]:
    """Score models on labelled films; write `metrics.json`, `predictions.csv` and `report.html`.

    Args:
        data: Folders of class folders, or label tables.
        out: The folder for the three files. The content of `metrics.json` is also returned.
        model: By default the bundled one. Several are compared in pairs, and the top-level
            metrics are the first one's.
        split: By default the test split where there is one, and otherwise all the films.
        by: The columns to report subgroups by; by default each that has a few values.
        prevalence: The prevalences, from 0 to 1, at which to give PPV and NPV.
        force: Also score the films that the gate refuses.
        text_metrics: Add BLEU, ROUGE, METEOR and CIDEr between predicted and true labels.
        label_map: New names for labels. An empty name leaves those films out.
        columns: A table's column for a role, such as `{"label": "Diagnosis"}`.
        positive: The finding to detect, against all other labels.

    Example:
        >>> metrics = pneumokit.evaluate("site.csv", "reports/site", prevalence=0.05)
        >>> auc = metrics["auc"]["value"]
    """
    folder = Path(out)
    if folder.is_file() or (folder / "run.json").exists() or (folder / "comparison.json").exists():
        raise UsageError(
            f"{folder} is a file, a training run or a comparison. Choose another --out folder."
        )
    prevalences = list(prevalence) if isinstance(prevalence, Sequence) else [prevalence]
    if not all(0 < share < 1 for share in prevalences):
        raise UsageError(f"prevalence is {prevalences}; each must be between 0 and 1, as 0.05 is.")
    if text_metrics:
        import_module("pneumokit.evaluation.label_text")  # A missing extra should not wait.
    models = _with_same_classes(_named_models(model), label_map or {})
    first = next(iter(models.values()))
    collection = load_cases(
        data, label_map=label_map, columns=columns, positive=positive, needs_labels=False
    )
    outlined = [case for case in collection.unlabelled if case.has_outline_reference]
    wanted = [split] if split else ["test", "all"]
    if not collection.cases:
        split, chosen = select_split(Collection(outlined, []), wanted)
        return evaluate_outlines(folder, score_cases(chosen.cases, models, force=force), split)
    split, chosen = select_split(collection, wanted)
    cases = match_classes(chosen.cases, first.classes)
    chosen_divisions(cases, by)  # A mistyped column should not wait for the films.
    make_private_folder(folder)
    log.info("\n".join(["Scoring:", *summary_lines(summarise(cases))]))
    scored = score_cases(cases, models, force=force)
    if outlined := [case for case in outlined if split in ("all", case.split or "train")]:
        scored = replace(scored, unlabelled=score_cases(outlined, models, force=force))
    issues = examine(scored.films, scored.copies, chosen.skipped).findings
    for name, one in models.items():
        used = load_used_films(one.file.path, one.card.run_id)
        issues = overlap_issues(scored.films, used, name) + caveat_issues(one.card.caveats) + issues
        if scored.unlabelled and used:
            issues = overlap_issues(scored.unlabelled.films, used, name) + issues
    skipped = chosen.skipped + scored.films.unreadable
    for line in skipped_lines(skipped):
        log.info(line)
    options = {
        "--model": [_model_argument(one) for one in models.values()],
        "--split": split,
        "--map": label_map,
        "--positive": positive,
        "--column": columns,
        "--force": force,
        "--by": by,
        "--prevalence": None if tuple(prevalences) == PREVALENCES else prevalences,
        "--text-metrics": text_metrics,
        "--out": folder.absolute().name,
    }
    return write_evaluation(
        folder,
        scored,
        split,
        skipped,
        issues,
        by=by,
        prevalences=prevalences,
        text_metrics=text_metrics,
        entries=_history(first),
        command=command_line("evaluate", data, options),
    )


def write_evaluation(
    folder: Path,
    scored: Scored,
    split: str,
    skipped: Sequence[Skipped],
    issues: Sequence[Issue],
    *,
    by: Sequence[str] = (),
    prevalences: Sequence[float] = PREVALENCES,
    text_metrics: bool = False,
    entries: Mapping[str, Any] | None = None,
    grid: bytes | None = None,
    command: str | None = None,
) -> dict[str, Any]:
    """The three files, for films that are already scored. A run adds `entries` and a `grid`.

    `command` is quoted under Methods.
    """
    unreadable = [item for item in skipped if item.failed]
    _write_predictions(folder / "predictions.csv", scored, unreadable)
    for name in scored.models:
        if not scored.assessed(name).any():
            raise PneumokitError(
                f"{name} assessed none of the films; {folder / 'predictions.csv'} gives each "
                "reason. --force scores what the gate refuses."
            )
    columns = chosen_divisions(scored.films.cases, by)
    results = [
        model_results(scored, m, len(unreadable), columns, prevalences) for m in scored.models
    ]
    metrics = results[0] | {
        "split": split,
        "data": summarise(scored.films.cases),
        "written_labels": written_labels(scored.films.cases),
        "command": command,
        "forced": scored.forced,
        "skipped": dict(Counter(item.reason for item in skipped if not item.failed)),
        "findings": [asdict(issue) for issue in issues],
    }
    if len(results) > 1:
        shared = np.all([scored.assessed(name) for name in scored.models], axis=0)
        paired = {name: scored.scores(name).subset(shared) for name in scored.models}
        metrics["models"] = results
        metrics["comparisons"] = compare_models(paired) if shared.any() else []
    first = next(iter(scored.models))
    if len(scored.models[first].card.modalities) > 1:
        metrics["modalities"] = modality_results(scored, first)
    if text_metrics:
        from pneumokit.evaluation.label_text import text_scores

        metrics["text"] = text_scores(scored.assessed_scores(first), scored.classes)
    metrics |= entries or {}
    write_json(folder / "metrics.json", metrics)
    write_report(folder, metrics, scored, grid)
    return metrics


def _model_argument(model: Model) -> str:
    """How `--model` names it, without the folders above."""
    return model.name if model.file.path.stem != model.name else model.file.path.name


def _history(model: Model) -> dict[str, Any]:
    """The learning curves in the run folder that holds a model, if it is in one."""
    with suppress(OSError, ValueError, KeyError):
        record = json.loads(model.file.path.with_name("run.json").read_text())
        if record["run_id"] == model.card.run_id and record["history"]:
            return {"history": record["history"]}
    return {}


def _named_models(given: Model | AnyPath | Sequence[Model | AnyPath] | None) -> dict[str, Model]:
    several = isinstance(given, Sequence) and not isinstance(given, str)
    listed: list[Any] = (list(given) or [None]) if several else [given]  # type: ignore[arg-type]
    models: dict[str, Model] = {}
    for item in listed:
        model = item if isinstance(item, Model) else load_model(item)
        name = model.name
        models[f"{name} ({len(models) + 1})" if name in models else name] = model
    return models


def _with_same_classes(models: dict[str, Model], label_map: Mapping[str, str]) -> dict[str, Model]:
    """Where models name their classes differently, the label map applies to them too."""
    kinds = {model.classes for model in models.values()}
    if len(kinds) == 1:
        return models
    renamed = {label_key(old): new for old, new in label_map.items()}
    mapped = [[renamed.get(label_key(name), name) for name in kind] for kind in kinds]
    keys = {tuple(map(label_key, names)) for names in mapped}
    if len(keys) > 1 or len(set(min(keys))) < len(min(keys)):
        raise UsageError(
            f"The models' classes differ: {sorted(kinds)}. Give them the same names with --map, "
            "or evaluate each by itself."
        )
    return {
        name: Model(replace(model.file, card=replace(model.card, classes=tuple(max(mapped)))))
        for name, model in models.items()
    }


def _write_predictions(path: Path, scored: Scored, unreadable: Sequence[Skipped]) -> None:
    classes = scored.classes
    failures = [("", Prediction(item.path, "error", reason=item.reason)) for item in unreadable]
    truths = [case.label for case in scored.films.cases]
    header = ["path", "model", "truth", *table_header(classes), "overridden"]
    with closing(TableWriter(path, header)) as table:
        for name, predictions in scored.predictions.items():
            for truth, own in (*zip(truths, predictions, strict=True), *failures):
                table.write([own.path, name, truth, *table_cells(own, classes), own.overridden])
