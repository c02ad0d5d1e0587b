"""One name for each patient, from the ids in tables, file names and DICOM headers."""

import hashlib
import hmac
import re
import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from platformdirs import user_data_path

from pneumokit.datasets.cases import Case, group_by
from pneumokit.datasets.duplicates import sharing_groups
from pneumokit.progress import log
from pneumokit.writing import make_private_folder, replacing

# A bare personN is not enough: the bacterial and the viral series each number from 1.
_KERMANY_PATIENT = re.compile(r"person\d+_(?:bacteria|virus)(?=_\d)|(?:NORMAL2-)?IM-\d+(?=-\d)")
_MENDELEY_PATIENT = re.compile(r"(?:BACTERIA|VIRUS|NORMAL)-(\d+)-\d+", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PSEUDONYM = "dicom-"
# Up to 0.2.0 a pseudonym was a number in reading order, which means nothing outside its own run.
_NUMBERED = re.compile(r"dicom-\d{1,9}", re.IGNORECASE)
_FEWEST_UNDER_A_PLACEHOLDER = 5


def patient_in_name(path: Path) -> str:
    """The patient that a Kermany file name gives, and otherwise an empty string."""
    if match := _MENDELEY_PATIENT.match(path.name):
        return match.group(1)
    match = _KERMANY_PATIENT.match(path.name)
    return match.group() if match else ""


def is_film_id(stem: str) -> bool:
    """Whether a file's name is like RSNA's, which its table and headers call a patient id."""
    return _UUID.fullmatch(stem) is not None


def id_keys(patient: str) -> set[str]:
    """What `Tags.patient_key` would be for a header with this id, in its usual letter cases."""
    if not patient or _NUMBERED.fullmatch(patient):
        return set()
    spellings = (patient, patient.upper(), patient.lower(), patient.casefold())
    encoded = (s.encode(e, "backslashreplace") for s in spellings for e in ("utf-8", "latin-1"))
    return {hashlib.sha256(spelling).hexdigest() for spelling in encoded}


def pseudonym(key: str) -> str:
    """The name of a patient known only from headers. Without the user's secret it tells nothing."""
    return _PSEUDONYM + hmac.new(_secret(), key.encode(), "sha256").hexdigest()[:16]


def identify(cases: Sequence[Case], headers: Sequence[str]) -> tuple[list[Case], list[set[str]]]:
    """The cases with one name a patient, and for each case the keys of all its patient's ids.

    `headers` has each case's `Tags.patient_key`. Films that share any id are one patient's.
    """
    headers = _without_placeholders(cases, headers)
    own = [id_keys(case.patient) for case in cases]
    links = [set(keys) for keys in own]
    numbered = defaultdict(set)
    for place, (case, header) in enumerate(zip(cases, headers, strict=True)):
        if header:
            own[place].add(header)
            links[place] |= {header, *id_keys(pseudonym(header))}
            numbered[case.data_set, case.patient].add(header)
    for place, case in enumerate(cases):
        if _NUMBERED.fullmatch(case.patient) and not headers[place]:
            # A converted film goes with the DICOM films of its number, if those are one patient's.
            found = numbered[case.data_set, case.patient]
            links[place] = found if len(found) == 1 else {f"{case.data_set!r} {case.patient}"}

    members = group_by(range(len(cases)), sharing_groups(links).tolist())
    named, known, joined = list(cases), list(own), 0
    for places in members.values():
        given = {cases[place].patient for place in places if id_keys(cases[place].patient)}
        joined += len({name.casefold() for name in given}) > 1
        name = min(given, key=lambda name: (name.startswith(_PSEUDONYM), name), default="")
        if not name and not _only_names_a_film([cases[p] for p in places], headers[places[0]]):
            key = max(headers[place] for place in places) or min(links[places[0]], default="")
            name = pseudonym(key) if key else ""
        keys = set().union(*(own[place] for place in places))
        for place in places:
            named[place], known[place] = replace(cases[place], patient=name), keys
    if joined:
        log.info("Patients with several ids, joined by their DICOM headers: %d", joined)
    return named, known


def _only_names_a_film(cases: Sequence[Case], header: str) -> bool:
    """RSNA's headers repeat the file's name as the patient id."""
    stem = cases[0].path.stem
    by_film = cases[0].id_names_film or is_film_id(stem)
    return len(cases) == 1 and by_film and header in id_keys(stem)


def _without_placeholders(cases: Sequence[Case], headers: Sequence[str]) -> list[str]:
    """An anonymiser may give everyone one id, which must not join all of a table's patients."""
    everyone, sharing = defaultdict(set), defaultdict(set)
    for case, header in zip(cases, headers, strict=True):
        if header and id_keys(case.patient):
            everyone[case.data_set].add(case.patient.casefold())
            sharing[case.data_set, header].add(case.patient.casefold())
    placeholders = {
        header
        for (data_set, header), patients in sharing.items()
        if len(patients) >= max(_FEWEST_UNDER_A_PLACEHOLDER, len(everyone[data_set]) / 5)
    }
    if placeholders:
        log.info("A DICOM patient id that many named patients share is taken for a placeholder.")
    return [
        "" if header in placeholders and id_keys(case.patient) else header
        for case, header in zip(cases, headers, strict=True)
    ]


@cache
def _secret() -> bytes:
    """Kept for the user, since a plain digest of a record number falls to enumeration."""
    path = user_data_path("pneumokit", appauthor=False) / "pseudonym.key"
    secret = secrets.token_bytes(32)
    # Without a home to keep it in, the names change between runs; headers still join the films.
    with suppress(OSError):
        if not path.exists():
            make_private_folder(path.parent)
            with replacing(path) as draft:
                draft.write_bytes(secret)
        secret = path.read_bytes() or secret
    return secret
