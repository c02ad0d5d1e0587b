"""DICOM images."""

import hashlib
import zlib
from copy import copy
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut

from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging import codecs
from pneumokit.imaging.arrays import to_grey
from pneumokit.imaging.greyscale import displayed, first_number
from pneumokit.imaging.limits import check_bytes, check_shape
from pneumokit.imaging.scan import Grey, Scan, Tags

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PLACEHOLDER_IDS = (b"", b"anon", b"anonymous", b"anonymized", b"anonymised", b"unknown", b"0")


def open_dicom(file: IO[bytes]) -> Dataset:
    """Parse a file, with or without its preamble. Pixel data is read when first used."""
    _check_inflated_size(file)
    file.seek(0)
    return pydicom.dcmread(file, force=True, defer_size="1 MB")


def read_dicom(dataset: Dataset, detail: int | None) -> Scan:
    """Decode a data set's first frame. The data set is left as it was."""
    dataset = _with_syntax(dataset)
    if not any(element in dataset for element in _PIXEL_ELEMENTS):
        raise _why_no_pixels(dataset)
    width, height = (int(first_number(dataset, side) or 0) for side in ("Columns", "Rows"))
    frames = int(first_number(dataset, "NumberOfFrames") or 1)
    check_shape(width, height, frames)
    pixels = _grey(_stored_values(dataset, frames, detail), dataset, detail)
    return Scan(pixels, width, height, "DICOM", frames, _tags(dataset), _patient_key(dataset))


def _check_inflated_size(file: IO[bytes]) -> None:
    """pydicom inflates a deflated file whole, however large that makes it."""
    read_preamble(file, force=True)  # type: ignore[arg-type]
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)  # type: ignore[arg-type]
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (chunk := file.read(2**14)):
            size += len(inflater.decompress(chunk))
            check_bytes(size)


def _with_syntax(dataset: Dataset) -> Dataset:
    """A data set without file meta information is uncompressed, in the encoding it was read in."""
    if getattr(dataset, "file_meta", Dataset()).get("TransferSyntaxUID"):
        return dataset
    dataset = copy(dataset)
    dataset.file_meta = FileMetaDataset()
    big_endian = dataset.original_encoding[1] is False
    syntax = uid.ExplicitVRBigEndian if big_endian else uid.ExplicitVRLittleEndian
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _why_no_pixels(dataset: Dataset) -> UnreadableError:
    kind = uid.UID(
        dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID", "")
    )
    if "Rows" in dataset or "Image" in kind.name or not kind:
        return UnreadableError("the DICOM file has no pixel data; it may be cut short")
    return NotAnImageError(f"a DICOM object without an image ({kind.keyword or 'private class'})")


def _stored_values(dataset: Dataset, frames: int, detail: int | None) -> NDArray[Any]:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise UnreadableError(
            f"no codec reads the transfer syntax {syntax.name}; export the image uncompressed"
        ) from error
    plugin = ""
    if codecs.is_available(syntax):
        plugin = codecs.PLUGIN
        frame = codecs.checked_frame(dataset, frames)
        if (coarse := codecs.coarse_jpeg_2000(frame, dataset, detail)) is not None:
            return coarse
    elif decoder.is_native and "PixelData" in dataset:
        bits = dataset.Rows * dataset.Columns * dataset.BitsAllocated * frames
        if 8 * len(dataset.PixelData or b"") < bits:
            raise UnreadableError("the pixel data is cut short")
    return decoder.as_array(dataset, index=0, decoding_plugin=plugin)[0]


def _grey(stored: NDArray[Any], dataset: Dataset, detail: int | None) -> Grey:
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return to_grey(apply_color_lut(stored, dataset), detail)
    if stored.ndim == 3:
        return to_grey(stored, detail)
    return displayed(stored, dataset, detail).astype(np.float32, copy=False)


def _tags(dataset: Dataset) -> Tags:
    def text(keyword: str, coded: str = "") -> str:
        value = dataset.get(keyword)
        if not value and coded and dataset.get(coded):
            value = dataset[coded][0].get("CodeMeaning")
        return str(value or "").strip().upper()

    return Tags(
        modality=text("Modality"),
        body_part=text("BodyPartExamined", "AnatomicRegionSequence"),
        view=text("ViewPosition", "ViewCodeSequence"),
    )


def _patient_key(dataset: Dataset) -> str:
    # Unparsed, because pydicom's warnings about a faulty value would print it.
    value = getattr(dataset.get_item("PatientID"), "value", None) or b""
    identifier = (value if isinstance(value, bytes) else str(value).encode()).strip(b" \0")
    return "" if identifier.lower() in _PLACEHOLDER_IDS else hashlib.sha256(identifier).hexdigest()
