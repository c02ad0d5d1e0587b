"""Searching a recipe's settings on validation data, with any number of workers."""

import json
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pneumokit.datasets.labels import choose_classes
from pneumokit.datasets.reading.loading import AnyPath, Data, load_cases
from pneumokit.errors import DivergedError, PneumokitError, UsageError, needs_extra
from pneumokit.inference.outputs.kind import Values
from pneumokit.progress import log
from pneumokit.training.recipe import Recipe
from pneumokit.training.recipe_files import flat_settings, load_recipe, write_recipe
from pneumokit.writing import TableWriter, write_json

with needs_extra("train"):
    import optuna
    import torch
    from filelock import FileLock, Timeout
    from optuna.storages import JournalStorage
    from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
    from optuna.trial import TrialState

    from pneumokit.training.encoders import Untrained, fit_encoder
    from pneumokit.training.fitting.validation import calibrated_metrics, network_logits
    from pneumokit.training.preparing.prepare import prepare
    from pneumokit.training.preparing.prepared import Prepared
    from pneumokit.training.preparing.roles import with_roles
    from pneumokit.training.run_folder import RunFolder, check_unused
    from pneumokit.training.search_space import DEFAULT_SEARCH, search_space

FORMAT_VERSION = 1
_COUNTED = (TrialState.RUNNING, TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Tuning:
    """The best trial's settings and validation loss, and the recipe file that holds them."""

    settings: dict[str, Any]
    validation_loss: float
    recipe: Path


def tune(
    data: Data,
    out: AnyPath,
    *,
    recipe: AnyPath = "default",
    settings: Mapping[str, Any] | None = None,
    search: Mapping[str, str] | None = None,
    trials: int = 20,
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
) -> Tuning:
    """Search a recipe's settings by validation loss, and write `best.toml` and `trials.csv`.

    Call it again to resume, or at the same time in other processes to share the work. Test films
    are never scored. The arguments that are not listed are those of `train`.

    Args:
        out: The study's folder.
        search: `LOW:HIGH` or `A,B,C` for each key; by default those of `DEFAULT_SEARCH`.
        trials: How many the study should hold in all.

    Example:
        >>> best = pneumokit.tune("labelled", "study", search={"dropout": "0:0.5"}, trials=2)
        >>> run = pneumokit.train("labelled", "runs/tuned", recipe=best.recipe)
    """
    if trials < 1:
        raise UsageError(f"trials is {trials}; it must be at least 1.")
    folder, settings = Path(out), dict(settings or {})
    search = dict(search or {k: v for k, v in DEFAULT_SEARCH.items() if k not in settings})
    base, space = load_recipe(recipe, settings), search_space(search, recipe, settings)
    if not space:
        raise UsageError("Nothing is left to search. Give --search KEY=LOW:HIGH.")
    loaded = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    collection = replace(with_roles(loaded, base), unlabelled=[])
    classes = choose_classes(collection.cases, positive)
    if not (folder / ".turn").exists():
        check_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    turn = FileLock(folder / ".turn")
    with turn:
        _settle_plan(folder, replace(base, device="auto"), search)
        prepared = prepare(collection, classes, base, RunFolder(folder / "films"))
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        while True:
            with turn:
                study = _study(folder, base)
                if len(study.get_trials(deepcopy=False, states=_COUNTED)) >= trials:
                    return _write_results(folder, study, recipe, settings)
                trial = study.ask(space)
                own = RunFolder(folder / "trials" / str(trial.number))
                own.work.mkdir(parents=True, exist_ok=True)
                (working := FileLock(own.path / ".lock")).acquire()
            try:
                log.info("\nTrial %d: %s", trial.number, json.dumps(trial.params))
                chosen = replace(load_recipe(recipe, settings | trial.params), snapshots=0)
                _run_trial(study, trial, chosen, prepared, own)
            finally:
                working.release()
                shutil.rmtree(own.path, ignore_errors=True)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _settle_plan(folder: Path, recipe: Recipe, search: Mapping[str, str]) -> None:
    path = folder / "tuning.json"
    plan = {"format_version": FORMAT_VERSION, "search": search, "recipe": flat_settings(recipe)}
    if not path.exists():
        write_json(path, plan)
    stored, plan = json.loads(path.read_text()), json.loads(json.dumps(plan))
    same_recipe = all(plan["recipe"].get(key) == own for key, own in stored["recipe"].items())
    if stored["search"] != search or not same_recipe:
        raise UsageError(f"{folder} searches another recipe or range. Choose a new --out folder.")


def _study(folder: Path, recipe: Recipe) -> optuna.Study:
    """The study as it stands. A running trial whose worker has died is queued again.

    Optuna's heartbeat needs a SQL database, which is unsafe on shared storage, and a grace period.
    A lock tells at once that a worker is dead.
    """
    journal = str(folder / "study.log")
    study = optuna.create_study(
        # The default lock is a symbolic link, which Windows allows only to administrators.
        storage=JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal))),
        study_name="pneumokit",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=recipe.epochs // 3),
        load_if_exists=True,
    )
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        try:
            with FileLock(folder / "trials" / str(trial.number) / ".lock", timeout=0):
                study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
        except Timeout:
            continue
        shutil.rmtree(folder / "trials" / str(trial.number))
        study.enqueue_trial(trial.params)
    # Seeded by the count, so that a resumed or second worker does not draw the same values again.
    seed = recipe.seed + len(study.trials)
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=seed)
    return study


def _run_trial(
    study: optuna.Study, trial: optuna.Trial, recipe: Recipe, prepared: Prepared, run: RunFolder
) -> None:
    losses, steps = [], iter(range(len(prepared.modalities) * recipe.epochs))
    try:
        for modality, part in run.encoders(prepared.modalities).items():
            validation = prepared.examples(prepared.keys("val", modality))

            def report(logits: Values, validation: Any = validation) -> None:
                loss = calibrated_metrics(logits, validation)[0]["validation_loss"]
                trial.report(loss, next(steps))
                if trial.should_prune():
                    raise optuna.TrialPruned

            with torch.random.fork_rng([]):
                untrained = Untrained.from_recipe(recipe, prepared.classes)
                network = fit_encoder(untrained, prepared, modality, part, report).load()
            logits = network_logits(network, validation, recipe)
            losses.append(calibrated_metrics(logits, validation)[0]["validation_loss"])
    except (optuna.TrialPruned, DivergedError) as reason:
        log.info("Pruned, as it %s.", "diverged" if isinstance(reason, DivergedError) else "trails")
        study.tell(trial, state=TrialState.PRUNED)
    else:
        study.tell(trial, float(np.mean(losses)))


def _write_results(
    folder: Path, study: optuna.Study, recipe: AnyPath, settings: Mapping[str, Any]
) -> Tuning:
    keys = list(study.trials[0].params)
    (path := folder / "trials.csv").unlink(missing_ok=True)
    with closing(TableWriter(path, ["trial", "state", "validation loss", *keys])) as table:
        for trial in study.trials:
            values = map(trial.params.get, keys)
            table.write([trial.number, trial.state.name.lower(), trial.value, *values])
    if not study.get_trials(states=[TrialState.COMPLETE]):
        raise PneumokitError(f"No trial in {folder} has finished. Run more with --trials.")
    write_recipe(folder / "best.toml", load_recipe(recipe, {**settings, **study.best_params}))
    return Tuning(study.best_params, study.best_value, folder / "best.toml")
