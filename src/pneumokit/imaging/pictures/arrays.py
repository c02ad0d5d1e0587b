"""Decoded pixels of any depth and colour to grey ones, no finer than needed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.errors import UnreadableError
from pneumokit.imaging.limits import check_shape, reserve
from pneumokit.imaging.pictures.ct_pictures import as_hounsfield
from pneumokit.imaging.scan import Grey, ScalarImage

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BAND_PIXELS = 2**22


def read_array(array: NDArray[Any], detail: int | None) -> ScalarImage:
    """Read (rows, columns), or the same with a channel axis of 1 to 4, first or last."""
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        array = np.moveaxis(array, 0, 2)
    shaped = array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)
    if not shaped or array.dtype.kind not in "buif":
        raise UnreadableError(
            f"an array of {array.dtype} with shape {array.shape} is not one image; "
            "give numbers shaped (rows, columns) or (rows, columns, channels)"
        )
    height, width = array.shape[:2]
    check_shape(width, height)
    with reserve(array.size + working_bytes(width, height, detail)):
        return picture_image(array, detail)


def working_bytes(width: int, height: int, detail: int | None) -> int:
    """The memory that decoded pixels need to become a scan: a band, and a few grey copies."""
    pixels = width * height
    return 12 * min(pixels, _BAND_PIXELS) + 20 * pixels // shrink_factor(width, height, detail) ** 2


def picture_image(array: NDArray[Any], detail: int | None) -> ScalarImage:
    """Pixels without a header as greys, or as Hounsfield units if they look like stored CT."""
    height, width = array.shape[:2]
    if (hounsfield := as_hounsfield(array)) is not None:
        return ScalarImage(hounsfield, width, height, "array", units="HU")
    return ScalarImage(to_grey(array, detail), width, height, "array")


def to_grey(array: NDArray[Any], detail: int | None) -> Grey:
    """Shrink, drop colour, and turn what is transparent or not a number black."""
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        array = np.where(finite, array, array[finite].min() if finite.any() else 0)
    height, width = array.shape[:2]
    return grey_in_bands(lambda top, bottom: array[top:bottom], width, height, detail)


def grey_in_bands(
    rows: Callable[[int, int], NDArray[Any]], width: int, height: int, detail: int | None
) -> Grey:
    """`to_grey` of what `rows(top, bottom)` gives, so that a large image is never copied whole."""
    factor = shrink_factor(width, height, detail)
    step = factor * max(1, _BAND_PIXELS // width // factor)
    stored = (rows(top, min(top + step, height)) for top in range(0, height, step))
    bands = [_without_colour(_shrink(band, factor)) for band in stored]
    pixels = bands[0] if len(bands) == 1 else np.concatenate(bands)
    if pixels.ndim == 2:
        return pixels
    grey, alpha = pixels[..., 0], pixels[..., 1]
    return np.asarray(grey * alpha / (alpha.max() or 1))


def _without_colour(pixels: Grey) -> NDArray[Any]:
    """Grey, or grey and alpha as two channels."""
    if pixels.ndim == 2:
        return pixels
    channels = pixels.astype(np.float32)
    grey: NDArray[np.float32] = (
        channels[..., :3] @ _LUMA if pixels.shape[2] >= 3 else channels[..., 0]
    )
    return np.dstack([grey, channels[..., -1]]) if pixels.shape[2] in (2, 4) else grey


def shrink_factor(width: int, height: int, detail: int | None) -> int:
    """The largest power of two that leaves the shorter side at least `detail` long.

    JPEG and JPEG 2000 decoders shrink only by powers of two. Every format does the same, because
    a shift of even a fraction of a pixel between two formats shows in the probability.
    """
    return 1 if detail is None else 1 << max(0, (min(width, height) // detail).bit_length() - 1)


def _shrink(array: NDArray[Any], factor: int) -> Grey:
    """Average square blocks of pixels, the last, partial ones included."""
    if factor == 1:
        return array if array.dtype == np.uint8 else array.astype(np.float32)
    return _band_means(_band_means(array, factor).swapaxes(0, 1), factor).swapaxes(0, 1)


def _band_means(array: NDArray[Any], factor: int) -> NDArray[np.float32]:
    sums = array[::factor].astype(np.float32)
    for offset in range(1, factor):
        lines = array[offset::factor]
        sums[: len(lines)] += lines
    sums[:-1] /= factor
    sums[-1] /= len(array) - factor * (len(sums) - 1)
    return sums
