"""The JPEG family inside DICOM: decoded by imagecodecs.

It is used in place of GDCM, which aborts the whole process on some damaged files, holds the
interpreter lock, and cannot decode 12-bit lossy JPEG. It is not a pydicom plugin, because pydicom
turns whatever a plugin raises into one error that hides the cause.
"""

import math
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.utils import _get_jpg_parameters, get_j2k_parameters

from pneumokit.errors import UnreadableError
from pneumokit.imaging import jpeg
from pneumokit.imaging.arrays import shrink_factor
from pneumokit.imaging.bits import bit_field

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
SYNTAXES = (*_JPEG, *_JPEG_LS, *_JPEG_2000)


def decoding_bytes(dataset: Dataset) -> int:
    """The most memory that decoding one frame takes, with a corrected copy of it."""
    sample = 2 * -(-dataset.BitsAllocated // 8)
    if dataset.file_meta.TransferSyntaxUID in _JPEG_2000:
        sample += 4  # OpenJPEG works on 32-bit numbers.
    elif dataset.file_meta.TransferSyntaxUID in _JPEG:
        sample += 1  # Two decodings may be compared.
    return int(dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * sample)


def decode_frame(frame: bytes, dataset: Dataset) -> NDArray[Any]:
    """One frame's cells, as (rows, columns) or RGB. Of YBR colour, only the luminance."""
    syntax = dataset.file_meta.TransferSyntaxUID
    has_luminance = dataset.PhotometricInterpretation.startswith("YBR_FULL")
    stream = get_j2k_parameters(frame) if syntax in _JPEG_2000 else _get_jpg_parameters(frame)
    cells: NDArray[Any]
    if syntax in _JPEG_2000:
        cells = imagecodecs.jpeg2k_decode(frame)
    elif syntax in _JPEG_LS:
        cells = imagecodecs.jpegls_decode(frame)
    else:
        cells = _decode_jpeg(frame, dataset, stream["precision"])
        # Where the stream names its colour space, it is right more often than the header.
        jfif = any(marker.startswith(b"JFIF") for marker in stream.get("app", {}).values())
        rgb = bytes(stream["component_ids"]).upper() == b"RGB"
        has_luminance = not rgb and (jfif or has_luminance)
    if cells.shape[:2] != (dataset.Rows, dataset.Columns):
        cells = np.moveaxis(cells, 0, 2)
    if cells.ndim == 3 and has_luminance:
        cells = cells[..., 0]
    kind = "i" if dataset.get("PixelRepresentation") else "u"
    if cells.dtype.kind == kind:
        return cells
    # Only JPEG 2000 records a sign, and some writers get even that wrong.
    precision = stream.get("precision", dataset.BitsStored)
    return bit_field(cells.view(f"{kind}{cells.itemsize}"), precision, precision)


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


def checked_frame(dataset: Dataset, frames: int, index: int) -> bytes:
    """A frame's stream, once it is known to be whole and of the size the header gives."""
    frame = get_frame(dataset.PixelData, index, number_of_frames=frames)
    if jpeg.END not in frame[-64:] and not frame.rstrip(b"\0").endswith(jpeg.END):
        raise UnreadableError(jpeg.CUT_SHORT)
    if dataset.file_meta.TransferSyntaxUID in _JPEG_2000:
        jpeg.check_tiles(frame)
        size = Image.open(BytesIO(frame), formats=["JPEG2000"]).size
    else:
        stream = _get_jpg_parameters(frame)
        size = stream["width"], stream["height"]
    if size != (dataset.Columns, dataset.Rows):
        raise UnreadableError("the compressed pixel data is not of the size that the header gives")
    return frame


def coarse_jpeg_2000(frame: bytes, dataset: Dataset, detail: int | None) -> NDArray[Any] | None:
    """Decode only the wavelet levels that `detail` needs, or None where all must be decoded."""
    levels = int(math.log2(shrink_factor(dataset.Columns, dataset.Rows, detail)))
    if dataset.file_meta.TransferSyntaxUID not in _JPEG_2000 or not levels:
        return None
    stream: dict[str, Any] = get_j2k_parameters(frame)
    plain = dataset.SamplesPerPixel == 1 and not dataset.PixelRepresentation
    # Padding values and overlay bits must be seen before they blend with their neighbours.
    if (
        not plain
        or "PixelPaddingValue" in dataset
        or stream.get("is_signed", True)
        or stream["precision"] > min(dataset.BitsStored, 16)
    ):
        return None
    image: Any = Image.open(BytesIO(frame), formats=["JPEG2000"])
    image.reduce = levels
    # Pillow rounds the reduced size where the codec rounds it up, and then fails on the mismatch.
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
