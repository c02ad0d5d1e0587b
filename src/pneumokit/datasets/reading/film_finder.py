"""Finding the file that a table's row means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath

from pneumokit.datasets.cases import split_named
from pneumokit.errors import UnreadableError
from pneumokit.imaging.reader import IMAGE_SUFFIXES
from pneumokit.imaging.sources.folders import is_litter, walk

Parts = tuple[str, ...]
# As our own tables spell out control characters. On Windows, `\t` begins a folder's name instead.
_ESCAPES = (r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|[tnr])", r"\\(x[0-9a-f]{2}|u[0-9a-f]{4})")


class FilmFinder:
    """Resolves paths as people write them, against the folder that holds the table."""

    def __init__(self, folder: Path, listed: Iterable[str] = (), *, masks: bool = False) -> None:
        """`listed` are all the table's paths, which may begin with the folder's former name."""
        self._folder, self._masks = folder, masks
        self._own_name = _folded((folder.resolve().name,))
        self._search_once = cache(self._search)
        tops = {path.replace("\\", "/").partition("/")[0] for path in listed if path}
        top = tops.pop() if len(tops) == 1 else ""
        renamed = top and not split_named(top) and not os.path.exists(folder / top)  # noqa: PTH110
        self._former_name = f"{top}/" if renamed else ""

    def find(self, written: str) -> Path:
        """The one file that `written` can mean. A missing film never matches a namesake."""
        slashed = written.replace("\\", "/")
        if not slashed.strip("./"):
            raise UnreadableError("not a film's path")
        spellings = [slashed]
        if not slashed.isascii():  # macOS writes an accent as a letter and a mark.
            spellings += [unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")]
        if slashed != written:
            spellings += [written, *(re.sub(escape, _unescaped, written) for escape in _ESCAPES)]
        # With fewer folders left to agree, a namesake could pass for the film.
        if self._former_name and slashed.count("/") >= 3:
            spellings.append(slashed.removeprefix(self._former_name))
        for spelling in spellings:
            if os.path.exists(path := self._folder / spelling):  # noqa: PTH110 (overlong names raise)
                return path
        if Path(written).is_absolute() and os.path.isdir(Path(slashed).parent):  # noqa: PTH112
            raise UnreadableError("no such file")
        windows = PureWindowsPath(written)
        if isinstance(found := self._search_once(windows.root != "", _folded(windows.parts)), str):
            raise UnreadableError(found)
        return found

    def films_of_study(self, patient: str, study: str) -> list[Path]:
        """The films in a folder named like `s500`, inside one like `p100` if `patient` is given."""
        return self._by_study.get((_number(patient), _number(study)), [])

    def _search(self, anchored: bool, parts: Parts) -> Path | str:
        """The file, or why there is none."""
        by_ending, by_whole = self._index
        matches = list(by_ending.get(parts, []))
        # Written on another machine, or from above the table's folder as CheXpert's are.
        for start in range(1, len(parts)):
            if (anchored and start < len(parts) - 1) or parts[start - 1 : start] == self._own_name:
                matches += by_whole.get(parts[start:], [])
        if not matches:
            return "no such file"
        # An archive unpacked twice holds the same film at two depths.
        if any(path.read_bytes() != matches[0].read_bytes() for path in matches[1:]):
            return "several files have this name; give more of the path"
        return matches[0]

    @cached_property
    def _files(self) -> list[Path]:
        files = (path for path in walk(self._folder) if not is_litter(path, self._folder))
        return [path for path in files if self._masks or "masks" not in path.parts[-2:]]

    @cached_property
    def _index(self) -> tuple[dict[Parts, list[Path]], dict[Parts, list[Path]]]:
        """Files by each ending of their paths below the folder, and by the whole of those."""
        by_ending, by_whole = defaultdict(list), defaultdict(list)
        for path in self._files:
            folders = path.parts[len(self._folder.parts) : -1]
            stem = path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name
            for parts in {_folded((*folders, name)) for name in (path.name, stem)}:
                by_whole[parts].append(path)
                for start in range(len(parts)):
                    by_ending[parts[start:]].append(path)
        return by_ending, by_whole

    @cached_property
    def _by_study(self) -> dict[tuple[str, str], list[Path]]:
        index = defaultdict(list)
        for path in self._files:
            if path.suffix.lower() in IMAGE_SUFFIXES:
                for patient in {"", _number(path.parent.parent.name)}:
                    index[patient, _number(path.parent.name)].append(path)
        return index


def _number(name: str) -> str:
    return re.sub(r"^(p|s|patient|subject|study)[_-]?(?=\d)", "", name.casefold())


def _unescaped(escape: re.Match[str]) -> str:
    return escape.group().encode().decode("unicode_escape")


def _folded(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)
