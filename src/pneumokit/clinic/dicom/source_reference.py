"""A result's references to its source: valid patient, study and image attributes."""

import re
import uuid

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import RE_VALID_UID, UID
from pydicom.valuerep import validate_value

from pneumokit.errors import PneumokitError
from pneumokit.imaging.dicom.dataset import text_of
from pneumokit.imaging.reader import Source
from pneumokit.imaging.sources.sniffing import is_series

# A PACS files an object by these, so a faulty one is never blanked.
_IDENTITY = ("PatientID", "PatientName")
_CONTEXT = (
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription")
PATIENT_AND_STUDY = (*_IDENTITY, *_CONTEXT, *_OPTIONAL)
_NAMESPACE = uuid.UUID("5f0c1c0e-7b1d-4f39-9a55-0d6a3c9be214")


class FaultyTagError(PneumokitError):
    """No valid result can refer to this source. The message names the tag, and never its value."""


def derived_uid(*parts: str) -> str:
    """A UID that depends on `parts` alone."""
    return f"2.25.{uuid.uuid5(_NAMESPACE, '|'.join(parts)).int}"


def instances_of(source: Source, header: Dataset) -> dict[str, str]:
    """From each instance UID of a source to its series UID. A merged series has several."""
    series = text_of(header, "SeriesInstanceUID")
    frames = source.frames if is_series(source) else []
    found = {frame.uid: frame.series_uid for frame in frames}
    return dict(sorted(found.items())) or {text_of(header, "SOPInstanceUID"): series}


def source_references(source: Source, header: Dataset) -> dict[str, Dataset]:
    """Each of a source's instances by its UID. The first also has the patient and study tags.

    Raises `FaultyTagError` where a tag that ties a result to its study is missing or invalid.
    """
    study = _uid("StudyInstanceUID", text_of(header, "StudyInstanceUID"))
    sop_class = _uid("SOPClassUID", text_of(header, "SOPClassUID"))
    if UID(sop_class).type != "SOP Class" or UID(sop_class).is_retired:
        raise FaultyTagError("the source's SOPClassUID is private, retired or unknown")
    images = {}
    for instance, series in instances_of(source, header).items():
        images[instance] = image = Dataset()
        image.StudyInstanceUID, image.SOPClassUID = study, sop_class
        image.SeriesInstanceUID = _uid("SeriesInstanceUID", series)
        image.SOPInstanceUID = _uid("SOPInstanceUID", instance)
    first = next(iter(images.values()))
    for keyword in PATIENT_AND_STUDY:
        text = text_of(header, keyword)
        if not _is_valid(keyword, text):
            if keyword in _IDENTITY:
                raise FaultyTagError(f"the source's {keyword} is not valid")
            text = ""
        if text or keyword not in _OPTIONAL:
            setattr(first, keyword, text)
    return images


def _uid(keyword: str, text: str) -> str:
    if len(text) > 64 or not re.fullmatch(RE_VALID_UID, text):
        raise FaultyTagError(f"the source's {keyword} is {'not valid' if text else 'missing'}")
    return text


def _is_valid(keyword: str, text: str) -> bool:
    kind = dictionary_VR(keyword)
    try:
        validate_value(kind, text, config.RAISE)
    except ValueError:
        return False
    ranged = kind in ("DA", "TM") and "-" in text
    unknown_sex = keyword == "PatientSex" and text not in ("", "M", "F", "O")
    return not (ranged or unknown_sex or re.search(r"[\\\x00-\x1f]", text))
