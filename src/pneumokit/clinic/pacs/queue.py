"""Which spooled images to score next."""

import heapq
import threading
import time
from collections.abc import Iterable

from pneumokit.clinic.pacs.spool import is_slice, job_of


class ScoringQueue:
    """A job is a film, due at once, or a CT study, due after `quiet_seconds` with no new slice.

    Only one worker has a job at a time. The `suspects` were being scored when a node died. They go
    first and one by one, so that another crash is counted only against the job that caused it.
    """

    def __init__(
        self, quiet_seconds: float, names: Iterable[str] = (), suspects: Iterable[str] = ()
    ) -> None:
        self._quiet = quiet_seconds
        self._change = threading.Condition()
        self._names: dict[str, list[str]] = {}
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # With stale entries, which `_due` tells apart.
        self._busy: set[str] = set()
        self._closed = False
        for name in names:
            self.add(name)
        self._suspects = set(suspects) & set(self._names)

    def add(self, name: str, delay: float = 0) -> None:
        """Queue a spooled image. A slice restarts its study's wait."""
        job = job_of(name)
        with self._change:
            self._names.setdefault(job, []).append(name)
            self._due[job] = time.monotonic() + max(delay, self._quiet if is_slice(name) else 0)
            self._schedule(job)

    def take(self) -> list[str] | None:
        """Wait for a job's images, oldest first. None once the queue is closed."""
        with self._change:
            while not self._closed:
                job, wait = self._next()
                if job is not None:
                    self._busy.add(job)
                    del self._due[job]
                    return sorted(self._names.pop(job))
                self._change.wait(wait)
            return None

    def reserve(self, job: str) -> bool:
        """Keep workers from a job until `done`. False if it is waiting or being scored."""
        with self._change:
            if job in self._busy or job in self._names:
                return False
            self._busy.add(job)
            return True

    def done(self, job: str) -> None:
        """Let a job be taken again, if images have come for it meanwhile."""
        with self._change:
            self._busy.discard(job)
            self._suspects.discard(job)
            self._schedule(job)

    def close(self) -> None:
        """Let every waiting worker return."""
        with self._change:
            self._closed = True
            self._change.notify_all()

    def _schedule(self, job: str) -> None:
        if job in self._due:
            heapq.heappush(self._heap, (self._due[job], job))
        self._change.notify_all()

    def _next(self) -> tuple[str | None, float | None]:
        """A job to take now, or else the seconds until one is due."""
        if self._suspects:
            return None if self._busy else min(self._suspects), None
        while self._heap:
            due, job = self._heap[0]
            if self._due.get(job) == due and job not in self._busy:
                wait = due - time.monotonic()
                return (job, None) if wait <= 0 else (None, wait)
            heapq.heappop(self._heap)
        return None, None
