"""Finding the file that a table's row means."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PureWindowsPath

from pneumokit.errors import UnreadableError
from pneumokit.imaging.folders import is_litter, walk
from pneumokit.imaging.reader import IMAGE_SUFFIXES


class FilmFinder:
    """Resolves paths as people write them, against the folder that holds the table."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, written: str) -> Path:
        """The one file that `written` can mean. A missing film never matches a namesake."""
        direct = self._folder / written.replace("\\", "/")
        if os.path.exists(direct):  # noqa: PTH110 (Path.exists raises on an overlong name)
            return direct
        if Path(written).is_absolute() and os.path.isdir(direct.parent):  # noqa: PTH112
            raise UnreadableError("no such file")
        parts = _folded(PureWindowsPath(written).parts)
        candidates = self._by_name.get(parts[-1], []) if parts else []
        matches = [path for path in candidates if self._agrees(written, parts[:-1], path)]
        if not matches:
            raise UnreadableError("no such file")
        # An archive unpacked twice holds the same film at two depths.
        if any(path.read_bytes() != matches[0].read_bytes() for path in matches[1:]):
            raise UnreadableError("several files have this name; give more of the path")
        return matches[0]

    def _agrees(self, written: str, folders: tuple[str, ...], path: Path) -> bool:
        found = _folded(path.parts[len(self._folder.parts) : -1])
        if not folders or found[-len(folders) :] == folders:
            return True
        # Written on another machine, or from above the table's folder as CheXpert's are.
        anchored = PureWindowsPath(written).root != ""
        tail = found if anchored and found else (*_folded((self._folder.resolve().name,)), *found)
        return folders[len(folders) - len(tail) :] == tail

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in walk(self._folder):
            if not is_litter(path, self._folder) and "masks" not in path.parts[-2:]:
                names = {
                    path.name,
                    path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name,
                }
                for name in _folded(tuple(names)):
                    index[name].append(path)
        return index


def _folded(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)
