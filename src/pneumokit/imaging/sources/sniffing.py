"""What an input is and which reader takes it, found without the slow import of pydicom."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeGuard

from pneumokit.imaging.sources.files import opening_of

if TYPE_CHECKING:
    from pydicom import Dataset

    from pneumokit.imaging.dicom.series import Series

_CT_CLASS = b"1.2.840.10008.5.1.4.1.1.2"
_CT_MODALITY = (b"\x08\0\x60\0CS\x02\0CT", b"\x08\0\x60\0\x02\0\0\0CT")
_PICTURE = re.compile(
    rb"\xff[\xd8\x4f]|\x89PNG|BM|GIF8|P[0-7fy]|II|MM|RIFF.{4}WEBP|.{4}(jP  |ftyp(avi|m[is]f1))",
    re.DOTALL,
)


def is_dicom_dataset(source: object) -> "TypeGuard[Dataset]":
    """Whether this is a pydicom data set."""
    return hasattr(source, "group_dataset")


def is_series(source: object) -> "TypeGuard[Series]":
    """Whether this is a group of CT slices."""
    return hasattr(source, "stack") and hasattr(source, "frames")


def is_dicom(opening: bytes) -> bool:
    """Without a preamble, a DICOM file opens with an element of group 2 or 8."""
    headless = opening[:2] in (b"\x02\0", b"\x08\0", b"\0\x08") and b"\0" in opening[2:4]
    return opening[128:132] == b"DICM" or headless


def is_nifti(opening: bytes) -> bool:
    """Whether a file opens as NIfTI 1 or 2 does, plain or gzipped."""
    if opening.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            opening = zlib.decompressobj(31).decompress(opening, 348)
    return opening[4:8] == b"n+2\0" or opening[344:348] == b"n+1\0"


def is_zip(opening: bytes) -> bool:
    """Whether a file opens as a ZIP archive does. A DICOM preamble may hold anything."""
    return opening.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not is_dicom(opening)


def opens_like_ct(opening: bytes) -> bool:
    """A quick look that spares most other files the parsing of their headers."""
    return is_dicom(opening) and any(sign in opening for sign in (_CT_CLASS, *_CT_MODALITY))


def may_be_ct(source: object) -> bool:
    """Whether this is a data set, or a file that opens like CT."""
    return is_dicom_dataset(source) or opens_like_ct(opening_of(source))


# The first row whose `sniff(first bytes)` is true takes a file. Its `reader(stream, detail)` is
# imported only then, and returns a scan, or None where the file proves not to be in its format.
FORMATS: tuple[tuple[Callable[[bytes], object], str], ...] = (
    (is_dicom, "pneumokit.imaging.dicom.series:read_dicom_file"),
    (is_nifti, "pneumokit.imaging.ct.nifti:read_nifti"),
    (re.compile(b"NRRD000").match, "pneumokit.imaging.ct.nrrd:read_nrrd"),
    (_PICTURE.match, "pneumokit.imaging.pictures.decoding:read_picture"),
)
