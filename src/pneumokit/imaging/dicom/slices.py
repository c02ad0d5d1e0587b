"""Where each slice of a DICOM CT file lies, from its header.

highdicom's `get_volume_from_series` is not used. It decodes every slice, and refuses uneven
steps, a repeated or missing position, and slices that each have a series UID of their own.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian

from pneumokit.errors import UnreadableError
from pneumokit.imaging.dicom.dataset import checked_shape, encoded_bytes, pixel_spacing, tags_of
from pneumokit.imaging.dicom.greyscale import first_number, holder_of
from pneumokit.imaging.orientation import standard_order
from pneumokit.imaging.scan import Affine
from pneumokit.imaging.sources.files import File, size_of

Member = File | Dataset

_AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_THICKEST_MM = 10.0  # A thicker one is a slab, whatever it is called.
_PROJECTION = re.compile(
    r"(?<![A-Z])(THIN|THICK|SLAB|AX|AXIAL|TRA)?"
    r"(MIPS?|(MIN|MAX|AVG|AVE)[ _-]?IP|AIP|AVG|AVERAGE|RAYSUM|VRT|"
    r"PROJECTION[ _]IMAGE|(VOLUME|SURFACE)[ _]RENDER\w*|(MAXIMUM|MINIMUM|MEAN)[ _]INTENSITY)"
    r"(?![A-Z])|'(MAXIMUM|MINIMUM|MEAN)'"
)
_DESCRIPTIONS = (
    "ImageType",
    "FrameType",
    "VolumeBasedCalculationTechnique",
    "SeriesDescription",
    "DerivationDescription",
)


@dataclass(frozen=True, eq=False)
class Frame:
    """Slice `index` of a file's `count`, and where it lies. `depth` rises towards the feet.

    `uid` and `series_uid` are its own file's. A `projection` is a MIP, MinIP or average.
    """

    source: Member
    index: int
    count: int
    uid: str
    depth: float | None
    number: float | None
    directions: tuple[float, ...]
    shape: tuple[int, int]
    series_uid: str
    acquisition: float
    projection: bool
    position: tuple[float, ...]
    spacing: tuple[float, float] | None

    @property
    def is_axial(self) -> bool:
        """Within 30 degrees, which allows for a tilted gantry. A scout view has no directions."""
        return bool(self.directions) and max(map(abs, self.directions[2::3])) <= 0.501

    @property
    def orientation(self) -> str:
        """An axial slice's PatientOrientation, which is "LP" in standard display."""
        across, down = self.directions[:3], self.directions[3:]
        if abs(across[1]) > abs(across[0]):
            return ("P" if across[1] > 0 else "A") + ("L" if down[0] > 0 else "R")
        return ("L" if across[0] > 0 else "R") + ("P" if down[1] > 0 else "A")

    def affine(self) -> Affine | None:
        """That of its pixels in standard display, where the header has position and spacing."""
        if not (self.position and self.spacing):
            return None
        across, down = np.reshape(self.directions, (2, 3)) * np.c_[list(self.spacing)]
        axes = standard_order(((across, self.shape[0]), (down, self.shape[1])), self.orientation)
        affine = np.diag([0.0, 0, -1, 1])
        affine[:3, 3] = self.position
        for axis, (step, length) in enumerate(axes):
            affine[:3, axis] = step if step[axis] > 0 else -step
            if step[axis] <= 0:
                affine[:3, 3] += step * (length - 1)
        return affine


def frames_of(source: Member, dataset: Dataset) -> Iterator[Frame]:
    """The slices of one file, whose header is `dataset`."""
    width, height, count = checked_shape(dataset)
    _check_length(source, dataset)
    scout = tags_of(dataset).scout
    for index in range(count):
        plane = holder_of(dataset, "PlaneOrientationSequence", index)
        directions = tuple(map(float, plane.get("ImageOrientationPatient") or _AXIAL))
        if len(directions) != len(_AXIAL):
            raise UnreadableError("the slice's orientation is not valid")
        placed = count == 1 or "PerFrameFunctionalGroupsSequence" in dataset
        place = holder_of(dataset, "PlanePositionSequence", index).get("ImagePositionPatient")
        position = tuple(map(float, place)) if place and placed else ()
        measures = holder_of(dataset, "PixelMeasuresSequence", index)
        is_slab = (first_number(measures, "SliceThickness") or 0) > _THICKEST_MM
        yield Frame(
            source=source,
            index=index,
            count=count,
            uid=str(dataset.get("SOPInstanceUID", "")),
            depth=_depth(position, directions) if position else None,
            number=index if count > 1 else first_number(dataset, "InstanceNumber"),
            directions=() if scout else directions,
            shape=(width, height),
            series_uid=str(dataset.get("SeriesInstanceUID", "")),
            acquisition=first_number(dataset, "AcquisitionNumber") or 0,
            projection=_is_named_a_projection(dataset, index) or is_slab,
            position=position,
            spacing=pixel_spacing(measures, "PixelSpacing"),
        )


def _check_length(source: Member, dataset: Dataset) -> None:
    """Only some slices are decoded, so the others' faults must show here."""
    stored: Any = dataset.get_item("PixelData", keep_deferred=True)
    length = encoded_bytes(dataset)
    syntax = getattr(dataset, "file_meta", Dataset()).get("TransferSyntaxUID")
    stated = length and syntax != DeflatedExplicitVRLittleEndian
    if stated and not isinstance(source, Dataset) and stored.value_tell + length > size_of(source):
        raise UnreadableError("the pixel data is cut short")


def _depth(position: tuple[float, ...], directions: tuple[float, ...]) -> float:
    ax, ay, az, bx, by, bz = directions
    normal = (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
    along = sum(at * towards for at, towards in zip(position, normal, strict=True))
    if not abs(along) < 1e6:  # Nor is it, where it is not a number.
        raise UnreadableError("the slice's position is not valid")
    return -along if normal[2] > 0 else along


def _is_named_a_projection(dataset: Dataset, index: int) -> bool:
    frame_type = holder_of(dataset, "CTImageFrameTypeSequence", index)
    holders = [dataset] if frame_type is dataset else [dataset, frame_type]
    texts = [holder.get(keyword, "") for holder in holders for keyword in _DESCRIPTIONS]
    texts += [code.get("CodeMeaning") for code in dataset.get("DerivationCodeSequence") or []]
    return bool(_PROJECTION.search("|".join(map(str, texts)).upper()))
