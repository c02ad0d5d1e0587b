"""A DICOM frame's pixel data to its stored values.

imagecodecs decodes the JPEG family, in place of GDCM, which aborts the whole process on some
damaged files, holds the interpreter lock, and cannot decode 12-bit lossy JPEG. It is not a pydicom
plugin, because pydicom turns whatever a plugin raises into one error that hides the cause.
"""

import math
from copy import copy
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import _get_jpg_parameters, get_j2k_parameters

from pneumokit.errors import UnreadableError
from pneumokit.imaging.pictures import jpeg
from pneumokit.imaging.pictures.arrays import shrink_factor

_JPEG = uid.JPEGTransferSyntaxes
# Without the multi-component syntaxes of Part 2.
_JPEG_2000 = set(uid.JPEG2000TransferSyntaxes) - {uid.JPEG2000MC, uid.JPEG2000MCLossless}
_JPEG_FAMILY = (*_JPEG, *uid.JPEGLSTransferSyntaxes, *_JPEG_2000)


def with_syntax(dataset: Dataset) -> Dataset:
    """A data set without file meta information is uncompressed, in the encoding it was read in."""
    if getattr(dataset, "file_meta", Dataset()).get("TransferSyntaxUID"):
        return dataset
    dataset = copy(dataset)
    dataset.file_meta = FileMetaDataset()
    big_endian = dataset.original_encoding[1] is False
    syntax = uid.ExplicitVRBigEndian if big_endian else uid.ExplicitVRLittleEndian
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def decoding_bytes(dataset: Dataset) -> int:
    """The most memory that decoding one frame takes, with a corrected copy of it."""
    sample = 2 * -(-dataset.BitsAllocated // 8)
    if dataset.file_meta.TransferSyntaxUID in _JPEG_2000:
        sample += 4  # OpenJPEG works on 32-bit numbers.
    elif dataset.file_meta.TransferSyntaxUID in _JPEG:
        sample += 1  # Two decodings may be compared.
    return int(dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * sample)


def stored_values(dataset: Dataset, index: int, frames: int, detail: int | None) -> NDArray[Any]:
    """Frame `index` of `frames`, as grey, RGB, or YBR's luminance. `detail` may make it coarser."""
    dataset = with_syntax(dataset)
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in _JPEG_FAMILY:
        frame = get_frame(dataset.PixelData, index, number_of_frames=frames)
        return _decode_codestream(frame, dataset, detail)
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise UnreadableError(
            f"no codec reads the transfer syntax {syntax.name}; export the image uncompressed"
        ) from error
    if decoder.is_native and "PixelData" in dataset:
        bits = dataset.Rows * dataset.Columns * dataset.BitsAllocated * frames
        if 8 * len(dataset.PixelData or b"") < bits:
            raise UnreadableError("the pixel data is cut short")
    # Raw, because YBR's first channel is already the grey, and converting it takes gigabytes.
    cells, _ = decoder.as_array(dataset, index=index, raw=True, correct_unused_bits=False)  # type: ignore[arg-type]
    if cells.ndim == 3 and dataset.PhotometricInterpretation.startswith("YBR"):
        cells = cells[..., 0]
    return _stored_bits(cells, dataset, compressed=False)


def _decode_codestream(frame: bytes, dataset: Dataset, detail: int | None) -> NDArray[Any]:
    syntax = dataset.file_meta.TransferSyntaxUID
    stream = _checked_header(frame, dataset)
    has_luminance = dataset.PhotometricInterpretation.startswith("YBR_FULL")
    cells: NDArray[Any]
    if syntax in _JPEG_2000:
        if (coarse := _coarse_jpeg_2000(frame, stream, dataset, detail)) is not None:
            return coarse
        cells = imagecodecs.jpeg2k_decode(frame)
    elif syntax in _JPEG:
        cells = _decode_jpeg(frame, dataset, stream["precision"])
        # Where the stream names its colour space, it is right more often than the header.
        jfif = any(marker.startswith(b"JFIF") for marker in stream.get("app", {}).values())
        rgb = bytes(stream["component_ids"]).upper() == b"RGB"
        has_luminance = not rgb and (jfif or has_luminance)
    else:
        cells = imagecodecs.jpegls_decode(frame)
    if cells.shape[:2] != (dataset.Rows, dataset.Columns):
        cells = np.moveaxis(cells, 0, 2)
    if cells.ndim == 3 and has_luminance:
        cells = cells[..., 0]
    kind = "i" if dataset.get("PixelRepresentation") else "u"
    if cells.dtype.kind != kind:
        # Only JPEG 2000 records a sign, and some writers get even that wrong.
        precision = stream.get("precision", dataset.BitsStored)
        cells = _bit_field(cells.view(f"{kind}{cells.itemsize}"), precision, precision)
    return _stored_bits(cells, dataset, compressed=True)


def _decode_jpeg(frame: bytes, dataset: Dataset, precision: int) -> NDArray[Any]:
    grey = dataset.SamplesPerPixel == 1
    if grey and dataset.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit:
        strict = jpeg.strict_grey(frame, dataset.Columns, dataset.Rows) if precision == 8 else None
        if strict is not None:
            return strict

    def decode(stream: bytes) -> NDArray[Any]:
        # Naming one space twice stops the codec from converting.
        space = None if grey else "RGB"
        return imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)

    cells = decode(frame)
    # A single scan that runs out ends in mid grey, so most films need no second decoding.
    if not grey or frame.count(b"\xff\xda") > 1 or cells[-1, -1] == 2 ** (precision - 1):
        jpeg.check_whole(frame, cells, decode)
    return cells


def _checked_header(frame: bytes, dataset: Dataset) -> dict[str, Any]:
    """What a codestream says of itself, once it is known to be whole and of the data set's size."""
    if jpeg.END not in frame[-64:] and not frame.rstrip(b"\0").endswith(jpeg.END):
        raise UnreadableError(jpeg.CUT_SHORT)
    if dataset.file_meta.TransferSyntaxUID in _JPEG_2000:
        jpeg.check_tiles(frame)
        stream = get_j2k_parameters(frame)
        size = Image.open(BytesIO(frame), formats=["JPEG2000"]).size
    else:
        # Private to pydicom, but Pillow reads no header of 12-bit or 16-bit JPEG, or of JPEG-LS.
        stream = _get_jpg_parameters(frame)
        size = stream["width"], stream["height"]
    if size != (dataset.Columns, dataset.Rows):
        raise UnreadableError("the compressed pixel data is not of the size that the header gives")
    return stream


def _coarse_jpeg_2000(
    frame: bytes, stream: dict[str, Any], dataset: Dataset, detail: int | None
) -> NDArray[Any] | None:
    """Decode only the wavelet levels that `detail` needs, or None where all must be decoded."""
    levels = int(math.log2(shrink_factor(dataset.Columns, dataset.Rows, detail)))
    plain = dataset.SamplesPerPixel == 1 and not dataset.PixelRepresentation
    # Padding values and overlay bits must be seen before they blend with their neighbours.
    if (
        not (levels and plain)
        or "PixelPaddingValue" in dataset
        or stream.get("is_signed", True)
        or stream["precision"] > min(dataset.BitsStored, 16)
    ):
        return None
    image: Any = Image.open(BytesIO(frame), formats=["JPEG2000"])
    image.reduce = levels
    # Pillow rounds the reduced size where the codec rounds it up, and then fails on the mismatch.
    # Its private size is worth setting: a 2801-pixel film takes 0.02 s, against 0.8 s in full.
    image._size = tuple(-(-side >> levels) << levels for side in image.size)
    try:
        pixels = np.asarray(image)
    except OSError:  # The stream has fewer levels.
        return None
    coarse = (pixels >> (8 * pixels.itemsize - stream["precision"])).astype(np.float32)
    # A wavelet's samples sit on each block's first pixel. Move them to the blocks' centres.
    onward = (1 - 2**-levels) / 2
    coarse[:-1] += onward * (coarse[1:] - coarse[:-1])
    coarse[:, :-1] += onward * (coarse[:, 1:] - coarse[:, :-1])
    return np.asarray(coarse)


def _stored_bits(cells: NDArray[Any], dataset: Dataset, *, compressed: bool) -> NDArray[Any]:
    """The BitsStored bits that end at HighBit. The others are an overlay or filling.

    Cells that already fit are left alone, because some writers always give HighBit as 15.
    """
    count, size = dataset.get("BitsStored") or 0, 8 * cells.itemsize
    if cells.dtype.kind == "f" or not 0 < count < size:
        return cells
    least = -(2 ** (count - 1)) if cells.dtype.kind == "i" else 0
    if least <= cells.min() and cells.max() < least + 2**count:
        return cells
    high_bit = dataset.get("HighBit") or 0
    values = _bit_field(cells, count, high_bit + 1 if count <= high_bit < size else count)
    # A codestream may truly be deeper than its header says, and would then wrap round.
    return cells if compressed and _roughness(values) > _roughness(cells) else values


def _bit_field(cells: NDArray[Any], count: int, end: int) -> NDArray[Any]:
    """The `count` bits below bit `end`, with the sign extended where the cells are signed."""
    size = 8 * cells.itemsize
    values: NDArray[Any] = cells << (size - end)
    values >>= size - count
    return values


def _roughness(values: NDArray[Any]) -> float:
    rows = values[:: 1 + len(values) // 128]
    return float(np.abs(np.diff(rows.astype(np.float64), axis=1)).sum())
