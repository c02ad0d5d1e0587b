"""The secondary capture, which carries the heat map to viewers that show nothing else."""

from typing import Any

import numpy as np
from highdicom import sc
from pydicom import Dataset

from pneumokit.clinic.dicom.result import VERSION, Result
from pneumokit.imaging.scan import MAKER
from pneumokit.imaging.sources.sniffing import is_series
from pneumokit.inference.overlay import draw_result
from pneumokit.inference.prediction import notice


def secondary_capture(result: Result, summary: str, attributes: dict[str, Any]) -> Dataset | None:
    """The image with its heat map, or None where it was not assessed."""
    model = result.model
    if result.scan is None or result.prediction.status != "assessed":
        return None
    footer = f"{MAKER} {VERSION}, model {model.name}, SHA-256 {model.file.sha256[:16]}"
    capture = sc.SCImage.from_ref_dataset(
        result.first_image,
        np.asarray(draw_result(result.scan, result.prediction, footer=footer)),
        "RGB",
        8,
        "PATIENT",
        # The reader has put every scan into standard display.
        patient_orientation=("L", "P" if is_series(result.source) else "F"),
        **attributes,
    )
    capture.BodyPartExamined, capture.BurnedInAnnotation = "CHEST", "YES"
    capture.ImageComments = f"{summary} {notice(model.classes)}"
    capture.DerivationDescription = f"Model {model.name}, SHA-256 {model.file.sha256}"
    capture.SourceImageSequence = [shown := Dataset()]
    shown.ReferencedSOPClassUID = result.key_images[0].SOPClassUID
    shown.ReferencedSOPInstanceUID = result.key_images[0].SOPInstanceUID
    return capture
