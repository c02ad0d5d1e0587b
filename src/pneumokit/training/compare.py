"""Training several recipes on the same splits, and testing their differences."""

import fnmatch
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import chain, product
from pathlib import Path
from typing import Any

from pneumokit.datasets.duplicates import copy_groups
from pneumokit.datasets.labels import choose_classes
from pneumokit.datasets.reading.loading import AnyPath, Data, load_cases
from pneumokit.datasets.split_table import cases_digest, files_digest, write_split_table
from pneumokit.datasets.splits import LEAKED, leaked_films
from pneumokit.datasets.summary import skipped_lines
from pneumokit.datasets.survey import survey
from pneumokit.errors import MissingWeightsError, UsageError, needs_extra
from pneumokit.evaluation.comparison import Entry, write_comparison
from pneumokit.progress import log
from pneumokit.training.recipe import Recipe
from pneumokit.training.recipe_files import load_recipe, recipe_names
from pneumokit.writing import write_json

with needs_extra("train"):
    from pneumokit.training.preparing.folds import plan_folds
    from pneumokit.training.preparing.splitting import PROTOCOL_KEYS, before_split, kept_together
    from pneumokit.training.run_folder import check_unused, locked
    from pneumokit.training.train import train

FORMAT_VERSION = 1


def compare(
    data: Data,
    out: AnyPath,
    *,
    recipes: Sequence[AnyPath],
    settings: Mapping[str, Any] | None = None,
    seeds: int = 1,
    folds: int | None = None,
    leave_out: str | None = None,
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
) -> dict[str, Any]:
    """Train recipes on the same splits, and write `metrics.json`, `table.csv` and `report.html`.

    Called again on the same folder it goes on where it stopped, and takes more recipes or seeds.
    The arguments that are not listed are those of `train`.

    Args:
        recipes: Names, files or patterns such as `mish-*`. The first one's splits serve for all.
        seeds: How many seeds to train each recipe from.
        folds: Cross-validate by patient, in this many folds.
        leave_out: A column, such as `site`, each of whose values is the test split in turn.

    Returns:
        The content of `metrics.json`.

    Example:
        >>> metrics = pneumokit.compare("labelled", "out", recipes=["default"], folds=2)
    """
    if seeds < 1 or (folds is not None and leave_out is not None):
        raise UsageError("Give at least one seed, and either --folds or --leave-out, not both.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UsageError("compare runs in one process. Start it without torchrun.")
    folder, sources = Path(out), _named_recipes(recipes)
    loaded = {name: load_recipe(source, settings) for name, source in sources.items()}
    first = next(iter(loaded.values()))
    collection = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    classes = choose_classes(collection.cases, positive)
    protocol = {key: getattr(first, key) for key in PROTOCOL_KEYS}
    plan: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "data_digest": cases_digest(collection.cases, classes),
        "files_digest": files_digest(collection.cases),
    }
    plan |= {"protocol": protocol, "folds": folds, "leave_out": leave_out}
    stored = _stored_plan(folder, plan)

    with locked(folder):
        if "tables" not in stored:
            write_json(folder / "comparison.json", plan)
            films = survey(before_split(collection.cases, first, folder / "copies"))
            groups = kept_together(films.cases, copy_groups(films.fingerprints), first)
            tables = plan_folds(films.cases, groups, first, folds=folds, leave_out=leave_out)
            for fold, cases in tables.items():
                kept = [case for case in cases if case.split != LEAKED]
                write_split_table(folder / "splits" / f"{fold}.csv", kept)
            skipped = collection.skipped + films.unreadable + leaked_films(chain(*tables.values()))
            stored = plan | {"tables": list(tables), "skipped": [asdict(item) for item in skipped]}
            write_json(folder / "comparison.json", stored)
            for line in skipped_lines(skipped):
                log.info(line)
        shared = {**(settings or {}), **protocol, "splits": "given"}
        finding = classes[1] if len(classes) == 2 else None
        entries = [
            _train_all(name, sources[name], one, shared, stored["tables"], seeds, folder, finding)
            for name, one in loaded.items()
        ]
        return write_comparison(folder, entries, stored | {"seeds": seeds})


def _train_all(
    name: str,
    source: AnyPath,
    recipe: Recipe,
    settings: Mapping[str, Any],
    folds: Sequence[str],
    seeds: int,
    folder: Path,
    positive: str | None,
) -> Entry:
    runs: dict[int, list[Path]] = {}
    for seed, fold in product(range(recipe.seed, recipe.seed + seeds), folds):
        log.info("\n%s, %s, seed %d", name, fold, seed)
        try:
            run = train(
                folder / "splits" / f"{fold}.csv",
                folder / "runs" / name / f"{fold}-seed-{seed}",
                recipe=source,
                settings={**settings, "seed": seed},
                resume=True,
                positive=positive,
            )
        except MissingWeightsError as error:
            log.info("Not run: %s", error)
            return Entry(name, recipe.paper_accuracy, {}, str(error))
        runs.setdefault(seed, []).append(run.folder)
    return Entry(name, recipe.paper_accuracy, runs)


def _named_recipes(recipes: Sequence[AnyPath]) -> dict[str, AnyPath]:
    named: dict[str, AnyPath] = {}
    for given in [recipes] if isinstance(recipes, str) else recipes:
        for source in fnmatch.filter(recipe_names(), os.fspath(given)) or [os.fspath(given)]:
            if named.setdefault(Path(source).stem, source) != source:
                raise UsageError(f"Two recipes are named {Path(source).stem!r}. Rename one file.")
    if not named:
        raise UsageError("Give at least one --recipe.")
    return named


def _stored_plan(folder: Path, plan: dict[str, Any]) -> dict[str, Any]:
    path = folder / "comparison.json"
    if not path.is_file():
        check_unused(folder)
        return {}
    stored: dict[str, Any] = json.loads(path.read_text())
    if "tables" in stored and any(stored.get(key, value) != value for key, value in plan.items()):
        raise UsageError(f"{folder} compares on other films or splits. Choose a new --out folder.")
    return stored
