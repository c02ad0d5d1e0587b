"""Inputs as the things to score: each by itself, CT slices by series, and archives by member."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pneumokit.errors import UnreadableError
from pneumokit.imaging.sources.archives import archive_name, members_of
from pneumokit.imaging.sources.files import File, as_file, opening_of, path_of
from pneumokit.imaging.sources.folders import is_folder, is_litter, walk
from pneumokit.imaging.sources.sniffing import is_zip, may_be_ct, opens_like_ct

if TYPE_CHECKING:
    from pneumokit.imaging.dicom.series import Series


@dataclass(frozen=True)
class Found:
    """One file in a folder or archive. `source` is None for litter, and a series' later slices."""

    source: "File | Series | None"
    litter: bool = False


def series_among(sources: Iterable[Any]) -> "list[Series]":
    """The CT series among `sources`. One alone in its folder has its name, others a file's."""
    if not (candidates := [one for one in sources if may_be_ct(one)]):
        return []
    from pneumokit.imaging.dicom.series import group_series

    found = group_series(candidates)
    paths = [list(filter(None, map(path_of, series.members))) for series in found]
    stacks = Counter(at for own in paths if len(own) > 1 for at in {path.parent for path in own})
    for series, own in zip(found, paths, strict=True):
        if own:
            folder = own[0].parent
            alone = len(own) > 1 and stacks[folder] == 1 and all(p.parent == folder for p in own)
            named = folder.name or bool(series.paths)  # Loose uploads are in no folder.
            series.name = os.fspath(folder if alone and named else own[0])
    return found


def series_in(folder: Path) -> "list[Series]":
    """The CT series of the files directly inside `folder`."""
    return series_among(_files_in(folder))


def group_places(sources: Sequence[Any]) -> list[tuple[Any, list[int]]]:
    """Each film or CT series, with the indices of its files in `sources`, in order of the first."""
    known: dict[object, Any] = {}  # A slice that is given twice counts once.
    members = []
    for source in sources:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        members.append(known.setdefault(path or id(source), path or source))
    owners = {id(m): series for series in series_among(known.values()) for m in series.members}
    groups: dict[object, tuple[Any, list[int]]] = {}
    for place, (source, member) in enumerate(zip(sources, members, strict=True)):
        series = owners.get(id(member))
        groups.setdefault(series or place, (series or source, []))[1].append(place)
    return list(groups.values())


def group_sources(sources: Sequence[Any]) -> list[Any]:
    """The sources in order, with each CT series in the place of its first slice."""
    return [source for source, _ in group_places(sources)]


def as_archive(source: object) -> File | None:
    """`source` as a file, if it is a ZIP archive."""
    return as_file(source) if is_zip(opening_of(source)) else None


def walk_archive(archive: File) -> list[Found]:
    """One item for each member. Raises `UnreadableError` where none can be listed."""
    root, members = archive_name(archive), members_of(archive)
    grouped = group_sources([one for one in members if not is_litter(one.path, root)])
    litter = sum(is_litter(one.path, root) for one in members)
    later_slices = len(members) - litter - len(grouped)
    return [*map(Found, grouped), *[Found(None)] * later_slices, *[Found(None, True)] * litter]


def found_in(source: object) -> Iterable[Found] | None:
    """One item for each file in a folder or an archive, or None for any other source."""
    if is_folder(source):
        return _walk_folder(Path(source))
    if archive := as_archive(source):
        with suppress(UnreadableError):  # Read as a file, it then gives the reason.
            return walk_archive(archive)
    return None


def _walk_folder(root: Path) -> Iterator[Found]:
    """A study's headers are read on meeting its first slice, so only that study's are held."""
    ahead: dict[object, Series | None] = {}
    studies: dict[Path, list[Path]] | None = None
    for path in walk(root):
        if is_litter(path, root):
            yield Found(None, litter=True)
            continue
        opening = b"" if path in ahead else opening_of(path)
        if is_zip(opening) and (members := found_in(path)):
            yield from members
            continue
        if opens_like_ct(opening):
            studies = _folders_by_study(root) if studies is None else studies
            folders = studies.get(path.parent, [])
            for series in series_among(file for one in folders for file in _files_in(one)):
                ahead |= dict.fromkeys(series.members) | {series.members[0]: series}
            folders.clear()
        yield Found(ahead.pop(path, path))


def count_files(source: object) -> int:
    """About how many files a source stands for, from names alone."""
    files = walk(Path(source)) if is_folder(source) else [as_file(source)]
    return sum(map(_count_members, files))


def _count_members(file: File | None) -> int:
    if isinstance(file, Path) and file.name.lower().endswith(".zip") and as_archive(file):
        with suppress(UnreadableError):
            return len(members_of(file))
    return 1


def _files_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not is_litter(path, folder)]


def _folders_by_study(root: Path) -> dict[Path, list[Path]]:
    """Map each folder of CT to all the folders of its study, by one header from each."""
    by_study: dict[object, list[Path]] = defaultdict(list)
    by_folder = {}
    for path in walk(root):
        folder = path.parent
        if folder not in by_folder and not is_litter(path, root) and (one := series_among([path])):
            by_folder[folder] = by_study[one[0].study or folder]
            by_folder[folder].append(folder)
    return by_folder
