"""A result as DICOM objects, and as their files."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid

from pneumokit.clinic.dicom.capture import secondary_capture
from pneumokit.clinic.dicom.report import structured_report
from pneumokit.clinic.dicom.result import VERSION, Result
from pneumokit.clinic.dicom.segmentation import segmentation
from pneumokit.clinic.dicom.source_reference import FaultyTagError, derived_uid
from pneumokit.errors import UsageError
from pneumokit.imaging.dicom.dataset import tags_of
from pneumokit.imaging.dicom.headers import header_of
from pneumokit.imaging.reader import Source
from pneumokit.imaging.scan import MAKER, Scan
from pneumokit.inference.gate import is_something_else
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import Prediction
from pneumokit.writing import make_private_folder, replacing

# highdicom's warning about a one-word name would print the patient's name.
warnings.filterwarnings("ignore", message=r"(?s)The string .* is unlikely to represent")


@dataclass(frozen=True)
class ObjectKind:
    """One of a result's objects. Any of its `sop_classes` can hold it; the simplest is first.

    `build(result, summary, attributes)` gives None where a result has no such object. An
    `optional` one repeats what the others show, so a PACS that cannot store it goes without.
    """

    name: str
    series_number: int
    sop_classes: tuple[str, ...]
    build: Callable[[Result, str, dict[str, Any]], Dataset | None]
    optional: bool = False


_SR_CLASSES = (uid.EnhancedSRStorage, uid.ComprehensiveSRStorage, uid.Comprehensive3DSRStorage)
OBJECT_KINDS = (
    ObjectKind("report", 9901, _SR_CLASSES, structured_report),
    ObjectKind("heat map", 9902, (uid.SecondaryCaptureImageStorage,), secondary_capture),
    ObjectKind("outlines", 9903, (uid.SegmentationStorage,), segmentation, optional=True),
)


def result_objects(
    result: Result, version: int = 1, predecessors: Sequence[Sequence[str]] = ()
) -> list[Dataset]:
    """The report, then the other objects. None at all for what is plainly no chest image.

    A `version` after the first supersedes the `predecessors`: the class, series and instance UID
    of each earlier report.
    """
    is_refused = result.prediction.status != "assessed"
    if is_refused and not predecessors and is_something_else(tags_of(result.header)):
        return []
    summary, model_hash = result.summary, result.model.file.sha256
    if version > 1:
        summary += f" This is version {version}, and supersedes the earlier result."
    history = [str(version), *(instance for _, _, instance in predecessors)]
    objects = []
    for kind in OBJECT_KINDS:
        attributes = {
            "series_instance_uid": result.series_uid(kind.name),
            "sop_instance_uid": derived_uid(result.fingerprint, kind.name, *history),
            "series_number": kind.series_number,
            "instance_number": version,
            "series_description": f"{MAKER} {kind.name}, research use only",
            "manufacturer": MAKER,
            "manufacturer_model_name": MAKER,
            "software_versions": [VERSION, model_hash],
            "content_qualification": "RESEARCH",
            "specific_character_set": "ISO_IR 192",
        }
        if (built := kind.build(result, summary, attributes)) is not None:
            objects.append(built)
    if predecessors:
        references = [_document_reference(objects[0].StudyInstanceUID, *p) for p in predecessors]
        objects[0].PredecessorDocumentsSequence = references
    return objects


def file_contents(objects: Sequence[Dataset]) -> dict[str, bytes]:
    """The content of each object's `.dcm` file, by its name."""
    contents = {}
    for one in objects:
        one.save_as(content := BytesIO(), enforce_file_format=True)
        contents[f"{one.SOPInstanceUID}.dcm"] = content.getvalue()
    return contents


def cause_of(error: Exception) -> str:
    """Why objects were not written. A library's own message could quote the patient's header."""
    if isinstance(error, FaultyTagError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"the result cannot be saved: {error.strerror.lower()}"
    return f"no valid object can be made from the source's header ({type(error).__name__})"


class DicomWriter:
    """Write each prediction as a DICOM structured report, a secondary capture and a segmentation.

    Give it to `Model.stream` as `then`. Each prediction then has its files' paths in `dicom`, or
    the reason why there are none in `dicom_error`.

    Args:
        model: The model that makes the predictions.
        folder: Where the files go. It is made if need be, and only you can read them.

    Example:
        >>> model = pneumokit.load_model()
        >>> writer = pneumokit.DicomWriter(model, "results")
        >>> for prediction in model.stream("film.dcm", then=writer):
        ...     report, picture, *outlines = prediction.dicom
    """

    def __init__(self, model: Model, folder: Path | str) -> None:
        self._model, self._folder = model, Path(folder)
        if self._folder.is_file():
            raise UsageError(f"{folder} is a file; DICOM results need a folder.")
        make_private_folder(self._folder)

    def __call__(self, source: Source, scan: Scan | None, prediction: Prediction) -> Prediction:
        if (header := header_of(source)) is None:
            why = "the source has no DICOM header, and so no study"
            return replace(prediction, dicom_error=why)
        try:
            result = Result(self._model, source, header, scan, prediction)
            contents = file_contents(result_objects(result))
            for name, content in contents.items():
                with replacing(self._folder / name) as draft:
                    draft.write_bytes(content)
        except Exception as error:  # One input must cost neither its prediction nor the others.
            return replace(prediction, dicom_error=cause_of(error))
        return replace(prediction, dicom=tuple(str(self._folder / name) for name in contents))


def _document_reference(study: str, sop_class: str, series: str, instance: str) -> Dataset:
    reference, in_series, document = Dataset(), Dataset(), Dataset()
    document.ReferencedSOPClassUID, document.ReferencedSOPInstanceUID = sop_class, instance
    in_series.SeriesInstanceUID, in_series.ReferencedSOPSequence = series, [document]
    reference.StudyInstanceUID, reference.ReferencedSeriesSequence = study, [in_series]
    return reference
