"""`pneumokit train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from pneumokit.cli.options import (
    Columns,
    Data,
    LabelMap,
    Positive,
    Settings,
    label_options,
    typed_settings,
)
from pneumokit.cli.readout import show_metrics
from pneumokit.cli.terminal import say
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
        Option(metavar="PATH", help="Films without labels, to learn from too. Repeatable."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a stopped run.")] = False,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Train a model on your own X-rays, CT, or both."""
    labels = label_options(label_map, columns, positive)
    changes = typed_settings(settings)
    try:
        from pneumokit.training.train import train as run_training

        run = run_training(
            data,
            out,
            recipe=recipe,
            settings=changes,
            resume=resume,
            unlabelled=unlabelled,
            **labels,
        )
    except KeyboardInterrupt:
        log.info("\nStopped. To go on, run the same command with --resume.")
        raise Exit(130) from None
    if os.environ.get("RANK", "0") != "0":  # Under torchrun, one process speaks for all.
        return
    show_metrics(run.metrics)
    say(f"Model:   {run.model}")
    say(f"Report:  {run.report}")
    if run.unreadable:
        log.info(
            "Unreadable films left out: %d. %s lists them.", run.unreadable, run.folder / "run.json"
        )
        raise Exit(1)
