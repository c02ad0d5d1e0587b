"""`pneumokit tune`."""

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
    pairs,
    typed_settings,
)
from pneumokit.cli.terminal import say
from pneumokit.progress import log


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
    """Search a recipe's settings on validation data."""
    labels = label_options(label_map, columns, positive)
    changes, ranges = typed_settings(settings), pairs("--search", search)
    try:
        from pneumokit.training.tune import tune as run_tuning

        best = run_tuning(
            data, out, recipe=recipe, settings=changes, search=ranges, trials=trials, **labels
        )
    except KeyboardInterrupt:
        log.info("\nStopped. To go on, run the same command again.")
        raise Exit(130) from None
    say(f"Lowest validation loss: {best.validation_loss:.4f}")
    for key, value in best.settings.items():
        say(f"  {key} = {value:.3g}" if isinstance(value, float) else f"  {key} = {value}")
    say(f"Trials:  {out / 'trials.csv'}")
    say(f"Train it with: --recipe {best.recipe}")
