"""A whole training run: data in, run folder out."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pneumokit.datasets.cases import SPLITS, Case, Collection
from pneumokit.datasets.labels import choose_classes, has_negative_class
from pneumokit.datasets.reading.loading import AnyPath, Data, load_cases, load_unlabelled
from pneumokit.errors import UsageError, needs_extra
from pneumokit.progress import log
from pneumokit.training.recipe import Recipe
from pneumokit.training.recipe_files import differences, load_recipe

with needs_extra("train"):
    import torch

    from pneumokit.training import team
    from pneumokit.training.exporting.results import write_models
    from pneumokit.training.films.preparation import prepare_films
    from pneumokit.training.films.prepared import POOL, Prepared
    from pneumokit.training.fitting.device import choose_device, keeping_freed_memory
    from pneumokit.training.fitting.loop import fit
    from pneumokit.training.fitting.pseudo_labels import self_train
    from pneumokit.training.fitting.starting import starting_network
    from pneumokit.training.fitting.teaching import new_teacher, trained_teacher
    from pneumokit.training.networks.network import Network
    from pneumokit.training.run_folder import RunFolder, locked, read_run_folder
    from pneumokit.training.run_report import write_figures


@dataclass(frozen=True)
class Run:
    """A finished run. `metrics` is its `metrics.json`; `unreadable` counts films that failed."""

    folder: Path
    model: Path
    report: Path
    metrics: dict[str, Any]
    unreadable: int


def train(
    data: Data,
    out: AnyPath,
    *,
    recipe: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    unlabelled: Data | None = None,
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
) -> Run:
    """Train on folders or tables, and write the model, its figures and its report to `out`.

    `recipe` is a name or a TOML file, and `settings` changes its keys. With `resume`, a run that
    was stopped goes on under its own recipe. `unlabelled` films, and a table's rows with a blank
    label, are learned from by pseudo-labels.
    """
    run = read_run_folder(Path(out), resume=resume)
    chosen = _settled_recipe(
        run, recipe or (run.recipe if resume and run.recipe.is_file() else "default"), settings
    )
    if run.record.get("finished"):
        log.info("The run in %s is already finished.", run.path)
        return _result(run)
    collection = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    if unlabelled:
        if not chosen.pseudo.rounds:
            raise UsageError("--unlabelled does nothing with pseudo.rounds=0.")
        pool = collection.unlabelled + load_unlabelled(unlabelled, columns)
        collection = replace(collection, unlabelled=pool)
    classes = choose_classes(collection.cases, positive)
    device = choose_device(chosen.device)
    if chosen.batch_size % (processes := team.launched_size()) or chosen.batch_size < 2 * processes:
        raise UsageError(
            f"{processes} processes share each batch, so batch_size must be a multiple of "
            f"{processes}, and at least {2 * processes}."
        )
    # Forked, so that the caller's random numbers go on as if we had not run.
    with torch.random.fork_rng([device] if device.type == "cuda" else []), team.joined(device):
        # Before the films are read, so that weights which cannot be had stop the run at once.
        fetch = not run.checkpoint.exists()
        network = new_network(chosen, classes, collection.cases, fetch=fetch)
        if chosen.teacher.backbone and not run.record:
            new_teacher(network, chosen, len(classes), fetch=True)
        team.wait()
        with locked(run.path) if team.leads() else nullcontext():
            run, prepared = _prepared(run.path, collection, classes, chosen, resume=resume)
            if network.lesions is not None and len(prepared.modalities) > 1:
                network = new_network(chosen, classes, (), fetch=fetch)  # One kind of map for both.
            _fit_encoders(network, chosen, prepared, run)
            if team.leads():
                models, story = write_models(network.cpu(), chosen, prepared, run)
                write_figures(chosen, prepared, run, models, story)
                run.finish()
        team.wait()
    return _result(run)


def new_network(
    recipe: Recipe, classes: Sequence[str], cases: Sequence[Case], *, fetch: bool = True
) -> Network:
    """A recipe's network on its device, with a lesion map if any of `cases` can teach one."""
    # A lesion map's heat is scaled by the chance of not being normal, so it needs a normal class.
    lesion_map = (
        recipe.lesion_weight > 0
        and has_negative_class(classes)
        and any(c.boxes and c.split in ("", "train") and c.label != classes[0] for c in cases)
    )
    return starting_network(recipe, len(classes), lesion_map=lesion_map, fetch=fetch)


def _prepared(
    path: Path, collection: Collection, classes: tuple[str, ...], recipe: Recipe, *, resume: bool
) -> tuple[RunFolder, Prepared]:
    """The leader prepares the films, and any others then open its cache."""
    if not team.leads():
        team.wait()
        if not (path / "run.json").exists():
            raise UsageError(f"Every machine must see the same {path}. Put it on shared storage.")
    run = read_run_folder(path, resume=resume or not team.leads())
    if not run.record:
        run.start(recipe)
    prepared = prepare_films(collection, classes, recipe, run)
    if team.leads():
        team.wait()
    return run, prepared


def _fit_encoders(network: Network, recipe: Recipe, prepared: Prepared, run: RunFolder) -> None:
    parts, device = run.encoders(prepared.modalities), network.classifier.weight.device
    for modality, part in parts.items():
        log.info("Training %s for %s on %s.", recipe.backbone, modality, device)
        own = deepcopy(network)
        training, validation = (prepared.examples(prepared.keys(s, modality)) for s in SPLITS[:2])
        with keeping_freed_memory():
            teacher = trained_teacher(own, recipe, training, validation, part)
            fit(own, recipe, training, validation, part, teacher=teacher)
            del teacher  # It is large, and the rounds do without it.
            if prepared.keys(POOL, modality):
                self_train(own, recipe, prepared, modality, part)
    run.update(history=parts[prepared.modalities[0]].record["history"])


def _settled_recipe(run: RunFolder, recipe: AnyPath, settings: Mapping[str, Any] | None) -> Recipe:
    asked = load_recipe(recipe, {**run.implied_settings, **(settings or {})})
    if not run.record:
        return asked
    begun = load_recipe(run.recipe, run.implied_settings)
    if changed := [key for key in differences(asked, begun) if key != "device"]:
        raise UsageError(
            f"The run in {run.path} began with another {', '.join(changed)}. Resume it without "
            "--recipe and --set, or choose a new --out folder."
        )
    return asked


def _result(run: RunFolder) -> Run:
    metrics = json.loads((run.path / "metrics.json").read_text())
    unreadable = sum(item["fault"] == "unreadable" for item in run.record["skipped"])
    return Run(run.path, run.model, run.path / "report.html", metrics, unreadable)
