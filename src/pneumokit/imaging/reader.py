"""The one reader: any supported file, array or data set to an image or a volume."""

import os
import stat
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pneumokit.errors import NotAnImageError, UnfitError, UnreadableError, UsageError, unreadable
from pneumokit.imaging.arrays import read_array, working_bytes
from pneumokit.imaging.files import OPENING, Entry, File, opened
from pneumokit.imaging.folders import is_litter, walk
from pneumokit.imaging.grouping import as_archive, series_among, walk_archive
from pneumokit.imaging.limits import check_bytes, check_shape, reserve
from pneumokit.imaging.other_formats import other_format
from pneumokit.imaging.pictures import from_pillow, open_picture, read_picture
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.sniffing import (
    is_dicom,
    is_dicom_dataset,
    is_nrrd,
    is_series,
    is_zip,
    may_be_image,
    nifti_form,
)

if TYPE_CHECKING:
    from pydicom import Dataset

    from pneumokit.imaging.series import Series

Source: TypeAlias = Union[
    str, os.PathLike[str], bytes, NDArray[Any], Image.Image, "Dataset", "Series", Entry
]

IMAGE_SUFFIXES = frozenset(
    (".dcm", ".dicom", ".ima", ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp")
) | {".gif", ".webp", ".jp2", ".j2k", ".pgm", ".ppm", ".avif", ".heic", ".nii", ".nrrd"}


def read_scan(source: Source, *, detail: int | None = None) -> Scan:
    """Read one image or CT series, known by its content and not its name.

    `detail` allows a faster, coarser decoding whose shorter side has at least that many pixels.
    Raises `UnreadableError` with the reason.
    """
    try:
        scan = _read(source, detail)
    except UsageError:
        raise
    except Exception as error:
        damaged = f"the file is damaged or cut short ({type(error).__name__} while decoding)"
        raise unreadable(error, damaged) from error
    if scan.frames == 1 and not np.ptp(scan.images[0].greys()):
        raise UnreadableError("the image is blank: every pixel has the same value")
    return scan


def name_of(source: Source) -> str | None:
    """What stands for a source in results. An archive's member is ARCHIVE/member."""
    if is_series(source):
        return source.name or None
    if isinstance(source, Entry):
        return os.fspath(source.path)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _read_dicom(dataset: "Dataset", detail: int | None) -> Scan:
    from pneumokit.imaging.dicom import read_dicom
    from pneumokit.imaging.series import group_series

    found = group_series([dataset])
    return found[0].read() if found else read_dicom(dataset, detail)


def _read_folder(folder: Path) -> Scan:
    found = series_among(path for path in walk(folder) if not is_litter(path, folder))
    if not found:
        os.scandir(folder).close()  # Raises the reason why a folder could not be walked.
        raise UnreadableError("the folder holds no DICOM CT series")
    return _read_study(found, "folder")


def _read_study(found: "list[Series]", holder: str) -> Scan:
    """Of one study's series, the first that is fit: originals before derived, then the longest."""
    if len({series.study for series in found}) > 1:
        raise UnreadableError(f"the {holder} holds several CT studies; give each its own")
    found.sort(
        key=lambda series: (len(series.frames) < 3, not series.is_original, -len(series.frames))
    )
    refusals = []
    for series in [series for series in found if len(series.frames) > 1] or found[:1]:
        try:
            return series.read()
        except UnfitError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _read_archive(archive: File, detail: int | None) -> Scan:
    """Its CT study, as for a folder, or else its only film."""
    sources = [found.source for found in walk_archive(archive) if found.source is not None]
    if study := [source for source in sources if is_series(source)]:
        return _read_study(study, "archive")
    scans: list[Scan] = []
    for source in sources:
        with suppress(NotAnImageError):
            scans.append(_read(source, detail))
        if len(scans) > 1:
            raise NotAnImageError("the archive holds several images, where one is needed")
    if not scans:
        raise NotAnImageError("the archive holds no image")
    return scans[0]


def _read_entry(entry: Entry, detail: int | None) -> Scan:
    opening = entry.read(OPENING)
    if not may_be_image(opening):  # Its opening gives the reason, so the rest is not inflated.
        return read_file(BytesIO(opening), entry.size, detail, name=entry.path)
    with opened(entry) as file:
        return read_file(file, entry.size, detail, name=entry.path)


def _read(source: Source, detail: int | None) -> Scan:
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source), detail)
    if not (isinstance(source, Entry) and source.archived) and (archive := as_archive(source)):
        return _read_archive(archive, detail)
    if isinstance(source, Entry):
        return _read_entry(source, detail)
    if isinstance(source, bytes):
        return read_file(BytesIO(source), len(source), detail, name=None)
    if isinstance(source, np.ndarray):
        return read_array(source, detail)
    if isinstance(source, Image.Image):
        check_shape(*source.size)
        with reserve(4 * source.width * source.height + working_bytes(*source.size, detail)):
            return from_pillow(ImageOps.exif_transpose(source), detail, "array")
    if is_dicom_dataset(source):
        return _read_dicom(source, detail)
    if is_series(source):
        return source.read()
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
        if is_zip(file.peek(OPENING)):
            return _read_archive(path, detail)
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
        from pneumokit.imaging.nifti import read_nifti

        return read_nifti(file, *form, detail)
    if is_nrrd(opening):
        from pneumokit.imaging.nrrd import read_nrrd

        return read_nrrd(file, detail)
    if expected:
        check_bytes(size)
    if (picture := open_picture(file)) is not None:
        check_bytes(size)
        return read_picture(picture, file, detail)
    fault = _why_not_read(opening, name.suffix.lower() if name else "")
    raise UnreadableError(str(fault)) if expected else fault


def _why_not_read(opening: bytes, suffix: str) -> UnreadableError:
    if not opening:
        return NotAnImageError("the file is empty")
    if is_zip(opening):
        nested = "an archive inside an archive; unpack the outer one"
        return UnreadableError(nested) if suffix == ".zip" else NotAnImageError(nested)
    return other_format(opening, suffix) or NotAnImageError(
        "not a DICOM, JPEG, PNG, TIFF, BMP, GIF, WebP, AVIF, NIfTI or NRRD image, or a damaged one"
    )
