"""DICOM files: parsing, what a header says, and a film's pixels in standard display."""

import hashlib
import zlib
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue
from pydicom.pixels.processing import apply_color_lut

from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging.ages import header_age
from pneumokit.imaging.dicom.codecs import decoding_bytes, stored_values, with_syntax
from pneumokit.imaging.dicom.greyscale import behind_shutter, displayed, first_number
from pneumokit.imaging.limits import check_bytes, check_shape, reserve
from pneumokit.imaging.orientation import frontal_orientation, standard_order, to_standard
from pneumokit.imaging.pictures.arrays import grey_in_bands, to_grey, working_bytes
from pneumokit.imaging.scan import MAKER, Affine, Grey, ScalarImage, Tags
from pneumokit.imaging.sources.files import File, opened

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PLACEHOLDER_IDS = (b"", b"anon", b"anonymous", b"anonymized", b"anonymised", b"unknown", b"0")


def open_dicom(file: IO[bytes], defer: int | None = 2**20, *, pixels: bool = True) -> Dataset:
    """Parse a file, with or without its preamble. Values past `defer` bytes are read when used."""
    check_bytes(file.seek(0, 2))
    _check_inflated_size(file)
    file.seek(0)
    return pydicom.dcmread(file, force=True, defer_size=defer, stop_before_pixels=not pixels)


def dataset_of(source: File | Dataset, defer: int | None = None, *, pixels: bool = True) -> Dataset:
    """`open_dicom`, for a file wherever it is. A data set is given as itself."""
    if isinstance(source, Dataset):
        return source
    with opened(source) as file:
        return open_dicom(file, defer, pixels=pixels)


def read_dicom(dataset: Dataset, detail: int | None) -> ScalarImage:
    """Decode a data set's first frame. The data set is left as it was."""
    if dataset.get("Manufacturer") == MAKER:
        raise NotAnImageError("one of our own results")
    width, height, frames = checked_shape(dataset)
    tags = tags_of(dataset)
    decoded = decoding_bytes(with_syntax(dataset))
    with reserve(encoded_bytes(dataset) + decoded + working_bytes(width, height, detail)):
        pixels = _grey(stored_values(dataset, 0, frames, detail), dataset, detail)
    width, height = standard_order((width, height), tags.orientation)
    pixels = to_standard(pixels, tags.orientation)
    affine = _film_affine(dataset, tags)
    return ScalarImage(pixels, width, height, "DICOM", frames, tags, affine=affine)


def _film_affine(dataset: Dataset, tags: Tags) -> Affine | None:
    """A film has no position, and its size is that at the detector unless it was calibrated."""
    spacing = pixel_spacing(dataset, "PixelSpacing") or pixel_spacing(dataset, "ImagerPixelSpacing")
    if spacing is None:
        return None
    across, down = standard_order(spacing, tags.orientation)
    return np.array([[across, 0, 0, 0], [0, 0, 1, 0], [0, -down, 0, 0], [0, 0, 0, 1]], np.float64)


def pixel_spacing(dataset: Dataset, keyword: str) -> tuple[float, float] | None:
    """Millimetres from column to column and from row to row, where the element is sound."""
    with suppress(TypeError, ValueError):
        down, across = map(float, dataset.get(keyword))
        return (across, down) if 0 < across < 100 and 0 < down < 100 else None
    return None


def encoded_bytes(dataset: Dataset) -> int:
    """The length of pixel data that is yet to be read, where the header states it."""
    element = dataset.get_item("PixelData", keep_deferred=True)
    return int(getattr(element, "length", 0)) % 0xFFFFFFFF


def checked_shape(dataset: Dataset) -> tuple[int, int, int]:
    """Columns, rows and frames, of a data set that has pixels and is within the limits."""
    if not any(element in dataset for element in _PIXEL_ELEMENTS):
        raise _why_no_pixels(with_syntax(dataset))
    width, height = (int(first_number(dataset, side) or 0) for side in ("Columns", "Rows"))
    frames = int(first_number(dataset, "NumberOfFrames") or 1)
    check_shape(width, height, frames)
    return width, height, frames


def _check_inflated_size(file: IO[bytes]) -> None:
    """pydicom inflates a deflated file whole, however large that makes it."""
    file.seek(0)
    read_preamble(file, force=True)  # type: ignore[arg-type]
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)  # type: ignore[arg-type]
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (chunk := file.read(2**14)):
            size += len(inflater.decompress(chunk))
            check_bytes(size)


def _why_no_pixels(dataset: Dataset) -> UnreadableError:
    stated = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID", "")
    kind = uid.UID(stated)
    if "Rows" in dataset or "Image" in kind.name or not kind:
        return UnreadableError("the DICOM file has no pixel data; it may be cut short")
    return NotAnImageError(f"a DICOM object without an image ({kind.keyword or 'private class'})")


def _grey(stored: NDArray[Any], dataset: Dataset, detail: int | None) -> Grey:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        height, width = stored.shape
        values = grey_in_bands(
            lambda top, bottom: apply_color_lut(stored[top:bottom], dataset), width, height, detail
        )
    elif dataset.SamplesPerPixel > 1:
        values = to_grey(stored, detail)
    else:
        values = displayed(stored, dataset, detail)
    return behind_shutter(values, dataset)


def text_of(header: Dataset, keyword: str) -> str:
    """An element as text, which is empty where it is missing or cannot be parsed."""
    try:
        value: Any = header.get(keyword)
    except Exception:
        return ""
    return "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value or "")


def tags_of(dataset: Dataset) -> Tags:
    """What the header says the image shows."""

    def text(keyword: str, coded: str = "") -> str:
        value = dataset.get(keyword)
        if not value and coded and dataset.get(coded):
            value = dataset[coded][0].get("CodeMeaning")
        return str(value or "").strip().upper()

    dates = (_unparsed(dataset, k) for k in ("PatientAge", "PatientBirthDate", "StudyDate"))
    return Tags(
        modality=text("Modality"),
        body_part=text("BodyPartExamined", "AnatomicRegionSequence"),
        view=text("ViewPosition", "ViewCodeSequence"),
        scout="LOCALIZER" in text("ImageType"),
        for_processing=text("PresentationIntentType").replace("_", " ") == "FOR PROCESSING"
        or "For Processing" in uid.UID(text("SOPClassUID")).name,
        orientation=frontal_orientation(dataset.get("PatientOrientation") or ()),
        age=header_age(*(value.decode("latin-1") for value in dates)),
        patient_key=patient_key(dataset),
    )


def patient_key(dataset: Dataset) -> str:
    """A digest of the patient id, or an empty string for a missing or placeholder one."""
    identifier = _unparsed(dataset, "PatientID")
    return "" if identifier.lower() in _PLACEHOLDER_IDS else hashlib.sha256(identifier).hexdigest()


def _unparsed(dataset: Dataset, keyword: str) -> bytes:
    """An element's bytes, because pydicom's warnings about a faulty value would print it."""
    value = getattr(dataset.get_item(keyword), "value", None) or b""
    return (value if isinstance(value, bytes) else str(value).encode()).strip(b" \0")
