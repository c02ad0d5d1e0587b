"""Files as the things to score: each by itself, but CT slices by series."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pneumokit.imaging.folders import is_litter, walk
from pneumokit.imaging.sniffing import is_dicom_dataset, may_be_ct

if TYPE_CHECKING:
    from pneumokit.imaging.series import Series


def series_among(paths: Iterable[Path]) -> "list[Series]":
    """The CT series that these files hold, each named by its folder or, of several, a file."""
    if not (candidates := [path for path in dict.fromkeys(paths) if may_be_ct(path)]):
        return []
    from pneumokit.imaging.series import group_series

    found = group_series(candidates)
    folders = [{path.parent for path in series.paths} for series in found]
    stacks = [own for own, series in zip(folders, found, strict=True) if len(series.paths) > 1]
    for own, series in zip(folders, found, strict=True):
        alone = len(own) == 1 and len(series.paths) > 1 and stacks.count(own) == 1
        series.name = os.fspath(series.paths[0].parent if alone else series.paths[0])
    return found


def series_in(folder: Path) -> "list[Series]":
    """The CT series of the files directly inside `folder`."""
    return series_among(path for path in sorted(folder.iterdir()) if not is_litter(path, folder))


def group_sources(sources: Sequence[Any]) -> list[Any]:
    """The sources in order, with each CT series in the place of its first file or data set."""
    paths = [Path(s) if isinstance(s, str | os.PathLike) else None for s in sources]
    ahead = _by_file(series_among(filter(None, paths)))
    grouped = [ahead.pop(p, s) if p else s for p, s in zip(paths, sources, strict=True)]
    held: dict[int, Series | None] = {}
    if datasets := [source for source in sources if is_dicom_dataset(source)]:
        from pneumokit.imaging.series import group_series

        for series in group_series(datasets):
            held |= dict.fromkeys(map(id, series.members)) | {id(series.members[0]): series}
    grouped = [held.pop(id(source), source) for source in grouped]
    return [
        new for new, old in zip(grouped, sources, strict=True) if new is not None or old is None
    ]


def _by_file(found: "Sequence[Series]") -> "dict[Path, Series | None]":
    """Each series under its first file, and None under its others."""
    return {
        path: None if place else series
        for series in found
        for place, path in enumerate(series.paths)
    }


def walk_grouped(root: Path) -> "Iterator[Path | Series | None]":
    """One item for each file that `walk` gives: itself, the series it opens, or None for the rest.

    A series' files share a folder. Its headers are read on meeting its first slice.
    """
    ahead: dict[Path, Series | None] = {}
    grouped: set[Path] = set()
    for path in walk(root):
        if path.parent not in grouped and not is_litter(path, root) and may_be_ct(path):
            grouped.add(path.parent)
            ahead |= _by_file(series_in(path.parent))
        yield ahead.pop(path, path)
