"""A prediction as a structured report and a secondary capture."""

import warnings
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from highdicom import sc, sr
from pydicom import Dataset

from pneumokit.clinic.dicom.origin import FaultyTagError, Origin, origin_of
from pneumokit.clinic.dicom.report import VERSION, report_content, summary
from pneumokit.errors import UsageError
from pneumokit.imaging.dicom import tags_of
from pneumokit.imaging.headers import header_of
from pneumokit.imaging.reader import Source
from pneumokit.imaging.scan import MAKER, Scan
from pneumokit.imaging.sniffing import is_series
from pneumokit.inference.gate import is_something_else
from pneumokit.inference.model import Model
from pneumokit.inference.overlay import draw_result
from pneumokit.inference.prediction import NOTICE, SLICES_SHOWN, Prediction
from pneumokit.outputs import replacing

NOT_DICOM = "the source has no DICOM header, and so no study"
_REPORT_SERIES, _CAPTURE_SERIES = 9901, 9902

# It quotes the patient's name, whenever that is a single word.
warnings.filterwarnings("ignore", message=r"(?s)The string .* is unlikely to represent")


def result_objects(
    model: Model, source: Source, scan: Scan | None, prediction: Prediction, *, late: bool = False
) -> list[Dataset]:
    """A report and, where there is a score, a picture. None for what is plainly no chest image.

    `late` marks slices that came after the rest of their series was scored.
    """
    if (header := header_of(source)) is None:
        raise FaultyTagError(NOT_DICOM)
    if prediction.status != "assessed" and is_something_else(tags_of(header)):
        return []
    origin = origin_of(source, header)
    shown, scope = [origin.first], ""
    if is_series(source):
        scope = (
            f"This covers only {len(source.frames)} slices that came late."
            if late
            else f"This covers {len(source.frames)} slices."
        )
        if prediction.slices:
            frames = source.ordered()[0]
            uids = (frames[one.number - 1].uid for one in prediction.slices[:SLICES_SHOWN])
            shown = [origin.images[uid] for uid in dict.fromkeys(uids)]
    content = report_content(
        model, prediction, shown, origin.instance_uid(model.file.sha256), scope
    )
    own = _identity(model, origin, "report", _REPORT_SERIES)
    found: list[Dataset] = [
        sr.Comprehensive3DSR(list(origin.images.values()), content, is_complete=True, **own)
    ]
    if scan is not None and prediction.status == "assessed":
        footer = f"{MAKER} {VERSION}, model {model.name}, SHA-256 {model.file.sha256[:16]}"
        capture = sc.SCImage.from_ref_dataset(
            origin.first,
            np.asarray(draw_result(scan, prediction, footer=footer + late * ", late slices only")),
            "RGB",
            8,
            "PATIENT",
            patient_orientation=("L", "P" if is_series(source) else "F"),
            **_identity(model, origin, "heat map", _CAPTURE_SERIES),
        )
        capture.BodyPartExamined, capture.BurnedInAnnotation = "CHEST", "YES"
        capture.ImageComments = f"{summary(prediction, scope)} {NOTICE}"
        capture.DerivationDescription = f"Model {model.name}, SHA-256 {model.file.sha256}"
        capture.SourceImageSequence = [reference := Dataset()]
        reference.ReferencedSOPClassUID = shown[0].SOPClassUID
        reference.ReferencedSOPInstanceUID = shown[0].SOPInstanceUID
        found.append(capture)
    return found


def encoded(result: Dataset) -> bytes:
    """The content of its `.dcm` file."""
    result.save_as(content := BytesIO(), enforce_file_format=True)
    return content.getvalue()


class DicomWriter:
    """For `Model.stream(..., then=)`: writes each prediction's objects to `folder`."""

    def __init__(self, model: Model, folder: Path | str) -> None:
        self._model, self._folder = model, Path(folder)
        if self._folder.is_file():
            raise UsageError(f"{folder} is a file; DICOM results need a folder.")
        self._folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, source: Source, scan: Scan | None, prediction: Prediction) -> Prediction:
        try:
            results = result_objects(self._model, source, scan, prediction)
        except FaultyTagError as error:
            return replace(prediction, dicom_error=str(error))
        paths = [self._folder / f"{one.SOPInstanceUID}.dcm" for one in results]
        for path, result in zip(paths, results, strict=True):
            with replacing(path) as draft:
                draft.write_bytes(encoded(result))
        return replace(prediction, dicom=tuple(map(str, paths)))


def _identity(model: Model, origin: Origin, kind: str, number: int) -> dict[str, Any]:
    return {
        "series_instance_uid": origin.series_uid(model.file.sha256, kind),
        "sop_instance_uid": origin.instance_uid(model.file.sha256, kind),
        "series_number": number,
        "instance_number": 1,
        "series_description": f"{MAKER} {kind}, research use only",
        "manufacturer": MAKER,
        "manufacturer_model_name": MAKER,
        "software_versions": [VERSION, model.file.sha256],
        "content_qualification": "RESEARCH",
        "specific_character_set": "ISO_IR 192",
    }
