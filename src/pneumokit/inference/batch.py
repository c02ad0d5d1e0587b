"""Many inputs as one stream of predictions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from pneumokit.errors import NO_MEMORY, NotAnImageError, PneumokitError, is_out_of_memory
from pneumokit.imaging.reader import Source, name_of
from pneumokit.imaging.sources.grouping import Found, count_files, found_in, group_sources
from pneumokit.inference.prediction import Prediction
from pneumokit.parallel import in_order
from pneumokit.progress import log, printable, track

_SKIPS_LOGGED = 10

Scorer = Callable[[Source, bool], Prediction]
"""`score(source, in_folder)`. It may raise `NotAnImageError` only for a file in a folder."""


@dataclass(frozen=True)
class SkippedFile:
    """A file in a folder or archive that is neither an image nor known litter."""

    path: str
    reason: str


def log_skipped(file: SkippedFile) -> None:
    """Say which file was skipped, and why."""
    log.info("Skipped %s: %s.", printable(file.path), file.reason)


class Batch:
    """Iterate for the predictions, in input order. `skipped` counts the non-images met so far."""

    def __init__(
        self,
        sources: Sequence[Source],
        score: Scorer,
        on_skip: Callable[[SkippedFile], None] | None = None,
    ) -> None:
        self._sources = sources
        self._score = score
        self._on_skip = on_skip or self._log_first_skips
        self.skipped = self._named = 0

    def __iter__(self) -> Iterator[Prediction]:
        self.skipped = self._named = 0
        try:
            yield from self._predictions()
        except (MemoryError, RuntimeError, ImportError) as error:
            if is_out_of_memory(error):
                raise PneumokitError(f"Scoring stopped: {NO_MEMORY}.") from error
            raise

    def _predictions(self) -> Iterator[Prediction]:
        sources = group_sources(self._sources)
        # Walked twice, so that no list of the files is held.
        total = sum(map(count_files, sources))
        jobs = (job for source in sources for job in found_in(source) or [source])
        with closing(in_order(self._work, jobs)) as outcomes:
            for outcome in track(outcomes, "Scoring", total):
                if isinstance(outcome, Prediction):
                    yield outcome
                elif isinstance(outcome, SkippedFile):
                    self.skipped += 1
                    self._on_skip(outcome)
                else:
                    self.skipped += outcome.litter

    def _work(self, job: Source | Found) -> Prediction | SkippedFile | Found:
        if not isinstance(job, Found):
            return self._score(job, False)
        if job.source is None:
            return job
        try:
            return self._score(job.source, True)
        except NotAnImageError as error:
            return SkippedFile(str(name_of(job.source)), str(error))

    def _log_first_skips(self, file: SkippedFile) -> None:
        self._named += 1
        if self._named <= _SKIPS_LOGGED:
            log_skipped(file)
        elif self._named == _SKIPS_LOGGED + 1:
            log.info("More were skipped. --list-skipped names all, as does stream(on_skip=...).")
