"""A labelled film, and what is known of it before it is opened."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from pneumokit.imaging.ages import ADULT_FROM, years
from pneumokit.imaging.preprocessing.pipeline import Box
from pneumokit.imaging.scan import CT, XRAY

Fault = Literal["unreadable", "label_conflict", "duplicate"]
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

SPLITS = ("train", "val", "test")
MASKS = ("lung_mask", "opacity_mask")
"""The columns that name a film's masks, and their keys in `Case.masks`."""
AGE_GROUP, EXTENT = "age group", "extent"
NO_LABEL = "no label"
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_VIEW_COLUMN = re.compile(r"(view|projection)(position|code.*)?(dicom)?|frontallateral")
_FRONTAL = re.compile(r"\b(pa|ap|frontal)\b(?!.*\b(obl|decub))")
_OTHER_VIEW = re.compile(
    r"^l$|\b([lr]ld?|[lr][ap]o|[lr]?lat|lateral|obl|oblique|decub\w*|swimmers?|costal)\b"
)


@dataclass(frozen=True, slots=True)
class Case:
    """`patient`, `split` and `modality` are empty when unknown. `columns` holds a table's others.

    Its targets are a `label`, `boxes` and `masks` by name. Each is empty where it is unknown.
    `path` is a film, a CT slice, or a whole series: a volume's file or a folder of slices.
    `written_label` is the label as the table or folder gave it, before it was mapped to a class.
    `box_labels` has the label of each box's row, until the labels are mapped.
    `id_names_film` marks a film whose "patient id" is known to be only its own name.
    """

    path: Path
    label: str
    patient: str = ""
    split: str = ""
    data_set: str = ""
    boxes: tuple[Box, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    modality: str = ""
    written_label: str = ""
    box_labels: tuple[str, ...] = ()
    id_names_film: bool = False
    masks: Mapping[str, Path] = field(default_factory=dict)

    @property
    def has_outline_reference(self) -> bool:
        """Whether it has a mask, or a reader's score in the column `extent`."""
        return bool(self.masks or self.columns.get(EXTENT))

    @property
    def is_child(self) -> bool | None:
        """By its `age` column, else by its `age group`; None where neither says."""
        if (age := years(self.columns.get("age", ""))) is not None:
            return age < ADULT_FROM
        return {"child": True, "adult": False}.get(self.columns.get(AGE_GROUP, "").lower())


@dataclass(frozen=True, slots=True)
class Skipped:
    """A file or row that is left out. `fault` marks those that the audit reports."""

    path: str
    reason: str
    fault: Fault | None = None
    split: str = ""

    @property
    def failed(self) -> bool:
        """Whether this is a film that should have been readable."""
        return self.fault == "unreadable"


@dataclass(frozen=True)
class Collection:
    """Cases in the order given, and what was left out on the way.

    A row with a blank label is among both the `unlabelled` and the `skipped`.
    """

    cases: list[Case]
    skipped: list[Skipped]
    unlabelled: list[Case] = field(default_factory=list)
    header: Sequence[str] = ()


def split_named(name: str) -> str:
    """`train`, `val` or `test` for any usual name of one, and otherwise an empty string."""
    return _SPLIT_NAMES.get(re.sub(r"[ _-]?(set|data|images)$", "", name.strip().lower()), "")


def split_rank(split: str) -> int:
    """Where splits clash, the highest rank wins, so that a held-out film is never trained on."""
    return ("", *SPLITS).index(split)


def splits_of(cases: Sequence[Case]) -> list[str]:
    """The splits that these cases are in. A case without one is a training case."""
    return sorted({case.split or "train" for case in cases}, key=split_rank)


def group_by(items: Iterable[Item], keys: Iterable[Key]) -> dict[Key, list[Item]]:
    """The items under their keys, one key for each item, in the order given."""
    groups: dict[Key, list[Item]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(key, []).append(item)
    return groups


def has_other_view(case: Case) -> bool:
    """Whether a table says that an X-ray is lateral, or otherwise not frontal."""
    if case.modality == CT:
        return False
    named = (n for n in case.columns if _VIEW_COLUMN.fullmatch(re.sub(r"[\W_]", "", n)))
    views = [re.sub(r"[\W_]+", " ", case.columns[name].casefold()).strip() for name in named]
    if case.modality == XRAY and {"axial", "coronal", "sagittal"} & set(views):
        return True
    if re.fullmatch(r"view\d+_lateral", case.path.stem):  # CheXpert's names
        return True
    return any(_OTHER_VIEW.search(view) and not _FRONTAL.search(view) for view in views)
