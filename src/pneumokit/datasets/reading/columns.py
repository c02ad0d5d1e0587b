"""Which column of a table plays which role."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pneumokit.datasets.cases import EXTENT, MASKS
from pneumokit.datasets.reading.sheets import column_key
from pneumokit.errors import UsageError, suggestion

# For each role, the column keys that can play it, best first.
_NAMES = {
    "path": "path filepath imagepath file filename imagefile imagename image imageindex imageid "
    "dicomid",
    "label": "label labels class target diagnosis findinglabels finding findings category",
    "patient": "patient patientid subject subjectid",
    "split": "split subset partition set",
    "boxes": "boxes",
    "lung_mask": "lungmask lungmasks lungsmask lungmaskpath",
    "opacity_mask": "opacitymask opacitymasks opacitymaskpath infectionmask",
}
_USUAL_NAMES = {
    "viewposition": "view",
    "appa": "view",
    "patientage": "age",
    "patientgender": "sex",
    "patientsex": "sex",
    "gender": "sex",
}
_STUDY = ("studyid", "study")
BOX_PARTS = ("x", "y", "width", "height")


def known_keys(named: Mapping[str, str], positive: str | None) -> set[str]:
    """The column keys by which a header row is recognised."""
    for role in named:
        if role not in _NAMES:
            raise UsageError(f"--column has no role {role!r}. {suggestion(role, _NAMES)}")
    given = {column_key(name) for name in (*named.values(), positive or "label")}
    return given | {key for keys in _NAMES.values() for key in keys.split()}


def find_roles(
    table: Path,
    header: list[str],
    named: Mapping[str, str],
    positive: str | None,
    *,
    labelled: bool,
) -> dict[str, int]:
    """Each role's column index. `finding` stands in for `label` where each has its own column.

    `study` stands in for `path` where a row is a study.
    """
    keys = [column_key(name) for name in header]
    roles = {}
    for role, usual in _NAMES.items():
        # A named column comes first; of several tables, only some may have it.
        wanted = [column_key(named[role])] if role in named else []
        if key := next((key for key in wanted + usual.split() if key in keys), None):
            if keys.count(key) > 1:
                raise UsageError(f"{table} has two columns named {header[keys.index(key)]!r}.")
            roles[role] = keys.index(key)
    if "path" not in roles and {"patientid", "target"} <= set(keys):  # RSNA's challenge table
        roles["path"] = keys.index("patientid")
    if "path" not in roles and (study := next((k for k in _STUDY if k in keys), None)):
        roles["study"] = keys.index(study)
    if "label" not in roles and positive and column_key(positive) in keys:
        roles["finding"] = keys.index(column_key(positive))

    found = f"Its columns are: {', '.join(name for name in header if name)}."
    for role in ("path", *(role for role in named if labelled or role == "patient")):
        if role not in roles and not (role == "path" and "study" in roles):
            raise UsageError(f"{table} has no {role} column. {found} Use --column {role}=NAME.")
    has_extent = EXTENT in map(column_key, header)
    if labelled and not (has_extent or any(r in roles for r in ("label", "finding", *MASKS))):
        raise UsageError(
            f"{table} has no label column. {found} Use --column label=NAME or, where each finding "
            "has a column of its own, name the positive one with --positive NAME."
        )
    return roles


def check_named(named: Mapping[str, str], headers: Sequence[Sequence[str]]) -> None:
    """Refuse a column name that none of the tables has, lest a usual one stand in for a typo."""
    names = [name for header in headers for name in header if name]
    for role, name in named.items():
        if column_key(name) not in map(column_key, names):
            raise UsageError(
                f"--column {role}={name}: no table has that column. {suggestion(name, set(names))}"
            )


def usual_name(column: str) -> str:
    """The name under which another column is reported."""
    return _USUAL_NAMES.get(column_key(column), column.casefold())
