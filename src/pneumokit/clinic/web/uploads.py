"""Uploaded files as things to score."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pneumokit.errors import NotAnImageError, UnreadableError
from pneumokit.imaging.reader import Source, name_of, read_scan
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.sources.files import Entry
from pneumokit.imaging.sources.folders import is_litter
from pneumokit.imaging.sources.grouping import as_archive, group_places, walk_archive
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import Prediction


@dataclass(frozen=True)
class Upload:
    """One file. Its name is only ever shown, and never used as a path."""

    name: str
    content: bytes


@dataclass(frozen=True, eq=False)
class Item:
    """A film or a series. `files` are the indices of its uploads, or of the archive it is in."""

    name: str
    source: Source
    files: list[int]

    def examine(self, model: Model) -> tuple[Scan | None, Prediction]:
        """The image and its prediction, under the name that it came with."""
        scan, prediction = model.examine(self.source)
        return scan, replace(prediction, path=self.name)

    def is_stray(self, prediction: Prediction) -> bool:
        """Whether `predict` would skip this in a folder: litter, or another kind of document."""
        litter = is_litter(Path(self.name.lstrip("/")), Path())
        return litter or (prediction.status == "error" and _is_document(self.source))


def items_of(uploads: Sequence[Upload]) -> list[Item]:
    """Each file by itself, but CT slices by series, and a ZIP archive by the images in it."""
    entries = [Entry.from_bytes(upload.name, upload.content) for upload in uploads]
    items = []
    for source, places in group_places(entries):
        if members := _images_in(source):
            items += [Item(str(name_of(member)), member, places) for member in members]
        else:
            name = uploads[places[0]].name if isinstance(source, Entry) else source.name
            items.append(Item(name, source, places))
    return items


def _images_in(source: Source) -> list[Source]:
    """An archive's films and series. Without any, it is read as a file, to get the reason."""
    if archive := as_archive(source):
        with suppress(UnreadableError):
            members = (found.source for found in walk_archive(archive))
            return [one for one in members if one is not None and not _is_document(one)]
    return []


def _is_document(source: Source) -> bool:
    if isinstance(source, Entry):
        try:
            read_scan(source, detail=32)
        except UnreadableError as error:
            return isinstance(error, NotAnImageError)
    return False
