"""What the reader gives for every kind of file: an image or a volume."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8] | NDArray[np.float32]
"""Pixels of shape (rows, columns), higher for whiter, on any scale."""

Affine = NDArray[np.float64]
"""(4, 4), from pixel centres to millimetres towards the patient's left, back and head (LPS)."""

LUNG_WINDOW = (-1350.0, 150.0)
MAKER = "pneumokit"
"""The manufacturer that our own DICOM results name, by which they are never scored again."""
XRAY, CT = "X-ray", "CT"
_MODALITIES = {
    **dict.fromkeys(("xray", "xrays", "cxr", "xr", "cr", "dx", "dr", "rg", "radiograph"), XRAY),
    **dict.fromkeys(("ct", "ctscan", "hrct", "ctpa", "computedtomography"), CT),
}


def modality_named(name: str) -> str:
    """`XRAY` or `CT` for a DICOM code or any usual name of one, and otherwise an empty string."""
    return _MODALITIES.get(re.sub(r"chest|[\W_]", "", name.lower()), "")


@dataclass(frozen=True)
class Tags:
    """What a DICOM header says the image shows, in upper case; empty where it is silent.

    `for_processing` marks a detector's raw data. `orientation` is a frontal film's
    PatientOrientation as stored, such as "RF"; a scan's pixels have been turned from it to "LF".
    `patient_key` is a digest of the patient id. It groups films and is never written out.
    """

    modality: str = ""
    body_part: str = ""
    view: str = ""
    scout: bool = False
    for_processing: bool = False
    orientation: str = ""
    age: float | None = field(default=None, repr=False)
    patient_key: str = field(default="", repr=False)


@dataclass(frozen=True, eq=False)
class ScalarImage:
    """A film or an axial CT slice, in standard display and at its full bit depth.

    Attributes:
        pixels: (rows, columns), in `units`. They cover the source, and may be coarser than it.
        width, height: The source's size in pixels, in which every result is given.
        format: The file format.
        frames: How many the file has, of which this is the first.
        units: Hounsfield's, or greys on any scale that are higher for whiter.
        affine: From the source's (x, y, 0, 1) to the patient's millimetres, where that is known.
    """

    pixels: NDArray[Any]
    width: int
    height: int
    format: str
    frames: int = 1
    tags: Tags = Tags()
    units: Literal["HU", "grey"] = "grey"
    affine: Affine | None = None

    @property
    def modality(self) -> str:
        """`XRAY`, `CT`, or an empty string where the file does not say."""
        return modality_named(self.tags.modality)

    @property
    def images(self) -> "list[ScalarImage]":
        """Itself, as a volume gives its slices."""
        return [self]

    def greys(self, window: tuple[float, float] = LUNG_WINDOW) -> Grey:
        """The pixels as they are displayed, which for Hounsfield units is through `window`."""
        return stretch(self.pixels, *window) if self.units == "HU" else self.pixels


@dataclass(frozen=True, eq=False)
class Volume:
    """A CT series of `frames` axial slices, in Hounsfield units.

    `slices` holds the decoded ones, by their numbers from 1 at the head. `affine` maps
    (x, y, number - 1, 1) to the patient's millimetres, at the series' mean step.
    """

    slices: Mapping[int, ScalarImage]
    frames: int
    tags: Tags
    affine: Affine | None = None
    modality = CT

    @property
    def images(self) -> list[ScalarImage]:
        """The decoded slices, from head to feet."""
        return list(self.slices.values())


Scan = ScalarImage | Volume


def stretch(pixels: NDArray[Any], low: float, high: float) -> NDArray[np.uint8]:
    """Map `low` to 0 and `high` to 255, clipping the rest."""
    scaled = (pixels.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return np.asarray(np.rint(scaled.clip(0, 255)), np.uint8)
