"""A whole training run, as stages: prepare, fit, self-train, export, cascade, evaluate."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pneumokit.datasets.cases import Collection
from pneumokit.datasets.labels import choose_classes
from pneumokit.datasets.reading.loading import AnyPath, Data, load_cases, load_unlabelled
from pneumokit.errors import UsageError, needs_extra
from pneumokit.evaluation.provenance import command_line
from pneumokit.progress import log
from pneumokit.training.recipe import Recipe
from pneumokit.training.recipe_files import flat_settings, load_recipe, stated_settings

with needs_extra("train"):
    import torch

    from pneumokit.training.cascade.stage import fit_cascade
    from pneumokit.training.encoders import Untrained, fit_encoder
    from pneumokit.training.exporting.cards import Exported, write_model
    from pneumokit.training.exporting.export import export_encoder
    from pneumokit.training.exporting.graphs import join
    from pneumokit.training.fitting.device import choose_device
    from pneumokit.training.fitting.distributed import process_group
    from pneumokit.training.fitting.loop import check_batch_size
    from pneumokit.training.preparing.prepare import prepare
    from pneumokit.training.preparing.prepared import Prepared
    from pneumokit.training.preparing.roles import with_roles
    from pneumokit.training.run_folder import RunFolder, locked
    from pneumokit.training.run_report import evaluate_run
    from pneumokit.training.self_training.rounds import SelfTrained, self_train
    from pneumokit.training.self_training.tables import report_pool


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
    """Train a model, and write it with its metrics and its report.

    Args:
        data: Folders of class folders, or label tables.
        out: A new folder for the run.
        recipe: A recipe's name or TOML file; by default `default`.
        settings: Changes to the recipe, under keys such as `epochs` or `augment.rotate`.
        resume: Go on with a stopped run, under the recipe that it began with.
        unlabelled: Films to learn from by pseudo-labels, beside a table's rows with a blank label.
        label_map: New names for labels. An empty name leaves those films out.
        columns: A table's column for a role, such as `{"label": "Diagnosis"}`.
        positive: The finding to detect, against all other labels.

    Example:
        >>> run = pneumokit.train("labelled", "runs/mine", settings={"epochs": 20})
        >>> model = pneumokit.load_model(run.model)
    """
    run = RunFolder(Path(out))
    with process_group() as rank_zero:
        if rank_zero:
            run.check_usable(resume=resume)
            chosen = _settled_recipe(run, recipe, settings or {}, resume=resume)
            if run.record().finished:
                log.info("The run in %s is already finished.", run.path)
            else:
                collection = load_cases(
                    data, label_map=label_map, columns=columns, positive=positive
                )
                if unlabelled and not chosen.pseudo.rounds:
                    raise UsageError("--unlabelled does nothing with pseudo.rounds=0.")
                collection.unlabelled.extend(load_unlabelled(unlabelled or [], columns))
                options = {
                    "--recipe": "recipe.toml",
                    "--map": label_map,
                    "--column": columns,
                    "--positive": positive,
                }
                command = command_line("train", data, options | {"--out": run.path.absolute().name})
                _run_stages(collection, positive, chosen, run, command)
    metrics = json.loads((run.path / "metrics.json").read_text())
    unreadable = sum(item.failed for item in run.record().skipped)
    return Run(run.path, run.model, run.path / "report.html", metrics, unreadable)


def _run_stages(
    collection: Collection, positive: str | None, recipe: Recipe, run: RunFolder, command: str
) -> None:
    collection = with_roles(collection, recipe)
    classes = choose_classes(collection.cases, positive)
    device = choose_device(recipe.device)
    check_batch_size(recipe)
    # Forked, so that the caller's random numbers go on as if we had not run.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        # Before the films are read, so that weights which cannot be had stop the run at once.
        untrained = Untrained.from_recipe(recipe, classes, download=not run.checkpoint.exists())
        with locked(run.path):
            if run.record().finished:
                raise UsageError(f"Another process has just finished the run in {run.path}.")
            prepared = prepare(collection, classes, recipe, run)
            encoders = {}
            for modality, folder in run.encoders(prepared.modalities).items():
                fitted = fit_encoder(untrained, prepared, modality, folder)
                encoders[modality] = self_train(fitted, recipe, prepared, modality, folder)
            models, entries = _write_models(encoders, recipe, prepared, run)
            evaluate_run(models, entries, recipe, prepared, run, command)
            run.finish()


def _write_models(
    encoders: Mapping[str, SelfTrained], recipe: Recipe, prepared: Prepared, run: RunFolder
) -> tuple[list[Path], dict[str, Any]]:
    """The model's file, then its ablations'; and what the stages add to `metrics.json`."""
    log.info("Exporting and calibrating.")
    with_grid = recipe.cascade.layers > 0
    graphs = {
        m: export_encoder(e.final, prepared, m, with_grid=with_grid) for m, e in encoders.items()
    }
    cascaded = fit_cascade(graphs, recipe, prepared, with_pool=True)
    guessed = {key for one in encoders.values() for key in one.labels}
    models = [Exported(run.model.name, cascaded.graph, recipe, len(guessed | {*cascaded.labelled}))]
    if recipe.cascade.layers:
        plain = replace(recipe, cascade=replace(recipe.cascade, layers=0))
        models.append(Exported("plain-head.onnx", join(list(graphs.values())), plain, len(guessed)))
    if models[0].model_labelled:
        before = {m: one.supervised for m, one in encoders.items() if one.labels}
        graphs |= {
            m: export_encoder(e, prepared, m, with_grid=with_grid) for m, e in before.items()
        }
        graph = fit_cascade(graphs, recipe, prepared, with_pool=False).graph
        models.append(Exported("without-pseudo-labels.onnx", graph, recipe))

    first = encoders[prepared.modalities[0]].final
    paths = [write_model(model, first, prepared, run) for model in models]
    run.save(replace(run.record(), history=first.history))
    entries = {"history": first.history, **cascaded.report}
    if len(encoders) > 1:
        entries["encoders"] = {m: {"history": one.final.history} for m, one in encoders.items()}
    return paths, entries | report_pool(prepared, encoders.values(), cascaded.labelled, run)


def _settled_recipe(
    run: RunFolder, recipe: AnyPath | None, settings: Mapping[str, Any], *, resume: bool
) -> Recipe:
    """The recipe that was asked for, which must be that of a run that has begun."""
    own = run.path / "recipe.toml"
    asked = load_recipe(recipe or (own if resume and own.is_file() else "default"), settings)
    if not run.record().data_digest:
        return asked
    stated, wanted = stated_settings(own), flat_settings(asked)
    begun = {k: v for k, v in flat_settings(run.recipe()).items() if k in stated and k != "device"}
    if changed := [key for key, value in begun.items() if value != wanted[key]]:
        raise UsageError(
            f"The run in {run.path} began with another {', '.join(changed)}. Resume it without "
            "--recipe and --set, or choose a new --out folder."
        )
    return replace(run.recipe(), device=asked.device)
