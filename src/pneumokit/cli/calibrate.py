"""`pneumokit calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pneumokit.cli.options import Columns, Data, LabelMap, ModelPath, Positive, label_options
from pneumokit.cli.terminal import say


def calibrate(
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="The new model file, such as site.onnx.")],
    model: ModelPath = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, val, test or all. Default: val, else all but test."),
    ] = None,
    sensitivity: Annotated[float, Option(help="What the threshold must reach.")] = 0.9,
    label_map: LabelMap = None,
    columns: Columns = None,
    positive: Positive = None,
) -> None:
    """Refit a model's probabilities and threshold for your site."""
    from pneumokit.evaluation.recalibration import calibrate as refit

    labels = label_options(label_map, columns, positive)
    refitted = refit(data, out, model=model, split=split, sensitivity=sensitivity, **labels)
    if refitted.threshold is not None:
        say(f"Threshold:  {refitted.threshold:.3f}")
    say(f"Model:      {out}")
    say("Measure it with `pneumokit evaluate`, on other films than these.")
