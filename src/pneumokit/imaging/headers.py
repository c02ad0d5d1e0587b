"""The DICOM header of any source, without its pixels."""

import os
from pathlib import Path

from pydicom import Dataset

from pneumokit.imaging.dicom import open_dicom
from pneumokit.imaging.files import Entry, opened, opening_of
from pneumokit.imaging.reader import Source
from pneumokit.imaging.sniffing import is_dicom, is_dicom_dataset, is_series


def header_of(source: Source) -> Dataset | None:
    """A source's DICOM header, or None where it has none that can be read."""
    if is_series(source):
        return source.header
    if is_dicom_dataset(source):
        return source
    file = Path(source) if isinstance(source, str | os.PathLike) else source
    if not (isinstance(file, Path | bytes | Entry) and is_dicom(opening_of(file))):
        return None
    try:
        with opened(file) as stream:
            return open_dicom(stream, defer=None, pixels=False)
    except Exception:  # The prediction already gives the reason.
        return None
