"""JPEG, PNG, TIFF and the other ordinary picture formats."""

from dataclasses import replace
from io import BytesIO
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from pneumokit.errors import UnreadableError
from pneumokit.imaging.limits import MAX_PIXELS, check_bytes, check_shape, reserve
from pneumokit.imaging.orientation import standard_order, to_standard
from pneumokit.imaging.pictures import arrays, jpeg
from pneumokit.imaging.scan import Grey, ScalarImage

# Named, because some of Pillow's other plugins run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
# EXIF's orientations, in the letters of DICOM's.
_ORIENTATIONS = {2: "RF", 3: "RH", 4: "LH", 5: "FL", 6: "FR", 7: "HR", 8: "HL"}
# The most bytes a sample while decoding. These codecs hold whole copies of their own.
_BYTES_A_SAMPLE = {"JPEG2000": 8, "WEBP": 6, "AVIF": 5}


def read_picture(file: IO[bytes], detail: int | None) -> ScalarImage | None:
    """Decode a picture, turned as its EXIF orientation says; None if Pillow does not know it."""
    check_bytes(size := file.seek(0, 2))
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError as error:
        raise UnreadableError(
            f"the image is past the limit of {MAX_PIXELS // 10**6} million pixels"
        ) from error
    width, height = image.size
    check_shape(width, height)  # First, because counting frames may decode them.
    frames = _frames(image)
    check_shape(width, height, frames)
    sample = _BYTES_A_SAMPLE.get(image.format or "", 8 if image.mode in _DEEP_MODES else 3)
    decoded = width * height * len(image.getbands()) * sample
    with reserve(size + decoded + arrays.working_bytes(width, height, detail)):
        file.seek(0)
        if image.format == "JPEG2000":
            jpeg.check_tiles(file.read())
        if image.format in ("JPEG", "MPO"):
            scan = _read_jpeg(image, file.read(), detail)
        elif _needs_imagecodecs(image):
            scan = _read_deep(image, file.read(), detail)
        else:
            scan = _read_with_pillow(image, detail)
    return replace(scan, format=image.format or "", frames=frames)


def read_pillow_image(image: Image.Image, detail: int | None) -> ScalarImage:
    """A caller's own image, which is left as it was."""
    check_shape(*image.size)
    with reserve(4 * image.width * image.height + arrays.working_bytes(*image.size, detail)):
        return _from_pillow(ImageOps.exif_transpose(image), detail)


def _from_pillow(image: Image.Image, detail: int | None) -> ScalarImage:
    """A decoded picture, at its full depth."""
    if image.mode in _DEEP_MODES:
        return arrays.picture_image(np.asarray(image), detail)

    def rows(top: int, bottom: int) -> NDArray[np.uint8]:
        whole = bottom - top == image.height
        band = image if whole else image.crop((0, top, image.width, bottom))
        if band.has_transparency_data:
            black = Image.new("RGBA", band.size, "black")
            band = Image.alpha_composite(black, band.convert("RGBA"))
        return np.asarray(band if band.mode == "L" else band.convert("L"))

    return ScalarImage(arrays.grey_in_bands(rows, *image.size, detail), *image.size, "array")


def _read_with_pillow(image: ImageFile.ImageFile, detail: int | None) -> ScalarImage:
    image.decodermaxblock = 2**22  # After each block, a thread waits for the interpreter lock.
    image.load()
    # Pillow honours a TIFF's "white is zero" only up to 8 bits.
    negative = image.mode in _DEEP_MODES and getattr(image, "tag_v2", {}).get(262) == 0
    ImageOps.exif_transpose(image, in_place=True)
    read = _from_pillow(image, detail)
    return replace(read, pixels=-read.pixels.astype(np.float32)) if negative else read


def _read_jpeg(image: Image.Image, stream: bytes, detail: int | None) -> ScalarImage:
    width, height = image.size
    factor = min(arrays.shrink_factor(width, height, detail), 8)

    def lenient(stream: bytes) -> Grey:
        with Image.open(BytesIO(stream), formats=["JPEG"]) as again:
            again.draft("L", (width // factor, height // factor))
            return _from_pillow(again, None).pixels

    if image.info.get("progressive"):
        jpeg.check_scans(stream, len(image.getbands()))
    pixels: Grey | None = None
    if image.mode != "CMYK":
        pixels = jpeg.strict_grey(stream, -(-width // factor), -(-height // factor))
    if pixels is None:
        pixels = lenient(stream)
        jpeg.check_whole(stream, pixels, lenient)
    orientation = _orientation(image)
    grey = arrays.to_grey(to_standard(pixels, orientation), detail)
    return ScalarImage(grey, *standard_order(image.size, orientation), "JPEG")


def _orientation(image: Image.Image) -> str:
    # The base class's method, because the PNG plugin's decodes the whole image first.
    return _ORIENTATIONS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1), "")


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


def _read_deep(image: Image.Image, content: bytes, detail: int | None) -> ScalarImage:
    import imagecodecs

    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode
    array: NDArray[Any] = decode(content)
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        array = np.moveaxis(array, 0, 2)
    return arrays.picture_image(to_standard(array, _orientation(image)), detail)
