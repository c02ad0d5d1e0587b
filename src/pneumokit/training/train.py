"""A whole training run: data in, run folder out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pneumokit.datasets.labels import choose_classes, has_normal_class
from pneumokit.datasets.loading import AnyPath, Data, load_cases
from pneumokit.errors import UsageError, needs_extra
from pneumokit.progress import log
from pneumokit.training.recipe import Recipe
from pneumokit.training.recipe_files import differences, load_recipe

with needs_extra("train"):
    import torch
    from safetensors.torch import load_file

    from pneumokit.training.device import choose_device, keeping_freed_memory
    from pneumokit.training.loop import fit
    from pneumokit.training.network import Network
    from pneumokit.training.preparation import Prepared, prepare_films
    from pneumokit.training.results import write_figures, write_model
    from pneumokit.training.run_folder import RunFolder, locked, read_run_folder
    from pneumokit.training.state import State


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
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
) -> Run:
    """Train on folders or tables, and write the model, its figures and its report to `out`.

    `recipe` is a name or a TOML file, and `settings` changes its keys. With `resume`, a run that
    was stopped goes on under its own recipe.
    """
    run = read_run_folder(Path(out), resume=resume)
    chosen = _settled_recipe(
        run, recipe or (run.recipe if resume and run.recipe.is_file() else "default"), settings
    )
    if run.record.get("finished"):
        log.info("The run in %s is already finished.", run.path)
        return _result(run)
    collection = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    classes = choose_classes(collection.cases, positive)
    device = choose_device(chosen.device)
    # A lesion map's heat is scaled by the chance of not being normal, so it needs a normal class.
    lesion_map = (
        chosen.lesion_weight > 0
        and has_normal_class(classes)
        and any(
            c.boxes and c.split in ("", "train") and c.label != classes[0] for c in collection.cases
        )
    )
    # Forked, so that the caller's random numbers go on as if we had not run.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(chosen.seed)
        fetch = chosen.pretrained and not run.checkpoint.exists()
        network = Network(chosen, len(classes), lesion_map=lesion_map, pretrained=fetch)
        with locked(run.path):
            run = read_run_folder(run.path, resume=resume)
            if not run.record:
                run.start(chosen)
            prepared = prepare_films(collection, classes, chosen, run)
            _fit_and_finish(
                network.to(device).to(memory_format=torch.channels_last), chosen, prepared, run
            )
    return _result(run)


def _fit_and_finish(network: Network, recipe: Recipe, prepared: Prepared, run: RunFolder) -> None:
    state, checkpoint = State(network, recipe), run.checkpoint
    if checkpoint.exists():
        state.restore(checkpoint)
        log.info("Resuming after step %d.", state.step)
    log.info("Training %s on %s.", recipe.backbone, state.device)
    training, validation = (prepared.examples(s, recipe.image_size) for s in ("train", "val"))
    with keeping_freed_memory():
        fit(state, recipe, training, validation, run)
    run.update(history=state.history)
    network.load_state_dict(load_file(run.weights))
    write_model(network.cpu(), recipe, prepared, run)
    write_figures(recipe, prepared, run)
    run.finish()


def _settled_recipe(run: RunFolder, recipe: AnyPath, settings: Mapping[str, Any] | None) -> Recipe:
    asked = load_recipe(recipe, settings)
    if not run.record:
        return asked
    if changed := [key for key in differences(asked, load_recipe(run.recipe)) if key != "device"]:
        raise UsageError(
            f"The run in {run.path} began with another {', '.join(changed)}. Resume it without "
            "--recipe and --set, or choose a new --out folder."
        )
    return asked


def _result(run: RunFolder) -> Run:
    metrics = json.loads((run.path / "metrics.json").read_text())
    unreadable = sum(item["fault"] == "unreadable" for item in run.record["skipped"])
    return Run(run.path, run.model, run.path / "report.html", metrics, unreadable)
