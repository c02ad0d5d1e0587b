"""Uploaded files as things to score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path, PurePosixPath

from pneumokit.errors import NotAnImageError
from pneumokit.imaging.folders import is_litter
from pneumokit.imaging.reader import Source, read_file
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.series import group_series
from pneumokit.imaging.sniffing import OPENING, opens_like_ct
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import Prediction


@dataclass(frozen=True)
class Upload:
    """One file. Its name is only ever shown, and never used as a path."""

    name: str
    content: bytes


@dataclass(frozen=True, eq=False)
class Item:
    """A film or a series, with the places of its files among those uploaded."""

    name: str
    source: Source
    files: list[int]

    def examine(self, model: Model) -> tuple[Scan | None, Prediction]:
        """The image and its prediction, under the name that it came with."""
        scan, prediction = model.examine(self.source)
        return scan, replace(prediction, path=self.name)

    def is_stray(self, prediction: Prediction) -> bool:
        """Whether `predict` would skip this in a folder: litter, or another kind of document."""
        path = Path(self.name.lstrip("/"))
        if prediction.status == "error" and isinstance(self.source, bytes):
            try:
                read_file(BytesIO(self.source), len(self.source), 32, name=path)
            except Exception as error:
                return isinstance(error, NotAnImageError) or is_litter(path, Path())
        return is_litter(path, Path())


def items_of(uploads: Sequence[Upload]) -> list[Item]:
    """Each file by itself, but CT slices by series."""
    slices = {p: u.content for p, u in enumerate(uploads) if opens_like_ct(u.content[:OPENING])}
    places = {id(content): place for place, content in slices.items()}
    items, grouped = [], set()
    for series in group_series(slices.values()):
        files = [places[id(member)] for member in series.members]
        first = PurePosixPath(uploads[files[0]].name)
        name = first.parent if len(files) > 1 and first.parent.name else first
        items.append(Item(str(name), series, files))
        grouped.update(files)
    items += [
        Item(u.name, u.content, [place]) for place, u in enumerate(uploads) if place not in grouped
    ]
    return sorted(items, key=lambda item: item.files[0])
