"""The bounds on CT slices that are kept after their result."""

import shutil
import time
from contextlib import suppress

from pneumokit.clinic.pacs.queue import ScoringQueue
from pneumokit.clinic.pacs.spool import RESERVE, Spool

MOST_KEPT_BYTES = 2 * 2**30


def expire_slices(spool: Spool, queue: ScoringQueue, keep_hours: float) -> None:
    """Delete whole studies: those past their time, then the oldest until the rest fit."""
    studies = []
    for folder in spool.kept.iterdir():
        with suppress(FileNotFoundError):  # A worker is moving its slices.
            size = sum(path.stat().st_size for path in folder.iterdir())
            studies.append((folder.stat().st_mtime, size, folder))
    total = sum(size for _, size, _ in studies)
    # They give way before any new image is refused for lack of room.
    allowed = min(MOST_KEPT_BYTES, spool.free_bytes() + total - 2 * RESERVE)
    for scored, size, folder in sorted(studies):
        expired = time.time() - scored >= 3600 * keep_hours
        if (expired or total > allowed) and queue.reserve(folder.name):
            try:
                shutil.rmtree(folder)
            finally:
                queue.done(folder.name)
            total -= size
