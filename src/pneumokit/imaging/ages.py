"""Ages in years, from tables and from DICOM headers."""

import re
from contextlib import suppress
from datetime import date

ADULT_FROM = 18
_A_YEAR = {"": 1, "y": 1, "m": 12, "w": 52, "d": 365}
_OLDEST = 130
_AGE = re.compile(r"(\d+(?:[.,]\d+)?(?:e[-+]?\d\d?)?)\+? *(?:([ymwd])[a-z./]*(?: old)?)?")


def years(text: str) -> float | None:
    """An age as a number, as DICOM writes it (058Y, 006M), or with its unit; None for all else."""
    match = _AGE.fullmatch(text.strip().lower())
    age = float(match[1].replace(",", ".")) / _A_YEAR[match[2] or ""] if match else None
    return age if age is not None and age <= _OLDEST else None


def header_age(stated: str, born: str, studied: str) -> float | None:
    """From PatientAge, else from the two dates. Anonymisers write zero, so that is unknown."""
    if age := years(stated):
        return age
    with suppress(ValueError):
        birth, study = date.fromisoformat(born), date.fromisoformat(studied)
        if birth.year > 1901 and 0 < (age := (study - birth).days / 365.25) <= _OLDEST:
            return age
    return None
