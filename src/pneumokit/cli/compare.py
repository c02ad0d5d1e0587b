"""`pneumokit compare`."""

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
from pneumokit.cli.readout import show_comparison
from pneumokit.cli.terminal import say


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
        str | None, Option(metavar="COLUMN", help="Test on each value in turn, such as each site.")
    ] = None,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Train recipes on the same splits, and test their differences."""
    from pneumokit.training.compare import compare as run_comparison

    metrics = run_comparison(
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
