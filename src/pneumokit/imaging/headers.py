"""The DICOM header of any source, without its pixels."""

import os
from io import BytesIO

from pydicom import Dataset

from pneumokit.imaging.dicom import open_dicom
from pneumokit.imaging.reader import Source
from pneumokit.imaging.sniffing import OPENING, is_dicom, is_dicom_dataset, is_series


def header_of(source: Source) -> Dataset | None:
    """A source's DICOM header, or None where it has none that can be read."""
    if is_series(source):
        return source.header
    if is_dicom_dataset(source):
        return source
    if not isinstance(source, str | os.PathLike | bytes):
        return None
    try:
        if not (isinstance(source, bytes) or os.path.isfile(source)):  # noqa: PTH113
            return None
        with BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:  # noqa: PTH123
            known = is_dicom(file.read(OPENING))
            return open_dicom(file, defer=None, pixels=False) if known else None
    except Exception:  # The prediction already gives the reason.
        return None
