"""The JPEG family inside DICOM: a pydicom decoding plugin on imagecodecs.

It is used in place of GDCM, which aborts the whole process on some damaged files, holds the
interpreter lock, and cannot decode 12-bit lossy JPEG.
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
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder
from pydicom.pixels.utils import _get_jpg_parameters, get_j2k_parameters

from pneumokit.errors import UnreadableError
from pneumokit.imaging.arrays import shrink_factor

PLUGIN = "pneumokit"
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)

DECODER_DEPENDENCIES = dict.fromkeys((*_JPEG, *_JPEG_LS, *_JPEG_2000), ("imagecodecs",))


def is_available(syntax: str) -> bool:
    """Part of pydicom's plugin interface."""
    return syntax in DECODER_DEPENDENCIES


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    """Part of pydicom's plugin interface: one frame's samples, in the stream's colour space."""
    pixels: NDArray[Any]
    if runner.transfer_syntax in _JPEG_2000:
        pixels = imagecodecs.jpeg2k_decode(frame)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(frame)
    else:
        # Naming one space twice stops the codec from converting; pydicom does that afterwards.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    runner.set_option(
        "planar_configuration", int(pixels.shape[:2] != (runner.rows, runner.columns))
    )
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()


def checked_frame(dataset: Dataset, frames: int, index: int) -> bytes:
    """A frame's stream, once it is known to be whole and of the size the header gives."""
    frame = get_frame(dataset.PixelData, index, number_of_frames=frames)
    # libjpeg fills a missing end with grey and only warns.
    if b"\xff\xd9" not in frame[-64:] and not frame.rstrip(b"\0").endswith(b"\xff\xd9"):
        raise UnreadableError("the compressed pixel data is cut short")
    if dataset.file_meta.TransferSyntaxUID in _JPEG_2000:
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
    # Padding values must be seen whole, before they are blended with their neighbours.
    if (
        not plain
        or "PixelPaddingValue" in dataset
        or stream.get("is_signed", True)
        or stream["precision"] > 16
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


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
