"""`pneumokit evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from pneumokit.cli.options import Columns, Data, Force, LabelMap, Positive, label_options
from pneumokit.cli.readout import show_metrics
from pneumokit.cli.terminal import say


def evaluate(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="Where the figures and the report go.")],
    models: Annotated[
        list[Path] | None,
        Option("--model", metavar="FILE", help="A model file, or `bundled`. Repeat it to compare."),
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, val, test or all. Default: test, where there is one."),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Report by this column. Default: each with a few values."),
    ] = None,
    prevalence: Annotated[
        list[float] | None,
        Option(metavar="SHARE", help="For predictive values, such as 0.05. Repeatable."),
    ] = None,
    text_metrics: Annotated[
        bool, Option("--text-metrics", help="Add BLEU, ROUGE, METEOR and CIDEr of the labels.")
    ] = False,
    force: Force = False,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Measure models on labelled films, with intervals and a report."""
    from pneumokit.evaluation.evaluate import PREVALENCES
    from pneumokit.evaluation.evaluate import evaluate as run_evaluation

    metrics = run_evaluation(
        data,
        out,
        model=models,
        split=split,
        by=by or (),
        prevalence=prevalence or PREVALENCES,
        force=force,
        text_metrics=text_metrics,
        **label_options(label_map, columns, positive),
    )
    show_metrics(metrics)
    say(f"Report:  {out / 'report.html'}")
    raise Exit(1 if metrics["films"]["unreadable"] else 0)
