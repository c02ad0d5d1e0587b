"""Many inputs as one stream of predictions."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pneumokit.imaging.folders import is_litter, walk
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
        # Walked twice, so that no list of the files is held.
        total = sum(1 for _ in self._inputs())
        with closing(in_order(self._work, self._inputs())) as outcomes:
            for prediction in track(outcomes, "Scoring", total):
                if prediction is None:
                    self.skipped += 1
                else:
                    yield prediction

    def _inputs(self) -> Iterator[tuple[Source, Path | None]]:
        for source in self._sources:
            if is_folder(source):
                folder = Path(source)  # type: ignore[arg-type]
                yield from ((path, folder) for path in walk(folder))
            else:
                yield source, None

    def _work(self, job: tuple[Source, Path | None]) -> Prediction | None:
        source, folder = job
        if isinstance(source, Path) and folder and is_litter(source, folder):
            return None
        return self._score(source, folder is not None)


def is_folder(source: object) -> bool:
    """Whether `source` is the path of a folder."""
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
