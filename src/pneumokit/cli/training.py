"""The commands that train models, or look into a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import pneumokit
from pneumokit.cli.options import (
    Columns,
    Data,
    Force,
    LabelMap,
    Positive,
    Settings,
    label_options,
    pairs,
    typed_settings,
)
from pneumokit.cli.readout import show_comparison, show_metrics
from pneumokit.cli.terminal import say
from pneumokit.errors import PneumokitError
from pneumokit.progress import log


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and its report.")],
    recipe: Annotated[
        str | None, Option(metavar="NAME_OR_FILE", help="See `pneumokit recipes`.")
    ] = None,
    settings: Settings = None,
    unlabelled: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Unlabelled films, for pseudo-labelling. Repeatable."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Resume a stopped run.")] = False,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Train a model on your own X-rays, CT, or both."""
    labels = label_options(label_map, columns, positive)
    changes = typed_settings(settings)
    with _resumable("with --resume"):
        run = pneumokit.train(
            data,
            out,
            recipe=recipe,
            settings=changes,
            resume=resume,
            unlabelled=unlabelled,
            **labels,
        )
    if os.environ.get("RANK", "0") != "0":  # Under torchrun, only rank zero prints.
        return
    show_metrics(run.metrics)
    say(f"Model:   {run.model}")
    say(f"Report:  {run.report}")
    if run.unreadable:
        log.info("Unreadable films left out: %d. %s lists them.", run.unreadable, out / "run.json")
        raise Exit(1)


def compare(
    data: Data,
    recipes: Annotated[
        list[str],
        Option("--recipe", metavar="NAME_OR_FILE", help="Repeat it, or give a pattern: 'mish-*'."),
    ],
    out: Annotated[
        Path, Option(metavar="DIR", help="A folder for the runs. Give it again to resume.")
    ],
    settings: Settings = None,
    seeds: Annotated[int, Option(metavar="N", help="Train each recipe from this many seeds.")] = 1,
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate, by patient.")] = None,
    leave_out: Annotated[
        str | None, Option(metavar="COLUMN", help="Hold out each value in turn, such as each site.")
    ] = None,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Train recipes on the same splits, and test their differences."""
    metrics = pneumokit.compare(
        data,
        out,
        recipes=recipes,
        settings=typed_settings(settings),
        seeds=seeds,
        folds=folds,
        leave_out=leave_out,
        **label_options(label_map, columns, positive),
    )
    show_comparison(metrics)
    say(f"Report:  {out / 'report.html'}")
    incomplete = metrics["films"]["unreadable"] or any(row["not_run"] for row in metrics["recipes"])
    raise Exit(1 if incomplete else 0)


def tune(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The study's folder. Workers may share it.")],
    recipe: Annotated[str, Option(metavar="NAME_OR_FILE", help="Where to start.")] = "default",
    settings: Settings = None,
    search: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=LOW:HIGH",
            help="Or KEY=A,B,C. Repeatable. Default: learning rate, dropout and batch size.",
        ),
    ] = None,
    trials: Annotated[int, Option(help="How many the study should hold in all.")] = 20,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Search a recipe's hyperparameters on validation data."""
    labels = label_options(label_map, columns, positive)
    changes, ranges = typed_settings(settings), pairs("--search", search)
    with _resumable("again"):
        best = pneumokit.tune(
            data, out, recipe=recipe, settings=changes, search=ranges, trials=trials, **labels
        )
    say(f"Lowest validation loss: {best.validation_loss:.4f}")
    for key, value in best.settings.items():
        say(f"  {key} = {value:.3g}" if isinstance(value, float) else f"  {key} = {value}")
    say(f"Trials:  {out / 'trials.csv'}")
    say(f"Train it with: --recipe {best.recipe}")


def explain(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Films, or folders of them.")],
    run: Annotated[Path, Option("--run", metavar="RUN", help="A finished run's folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the pictures go.")] = Path(
        "explanations"
    ),
    classes: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="A class, or `all`. Default: the predicted one."),
    ] = None,
    epochs: Annotated[
        list[str] | None, Option("--epoch", metavar="N", help="A saved epoch. Default: `final`.")
    ] = None,
    grid: Annotated[
        bool, Option("--grid", help="Draw the films together, across classes and epochs.")
    ] = False,
    force: Force = False,
) -> None:
    """Draw Grad-CAM pictures for any class and saved epoch."""
    results = pneumokit.explain(
        paths, run, out, classes=classes or (), epochs=epochs or (), grid=grid, force=force
    )
    if not results:
        raise PneumokitError(f"Found no films in {', '.join(map(str, paths))}.")
    for result in results:
        say(f"{result.prediction.path}: {result.prediction.headline()}")
        for picture in result.pictures:
            say(f"  {picture}")
    raise Exit(int(any(result.prediction.status == "error" for result in results)))


def recipes(name: Annotated[str | None, Argument(help="The recipe to print.")] = None) -> None:
    """List the training recipes, or print one."""
    from pneumokit.training.recipe_files import read_settings, recipe_names, recipe_text

    if name is None:
        width = max(map(len, recipe_names()))
        lines = [f"{n:<{width}}  {read_settings(n)['description']}" for n in recipe_names()]
    else:
        lines = recipe_text(name).splitlines()
    for line in lines:
        say(line)


@contextmanager
def _resumable(how: str) -> Iterator[None]:
    """On Ctrl-C inside the block, say how to resume."""
    try:
        yield
    except KeyboardInterrupt:
        log.info("\nStopped. To go on, run the same command %s.", how)
        raise Exit(130) from None
