"""The largest inputs that are read. Each is checked from the header, before decoding."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import count

from pneumokit.errors import UnreadableError

MAX_FILE_BYTES = 2**30
MAX_PIXELS = 80_000_000
MAX_FRAMES = 5_000
MEMORY_BUDGET = 2**30
"""Bytes for all decoding in flight, whatever the number of cores. One job at a time may pass it."""

# Bytes held by each `reserve`, keyed by the serial numbers of its enclosing calls, then its own.
_shares: dict[tuple[int, ...], int] = {}
_enclosing: ContextVar[tuple[int, ...]] = ContextVar("enclosing", default=())
_serials = count()
_changed = threading.Condition()
_queue = threading.Lock()


def check_bytes(size: int) -> None:
    """Refuse a file, or the inflated content of one, that is past the limit."""
    if size > MAX_FILE_BYTES:
        raise UnreadableError(f"the file holds more than the limit of {MAX_FILE_BYTES >> 20} MiB")


def check_shape(width: int, height: int, frames: int = 1) -> None:
    """Refuse an image that has no pixels, or too many."""
    if min(width, height) < 1:
        raise UnreadableError("the image has no pixels")
    if width * height > MAX_PIXELS:
        raise UnreadableError(
            f"{width} x {height} is past the limit of {MAX_PIXELS // 10**6} million pixels"
        )
    if frames > MAX_FRAMES:
        raise UnreadableError(f"{frames} frames is past the limit of {MAX_FRAMES}")


@contextmanager
def reserve(nbytes: int) -> Iterator[None]:
    """Hold `nbytes` of `MEMORY_BUDGET`, waiting until there is room.

    A job larger than the budget runs alone. Calls may nest, also across `parallel.in_order`.
    """
    outer = _enclosing.get()

    def may_start() -> bool:
        # The oldest job never waits for room, so one always finishes and frees some.
        oldest = min(_shares, key=lambda share: (*share, math.inf), default=outer)
        return oldest == outer or sum(_shares.values()) + nbytes <= MEMORY_BUDGET

    # New jobs wait in line, so that small ones cannot starve a large one.
    with nullcontext() if outer else _queue, _changed:
        _changed.wait_for(may_start)
        share = (*outer, next(_serials))
        _shares[share] = nbytes
    token = _enclosing.set(share)
    try:
        yield
    finally:
        with _changed:
            del _shares[share]
            _changed.notify_all()
        _enclosing.reset(token)
