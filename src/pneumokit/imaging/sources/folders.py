"""Walking folders in a fixed order, past the litter that computers leave in them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

HEATMAP_SUFFIX, MASK_SUFFIX = ".heatmap.png", ".mask.png"
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir", "$recycle.bin")


def is_folder(source: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether `source` names a folder. `Path.is_dir` would raise where permission is missing."""
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112


def walk(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under `folder`, by name. A folder that cannot be listed is given as itself."""
    real = folder.resolve()
    if real in _above:  # A link back to a parent.
        return
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 (names take far less memory than paths)
    except OSError:
        yield folder
        return
    for name in names:
        path = folder / name
        if is_folder(path):
            yield from walk(path, _above | {real})
        else:
            yield path


def is_litter(path: Path, folder: Path) -> bool:
    """Whether a file under `folder` is hidden, a system's own, or a picture that we drew."""
    names = path.parts[len(folder.parts) :]
    return path.name.endswith((HEATMAP_SUFFIX, MASK_SUFFIX)) or any(
        name.startswith(".") or name.lower() in _LITTER for name in names
    )
