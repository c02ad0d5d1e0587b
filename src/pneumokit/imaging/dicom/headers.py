"""The DICOM header of any source, without its pixels."""

from pydicom import Dataset

from pneumokit.imaging.dicom.dataset import dataset_of
from pneumokit.imaging.reader import Source
from pneumokit.imaging.sources.files import as_file, opening_of
from pneumokit.imaging.sources.sniffing import is_dicom, is_dicom_dataset, is_series


def header_of(source: Source) -> Dataset | None:
    """A source's DICOM header, or None where it has none that can be read."""
    if is_series(source):
        return source.header
    if is_dicom_dataset(source):
        return source
    if not ((file := as_file(source)) and is_dicom(opening_of(file))):
        return None
    try:
        return dataset_of(file, pixels=False)
    except Exception:  # The prediction already gives the reason.
        return None
