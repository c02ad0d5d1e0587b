"""Many inputs as one stream of predictions."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pneumokit.imaging.folders import is_litter, walk
from pneumokit.imaging.grouping import group_sources, walk_grouped
from pneumokit.imaging.reader import Source
from pneumokit.inference.prediction import Prediction
from pneumokit.parallel import in_order
from pneumokit.progress import track

Scorer = Callable[[Source, bool], Prediction | None]
"""Takes an input, and whether it was found in a folder; None skips it."""


class Batch:
    """Iterate for the predictions, in input order. `skipped` counts folders' other files so far."""

    def __init__(self, sources: Sequence[Source], score: Scorer) -> None:
        self._sources = sources
        self._score = score
        self.skipped = 0

    def __iter__(self) -> Iterator[Prediction]:
        self.skipped = 0
        sources = group_sources(self._sources)
        # Walked twice, so that no list of the files is held.
        total = sum(sum(1 for _ in walk(Path(s))) if is_folder(s) else 1 for s in sources)
        with closing(in_order(self._work, _inputs(sources))) as outcomes:
            for prediction, skipped in track(outcomes, "Scoring", total):
                self.skipped += skipped
                if prediction is not None:
                    yield prediction

    def _work(self, job: tuple[Source | None, Path | None]) -> tuple[Prediction | None, bool]:
        source, folder = job
        if source is None and folder:  # A slice, whose series has its own job.
            return None, False
        if isinstance(source, Path) and folder and is_litter(source, folder):
            return None, True
        prediction = self._score(source, folder is not None)  # type: ignore[arg-type]
        return prediction, prediction is None


def _inputs(sources: Sequence[Source]) -> Iterator[tuple[Source | None, Path | None]]:
    for source in sources:
        if is_folder(source):
            folder = Path(source)  # type: ignore[arg-type]
            yield from ((found, folder) for found in walk_grouped(folder))
        else:
            yield source, None


def is_folder(source: object) -> bool:
    """Whether `source` is the path of a folder."""
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
