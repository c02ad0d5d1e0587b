"""`pneumokit predict`."""

import json
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from pneumokit.cli.options import Force, ModelPath
from pneumokit.cli.terminal import say
from pneumokit.errors import PneumokitError, UsageError
from pneumokit.progress import log
from pneumokit.writing import TableWriter

if TYPE_CHECKING:
    from pneumokit.inference.model import Model
    from pneumokit.inference.prediction import Prediction

_HEADING_DECIMALS = 1


def predict(
    paths: Annotated[list[str], Argument(metavar="PATH", help="Films, folders or ZIP archives.")],
    model: ModelPath = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a film.")] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write a table.")] = None,
    heatmaps: Annotated[
        Path | None, Option(metavar="DIR", help="Draw a picture of each film.")
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="Write each film's lung and opacity label map.")
    ] = None,
    dicom: Annotated[
        Path | None, Option(metavar="DIR", help="Write each result as DICOM objects.")
    ] = None,
    together: Annotated[
        bool, Option("--together", help="Give one result for a patient's X-ray and CT.")
    ] = False,
    force: Force = False,
    list_skipped: Annotated[
        bool, Option("--list-skipped", help="Name every skipped file, with its reason.")
    ] = False,
) -> None:
    """Score films and CT: JPEG, PNG, DICOM, NIfTI and more."""
    from pneumokit.inference.batch import log_skipped
    from pneumokit.inference.model import load_model
    from pneumokit.inference.prediction import (
        measurement_cells,
        measurement_columns,
        notice,
        table_cells,
        table_header,
    )

    scorer = load_model(model)
    for caveat in scorer.card.caveats.values():
        log.info("Warning: %s", caveat)
    if dicom and together:
        raise UsageError("A pair spans two studies, so --together cannot be used with --dicom.")
    writer = None
    if dicom:
        from pneumokit.clinic.dicom.results import DicomWriter

        writer = DicomWriter(scorer, dicom)
    on_skip = log_skipped if list_skipped else None
    batch = scorer.stream(
        paths, heatmaps=heatmaps, masks=masks, force=force, then=writer, on_skip=on_skip
    )
    unwritten = False
    fused = together and [
        scorer.predict_together(paths, heatmaps=heatmaps, masks=masks, force=force)
    ]
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        header = ["path", *table_header(scorer.classes), "picture", "slice", "overridden"]
        header += [*measurement_columns(), "mask"]
        table = csv and stack.enter_context(closing(TableWriter(csv, header)))
        for prediction in fused or batch:
            if not counts and not as_json:
                say(heading(scorer))
            counts[prediction.label or prediction.status.replace("_", " ")] += 1
            if prediction.dicom_error:
                log.info("No DICOM results for %s: %s.", prediction.path, prediction.dicom_error)
                unwritten = True
            if table:
                cells = table_cells(prediction, scorer.classes)
                number = prediction.slices[0].number if prediction.slices else None
                cells += [prediction.picture, number, prediction.overridden]
                table.write(
                    [prediction.path, *cells, *measurement_cells(prediction), prediction.mask]
                )
            heard = say(json.dumps(prediction.to_dict()) if as_json else row(scorer, prediction))
            if not (heard or csv or heatmaps or masks or dicom):
                return
    skipped = f" Skipped as not films: {batch.skipped}." if batch.skipped else ""
    if not counts:
        raise PneumokitError(f"Found no films in {', '.join(paths)}.{skipped}")
    tally = ", ".join(f"{kind}: {count}" for kind, count in counts.most_common())
    log.info("\nFilms: %d (%s).%s\n%s", counts.total(), tally, skipped, notice(scorer.classes))
    raise Exit(1 if counts["error"] or unwritten else 0)


def heading(model: "Model") -> str:
    """The line above the rows. Columns are fixed, so that rows can be printed as they come."""
    from pneumokit.inference.prediction import percent

    if model.threshold is None:
        return f"{'Result':<{_width(model)}}  Probability    Extent  File"
    rule = f"({model.classes[1]} from {percent(model.threshold, _HEADING_DECIMALS)})"
    return f"{'Result':<{_width(model)}}  Probability    Extent  File   {rule}"


def row(model: "Model", prediction: "Prediction") -> str:
    """One film. The probability is the positive class's or, of more classes, the label's."""
    from pneumokit.inference.extent import extent_text
    from pneumokit.inference.prediction import SLICES_SHOWN, decimals_to_tell, percent

    if prediction.label is None or prediction.probabilities is None:
        status = prediction.status.replace("_", " ")
        blanks = f"{'-':>11}  {'-':>8}"
        return f"{status:<{_width(model)}}  {blanks}  {prediction.path}: {prediction.reason}"
    shown = prediction.label if model.threshold is None else model.classes[1]
    probability, threshold = prediction.probabilities[shown], model.threshold
    decimals = 0 if threshold is None else decimals_to_tell(probability, threshold)
    where = " + ".join(str(part.path) for part in prediction.parts or [prediction])
    if prediction.slices:
        numbers = ", ".join(str(one.number) for one in prediction.slices[:SLICES_SHOWN])
        where += f" (see slices {numbers})"
    if threshold is not None and decimals > _HEADING_DECIMALS:
        where += f" (threshold {percent(threshold, decimals)})"
    if prediction.overridden:
        where += f": {prediction.forced_note()}"
    if prediction.impression:
        where += f": {prediction.impression}"
    extent = "-" if prediction.extent is None else extent_text(prediction.extent)
    result = f"{prediction.label:<{_width(model)}}  {percent(probability, decimals):>11}"
    return f"{result}  {extent:>8}  {where}"


def _width(model: "Model") -> int:
    return max(map(len, (*model.classes, "not assessed")))
