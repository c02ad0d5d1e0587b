"""The one reader: any supported file, array or data set to an image or a volume."""

import os
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pneumokit.errors import NotAnImageError, UnfitError, UnreadableError, UsageError, unreadable
from pneumokit.imaging.limits import check_bytes
from pneumokit.imaging.pictures.arrays import read_array
from pneumokit.imaging.pictures.decoding import read_pillow_image
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.sources.files import (
    Entry,
    File,
    as_file,
    first_bytes,
    opened,
    path_of,
    size_of,
)
from pneumokit.imaging.sources.folders import is_folder, is_litter, walk
from pneumokit.imaging.sources.grouping import series_among, walk_archive
from pneumokit.imaging.sources.other_formats import why_not_read
from pneumokit.imaging.sources.sniffing import FORMATS, is_dicom_dataset, is_series, is_zip

if TYPE_CHECKING:
    from pydicom import Dataset

    from pneumokit.imaging.dicom.series import Series

Source: TypeAlias = Union[
    str, os.PathLike[str], bytes, NDArray[Any], Image.Image, "Dataset", "Series", Entry
]

IMAGE_SUFFIXES = frozenset(
    (".dcm", ".dicom", ".ima", ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp")
) | {".gif", ".webp", ".jp2", ".j2k", ".pgm", ".ppm", ".avif", ".heic", ".nii", ".nrrd"}


def read_scan(source: Source, *, detail: int | None = None) -> Scan:
    """Read one image or CT series, known by its content and not its name.

    Args:
        source: A file, ZIP archive or CT folder; or bytes, an array, a Pillow image or a data set.
        detail: Allows a faster, coarser decoding whose shorter side has at least this many pixels.

    Raises `UnreadableError` with the reason. For example, `read_scan("chest.dcm").pixels`.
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


def read_picture_file(path: Path) -> NDArray[Any]:
    """One plane's values at full size, such as a mask's, which unlike a film may be blank."""
    try:
        return _read(path, None).images[0].pixels
    except Exception as error:
        raise unreadable(error, "the file is damaged or cut short") from error


def name_of(source: Source) -> str | None:
    """What stands for a source in results. An archive's member is ARCHIVE/member."""
    if is_series(source):
        return source.name or None
    if isinstance(source, Entry):
        return os.fspath(source.path)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _read(source: Source, detail: int | None) -> Scan:
    if is_folder(source):
        return _read_folder(Path(source))
    if (file := as_file(source)) is not None:
        return _read_file(file, detail)
    if isinstance(source, np.ndarray):
        return read_array(source, detail)
    if isinstance(source, Image.Image):
        return read_pillow_image(source, detail)
    if is_series(source):
        return source.read()
    if is_dicom_dataset(source):
        from pneumokit.imaging.dicom.series import read_film_or_slices

        return read_film_or_slices(source, detail)
    raise UsageError(
        f"Cannot read a {type(source).__name__}. Give a path, a file's bytes, a NumPy array, "
        "a Pillow image or a pydicom data set."
    )


def _read_file(file: File, detail: int | None) -> Scan:
    opening = first_bytes(file)
    if is_zip(opening) and not (isinstance(file, Entry) and file.archived):
        return _read_archive(file, detail)
    if reader := next((reader for sniff, reader in FORMATS if sniff(opening)), None):
        with opened(file) as stream:
            scan: Scan | None = resolve_name(reader)(stream, detail)
        if scan is not None:
            return scan
    # The name decides only whether a file that is no image is a fault, or just another document.
    name, size = path_of(file), size_of(file)
    fault = why_not_read(opening, name.suffix.lower() if name else "")
    if name and not _claims_to_be_image(name, size):
        raise fault
    check_bytes(size)
    raise UnreadableError(str(fault))


def _claims_to_be_image(path: Path, size: int) -> bool:
    # Scanners name DICOM files with no suffix, or by their UID.
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in IMAGE_SUFFIXES or ((not suffix or suffix[1:].isdigit()) and not size)


def _read_folder(folder: Path) -> Scan:
    found = series_among(path for path in walk(folder) if not is_litter(path, folder))
    if not found:
        os.scandir(folder).close()  # Raises the reason why a folder could not be walked.
        raise UnreadableError("the folder holds no DICOM CT series")
    return _read_study(found, "folder")


def _read_study(found: "list[Series]", holder: str) -> Scan:
    """Read the best fit series of one study: originals before derived, then the longest."""
    if len({series.study for series in found}) > 1:
        raise UnreadableError(f"the {holder} holds several CT studies; give each its own")
    found.sort(key=lambda one: (len(one.frames) < 3, not one.is_original, -len(one.frames)))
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
