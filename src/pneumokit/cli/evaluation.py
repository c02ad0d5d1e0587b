"""The commands that check a model, or a data set, against its labels."""

import json
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import pneumokit
from pneumokit.cli.options import Columns, Data, Force, LabelMap, ModelPath, Positive, label_options
from pneumokit.cli.readout import show_issues, show_metrics
from pneumokit.cli.terminal import say


def evaluate(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="Where the metrics and the report go.")],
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
        Option(metavar="COLUMN", help="Subgroups. Default: each column with few values."),
    ] = None,
    prevalence: Annotated[
        list[float] | None,
        Option(metavar="SHARE", help="For PPV and NPV, such as 0.05. Repeatable."),
    ] = None,
    text_metrics: Annotated[
        bool, Option("--text-metrics", help="Add BLEU, ROUGE, METEOR and CIDEr of the labels.")
    ] = False,
    force: Force = False,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Measure models on labelled films, with confidence intervals and a report."""
    from pneumokit.evaluation.evaluate import PREVALENCES

    metrics = pneumokit.evaluate(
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


def calibrate(
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="The new model file, such as site.onnx.")],
    model: ModelPath = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, val, test or all. Default: val, else all but test."),
    ] = None,
    sensitivity: Annotated[float, Option(help="Target sensitivity for the threshold.")] = 0.9,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Refit a model's probabilities and threshold for your site."""
    labels = label_options(label_map, columns, positive)
    refitted = pneumokit.calibrate(
        data, out, model=model, split=split, sensitivity=sensitivity, **labels
    )
    if refitted.threshold is not None:
        say(f"Threshold:  {refitted.threshold:.3f}")
    say(f"Model:      {out}")
    say("Measure it with `pneumokit evaluate`, on other films than these.")


def audit(
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print every issue as JSON.")] = False,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Find leaks, duplicates and shortcuts in labelled films."""
    from pneumokit.datasets.summary import summary_lines

    result = pneumokit.audit(data, **label_options(label_map, columns, positive))
    if as_json:
        say(json.dumps(result.to_dict()))
    else:
        for line in ("Data:", *summary_lines(result.data)):
            say(line)
        show_issues(result.findings)
        say()
        if result.has_leak:
            say("Films or patients leak across splits.")
        else:
            say("No leak across splits was found.")
    unreadable = any(issue.kind == "unreadable" for issue in result.findings)
    raise Exit(1 if result.has_leak or unreadable else 0)
