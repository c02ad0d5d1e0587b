"""JPEG, PNG, TIFF and the other ordinary picture formats."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from pneumokit.errors import UnreadableError
from pneumokit.imaging.arrays import shrink_factor, to_grey
from pneumokit.imaging.limits import MAX_PIXELS, check_shape
from pneumokit.imaging.scan import Grey, Scan

# Named, because some of Pillow's other plugins run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_TURNS = {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}
_MIRRORED = (2, 4, 5, 7)


def open_picture(file: IO[bytes]) -> ImageFile.ImageFile | None:
    """Read a picture's header, or give None when the file is in no picture format."""
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError as error:
        raise UnreadableError(
            f"the image is past the limit of {MAX_PIXELS // 10**6} million pixels"
        ) from error


def read_picture(image: ImageFile.ImageFile, file: IO[bytes], detail: int | None) -> Scan:
    """Decode an opened picture, turned as its EXIF orientation says."""
    width, height = image.size
    check_shape(width, height)
    frames = _frames(image)
    check_shape(width, height, frames)
    if _needs_imagecodecs(image):
        return _read_deep(image, file, detail, frames)
    factor = shrink_factor(width, height, detail)
    image.draft("L", (width // factor, height // factor))
    image.decodermaxblock = 2**22  # After each block, a thread waits for the interpreter lock.
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
        width, height = height, width
    # Pillow honours a TIFF's "white is zero" only up to 8 bits.
    negative = image.mode in _DEEP_MODES and getattr(image, "tag_v2", {}).get(262) == 0
    ImageOps.exif_transpose(image, in_place=True)
    pixels = grey_pixels(image, detail)
    if negative:
        pixels = -pixels.astype(np.float32)
    return Scan(pixels, width, height, image.format or "", frames)


def grey_pixels(image: Image.Image, detail: int | None) -> Grey:
    """A decoded picture's greys, at their full depth."""
    if image.mode in _DEEP_MODES:
        return to_grey(np.asarray(image), detail)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return to_grey(np.asarray(image if image.mode == "L" else image.convert("L")), detail)


def _frames(image: Image.Image) -> int:
    """Frames that are images in their own right, as a camera's or a scanner's preview is not."""
    count: int = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count == 2:
        size = image.size
        image.seek(1)
        count = 1 if image.width < size[0] and image.height < size[1] else 2
        image.seek(0)
    return count


def _needs_imagecodecs(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, and is slower on any 16-bit PNG."""
    deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", [])[:1])
    colour_tiff = image.format == "TIFF" and image.mode not in _DEEP_MODES
    return deep and (image.format == "PNG" or colour_tiff)


def _read_deep(image: Image.Image, file: IO[bytes], detail: int | None, frames: int) -> Scan:
    import imagecodecs

    # The base class's method, because the PNG plugin's decodes the whole image first.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    file.seek(0)
    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode
    array: NDArray[Any] = decode(file.read())
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        array = np.moveaxis(array, 0, 2)
    array = np.rot90(array, _TURNS.get(orientation, 0))
    array = array[:, ::-1] if orientation in _MIRRORED else array
    return Scan(to_grey(array, detail), array.shape[1], array.shape[0], image.format or "", frames)
