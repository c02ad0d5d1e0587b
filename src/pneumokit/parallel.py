"""Work spread over the cores, with results in input order and a bounded amount in flight."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def usable_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_order(work: Callable[[Job], Outcome], jobs: Iterable[Job]) -> Generator[Outcome, None, None]:
    """Like `map`, on threads: the decoders and ONNX Runtime release the interpreter lock."""
    workers = min(usable_cores(), 32)
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Outcome]] = deque()
    try:
        for job in jobs:
            # In the caller's context, so that work counts within its share of memory.
            pending.append(pool.submit(copy_context().run, work, job))
            while pending and (len(pending) >= 4 * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
