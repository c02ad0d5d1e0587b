"""A folder of class folders, with or without split folders, as cases."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pneumokit.datasets.cases import Case, Collection, Skipped, split_named
from pneumokit.datasets.patients import patient_in_name
from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging.reader import IMAGE_SUFFIXES, read_scan
from pneumokit.imaging.sources.folders import is_litter, walk
from pneumokit.imaging.sources.grouping import series_in
from pneumokit.imaging.sources.sniffing import may_be_ct

_PLAIN_FOLDERS = ("images", "image", "imgs")
_FEWEST_PATIENT_FOLDERS = 5  # Fewer folders inside a class are more likely its subtypes.


def read_class_folders(root: Path) -> Collection:
    """Each film under `root` once, labelled by its class folder."""
    is_copy = cache(lambda folders: _is_second_copy(root.resolve().joinpath(*folders)))
    skipped = []
    films: dict[Path, list[str]] = {}
    for path in films_under(root):
        folders = path.parts[len(root.parts) : None if path.is_dir() else -1]
        if is_litter(path, root) or not may_be_film(path):
            skipped.append(Skipped(str(path), "not a film"))
        elif any(name.lower().endswith(("mask", "masks")) for name in folders):
            skipped.append(Skipped(str(path), "a mask"))
        else:
            names = [n for depth, n in enumerate(folders, 1) if not is_copy(folders[:depth])]
            films[path] = [name for name in names if name.lower() not in _PLAIN_FOLDERS]

    inner = [names for names in films.values() if names]
    shared = len(os.path.commonprefix(inner)) if inner else 0
    wrappers = min(shared, min((len(names) - 1 for names in inner), default=0))
    places = {path: _place(names, wrappers) for path, names in films.items()}
    subfolders = defaultdict(set)
    for _, label, below in places.values():
        subfolders[label].update(below[:1])

    cases, seen = [], set()
    for path, (split, label, below) in places.items():
        identity = (split, label, *below, path.name, path.stat().st_size if path.exists() else 0)
        if not label:
            skipped.append(Skipped(str(path), "not in a class folder"))
        elif identity in seen:
            skipped.append(Skipped(str(path), "in a second copy of the folder"))
        else:
            seen.add(identity)
            by_folder = below and len(subfolders[label]) >= _FEWEST_PATIENT_FOLDERS
            patient = patient_in_name(path) or (below[0] if by_folder else "")
            cases.append(Case(path, label, patient, split))
    return Collection(cases, skipped)


def films_under(root: Path) -> Iterator[Path]:
    """Every file under `root`, but a folder that holds one CT study's slices as itself."""

    @cache
    def slices_of_one_study(folder: Path) -> frozenset[Path]:
        found = series_in(folder)
        studies = {series.header.get("StudyInstanceUID") for series in found}
        whole = len(studies) == 1 and any(len(series.paths) > 1 for series in found)
        return frozenset(path for series in found for path in series.paths if whole)

    given = set()
    for path in walk(root):
        if not (may_be_ct(path) and path in slices_of_one_study(path.parent)):
            yield path
        elif path.parent not in given:
            given.add(path.parent)
            yield path.parent


def _is_second_copy(folder: Path) -> bool:
    """An archive unpacked inside itself repeats its parent's name and folders."""
    if folder.name != folder.parent.name:
        return False
    inside = [path.name for path in folder.iterdir() if path.is_dir()]
    return bool(inside) and all((folder.parent / name).is_dir() for name in inside)


def may_be_film(path: Path) -> bool:
    """Whether this is an image, or was meant to be one."""
    if path.suffix.lower() in IMAGE_SUFFIXES or path.name.endswith(".nii.gz") or path.is_dir():
        return True
    try:
        read_scan(path, detail=32)
    except UnreadableError as error:
        return not isinstance(error, NotAnImageError)
    return True


def _place(names: list[str], wrappers: int) -> tuple[str, str, list[str]]:
    """The split, the class and the folders below it, from the folders above a film."""
    for index, name in enumerate(names):
        if split := split_named(name):
            below = names[index + 1 :] or names[max(index - 1, wrappers) : index]
            return split, "".join(below[:1]), below[1:]
    below = names[wrappers:]
    return "", "".join(below[:1]), below[1:]
