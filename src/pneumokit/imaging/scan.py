"""What the reader gives for every kind of file."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8] | NDArray[np.float32]
"""Pixels of shape (rows, columns), higher for whiter, on any scale."""


@dataclass(frozen=True)
class Tags:
    """What a DICOM header says the image shows, in upper case; empty where it is silent."""

    modality: str = ""
    body_part: str = ""
    view: str = ""


@dataclass(frozen=True, eq=False)
class Scan:
    """One upright grey image.

    `width` and `height` are the source's; `pixels` covers the same area and may be coarser.
    Of several `frames`, it is the first.
    `patient_key` is a digest of the DICOM patient id. It groups films and is never written out.
    """

    pixels: Grey
    width: int
    height: int
    format: str
    frames: int = 1
    tags: Tags = Tags()
    patient_key: str = field(default="", repr=False)
