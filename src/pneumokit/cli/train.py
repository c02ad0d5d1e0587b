"""`pneumokit train`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from pneumokit.cli.options import Columns, Data, LabelMap, Positive, label_options, pairs
from pneumokit.cli.readout import show_metrics
from pneumokit.cli.terminal import say
from pneumokit.progress import log


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and its report.")],
    recipe: Annotated[
        str | None, Option(metavar="NAME_OR_FILE", help="See `pneumokit recipes`.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a recipe setting. Repeatable."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a stopped run.")] = False,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Train a model on your own films."""
    labels = label_options(label_map, columns, positive)
    changes = {key: _typed(text) for key, text in pairs("--set", settings).items()}
    try:
        from pneumokit.training.train import train as run_training

        run = run_training(data, out, recipe=recipe, settings=changes, resume=resume, **labels)
    except KeyboardInterrupt:
        log.info("\nStopped. To go on, run the same command with --resume.")
        raise Exit(130) from None
    show_metrics(run.metrics)
    say(f"Model:   {run.model}")
    say(f"Report:  {run.report}")
    if run.unreadable:
        log.info(
            "Unreadable films left out: %d. %s lists them.", run.unreadable, run.folder / "run.json"
        )
        raise Exit(1)


def _typed(text: str) -> Any:
    """A value as TOML reads it, or else as plain text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
