"""The one reader: any supported file, array or data set to an upright grey scan."""

import os
import stat
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pneumokit.errors import NotAnImageError, UnfitError, UnreadableError, UsageError
from pneumokit.imaging.arrays import read_array
from pneumokit.imaging.folders import is_litter, walk
from pneumokit.imaging.grouping import series_among
from pneumokit.imaging.limits import check_bytes, check_shape
from pneumokit.imaging.pictures import grey_pixels, open_picture, read_picture
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.sniffing import OPENING, is_dicom, is_dicom_dataset, is_series, nifti_form
from pneumokit.imaging.volume import read_volume

if TYPE_CHECKING:
    from pydicom import Dataset

    from pneumokit.imaging.series import Series

Source: TypeAlias = Union[
    str, os.PathLike[str], bytes, NDArray[Any], Image.Image, "Dataset", "Series"
]

IMAGE_SUFFIXES = frozenset(
    (".dcm", ".dicom", ".ima", ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp")
) | {".gif", ".webp", ".jp2", ".j2k", ".pgm", ".ppm", ".avif", ".heic", ".nii"}


def read_scan(source: Source, *, detail: int | None = None) -> Scan:
    """Read one image or CT series, known by its content and not its name.

    `detail` allows a faster, coarser decoding whose shorter side has at least that many pixels.
    Raises `UnreadableError` with the reason.
    """
    try:
        scan = _read(source, detail)
    except (UnreadableError, UsageError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno and error.filename:
            raise UnreadableError(str(error.strerror).lower()) from error
        # Decoders fail in countless ways, and their messages may quote a patient's header.
        raise UnreadableError(
            f"the file is damaged or cut short ({type(error).__name__} while decoding)"
        ) from error
    if scan.pixels.min() == scan.pixels.max() and scan.frames == 1:
        raise UnreadableError("the image is blank: every pixel has the same value")
    return scan


def _read_dicom(dataset: "Dataset", detail: int | None) -> Scan:
    from pneumokit.imaging.dicom import read_dicom
    from pneumokit.imaging.series import group_series

    found = group_series([dataset])
    return read_volume(found[0].volume()) if found else read_dicom(dataset, detail)


def _read_folder(folder: Path) -> Scan:
    """The series in a folder or below it. Of one study's several, the longest that is fit."""
    found = series_among(path for path in walk(folder) if not is_litter(path, folder))
    if not found:
        os.scandir(folder).close()  # Raises the reason why a folder could not be walked.
        raise UnreadableError("the folder holds no DICOM CT series")
    if len({series.header.get("StudyInstanceUID") for series in found}) > 1:
        raise UnreadableError("the folder holds several CT studies; give each its own")
    found.sort(key=lambda series: -len(series.frames))
    refusals = []
    for series in [series for series in found if len(series.frames) > 1] or found[:1]:
        try:
            return read_volume(series.volume())
        except UnfitError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _read(source: Source, detail: int | None) -> Scan:
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source), detail)
    if isinstance(source, bytes):
        return read_file(BytesIO(source), len(source), detail, name=None)
    if isinstance(source, np.ndarray):
        return read_array(source, detail)
    if isinstance(source, Image.Image):
        check_shape(*source.size)
        upright = ImageOps.exif_transpose(source)
        return Scan(grey_pixels(upright, detail), *upright.size, "array")
    if is_dicom_dataset(source):
        return _read_dicom(source, detail)
    if is_series(source):
        return read_volume(source.volume())
    raise UsageError(
        f"Cannot read a {type(source).__name__}. Give a path, a file's bytes, a NumPy array, "
        "a Pillow image or a pydicom data set."
    )


def _read_path(path: Path, detail: int | None) -> Scan:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        return _read_folder(path)
    if not stat.S_ISREG(status.st_mode):
        raise NotAnImageError("not a regular file")
    with path.open("rb") as file:
        return read_file(file, status.st_size, detail, name=path)


def _claims_to_be_image(path: Path, size: int) -> bool:
    # Scanners name DICOM files with no suffix, or by their UID.
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in IMAGE_SUFFIXES or ((not suffix or suffix[1:].isdigit()) and not size)


def read_file(file: IO[bytes], size: int, detail: int | None, *, name: Path | None) -> Scan:
    """`name` decides only whether a file that is no image is a fault, or just another document."""
    expected = name is None or _claims_to_be_image(name, size)
    opening = file.read(OPENING)
    file.seek(0)
    if is_dicom(opening):
        from pneumokit.imaging.dicom import open_dicom

        check_bytes(size)
        return _read_dicom(open_dicom(file), detail)
    if form := nifti_form(opening):
        from pneumokit.imaging.nifti import open_nifti

        return read_volume(open_nifti(file, *form))
    if expected:
        check_bytes(size)
    if (picture := open_picture(file)) is not None:
        check_bytes(size)
        return read_picture(picture, file, detail)
    reason = (
        "not a DICOM, JPEG, PNG, TIFF, BMP, GIF, WebP or NIfTI image"
        if size
        else "the file is empty"
    )
    raise UnreadableError(reason) if expected else NotAnImageError(reason)
