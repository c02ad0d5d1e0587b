"""The Segmentation object: each lung and the opacity, on the source image's own pixel grid."""

from copy import deepcopy
from typing import Any

import numpy as np
from highdicom import AlgorithmIdentificationSequence, seg
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.sr.coding import Code

from pneumokit.clinic.dicom.result import VERSION, Result
from pneumokit.imaging.dicom.dataset import text_of
from pneumokit.imaging.orientation import to_stored
from pneumokit.imaging.scan import MAKER
from pneumokit.inference.contours import LUNG_COLOUR, OPACITY_COLOUR
from pneumokit.inference.outline import OPAQUE
from pneumokit.inference.prediction import notice

OPACITY = Code("112001", "DCM", "Opacity")
_ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
_ABNORMALITY = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
# Each segment's category, type and colour, and its values in a label map.
_SEGMENTS = (
    (_ANATOMY, Code("3341006", "SCT", "Right lung"), LUNG_COLOUR, (1, OPAQUE)),
    (_ANATOMY, Code("44029006", "SCT", "Left lung"), LUNG_COLOUR, (2, OPAQUE + 1)),
    (_ABNORMALITY, OPACITY, OPACITY_COLOUR, (OPAQUE, OPAQUE + 1)),
)


def segmentation(result: Result, summary: str, attributes: dict[str, Any]) -> Dataset | None:
    """A binary segment for each thing that was outlined. None without an outline to trust."""
    scan, outline = result.scan, result.prediction.outline
    if not (scan and outline and outline.frontal) or outline.fault or result.prediction.overridden:
        return None
    labels = to_stored(outline.label_map(), scan.tags.orientation)
    algorithm = AlgorithmIdentificationSequence(MAKER, _ARTIFICIAL_INTELLIGENCE, VERSION)
    planes, descriptions = [], []
    for category, kind, colour, (first, second) in _SEGMENTS:
        if (plane := (labels == first) | (labels == second)).any():
            planes.append(plane)
            description = seg.SegmentDescription(
                len(planes),
                kind.meaning,
                category,
                kind,
                "AUTOMATIC",
                algorithm,
                display_color=CIELabColor.from_rgb(*colour),
            )
            descriptions.append(description)
    if not planes:
        return None
    source = deepcopy(result.first_image)
    source.Rows, source.Columns = labels.shape
    source.LossyImageCompression = (
        "01" if text_of(result.header, "LossyImageCompression") == "01" else "00"
    )
    built = seg.Segmentation(
        [source],
        np.moveaxis(np.array(planes), 0, -1)[None],
        "BINARY",
        descriptions,
        device_serial_number=result.model.file.sha256[:16],
        content_label="LUNGS",
        **attributes,
    )
    built.PatientOrientation = list(scan.tags.orientation)
    built.ImageComments = f"{summary} {notice(result.model.classes)}"
    return built
