"""What the reader gives for every kind of file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8] | NDArray[np.float32]
"""Pixels of shape (rows, columns), higher for whiter, on any scale."""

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
    """

    modality: str = ""
    body_part: str = ""
    view: str = ""
    scout: bool = False
    for_processing: bool = False
    orientation: str = ""


@dataclass(frozen=True, eq=False)
class Scan:
    """One upright grey image.

    `width` and `height` are the source's; `pixels` covers the same area and may be coarser.
    Of several `frames`, it is the first. A CT series is its middle slice, and `slices` holds those
    that are worth scoring, by their numbers from 1 at the head.
    `patient_key` is a digest of the DICOM patient id. It groups films and is never written out.
    """

    pixels: Grey
    width: int
    height: int
    format: str
    frames: int = 1
    tags: Tags = Tags()
    patient_key: str = field(default="", repr=False)
    slices: "Mapping[int, Scan]" = field(default_factory=dict, repr=False)

    @property
    def modality(self) -> str:
        """`XRAY`, `CT`, or an empty string where the file does not say."""
        return modality_named(self.tags.modality)
