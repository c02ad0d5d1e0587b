"""Which spooled images to score next."""

import threading
import time
from collections import deque
from collections.abc import Iterable

from pneumokit.clinic.pacs.spool import series_of


class Agenda:
    """A film is due at once, and a CT series when no slice of it has come for a while."""

    def __init__(self, quiet_seconds: float) -> None:
        self._quiet = quiet_seconds
        self._change = threading.Condition()
        self._known: set[str] = set()
        self._films: deque[str] = deque()
        self._later: dict[str, tuple[float, list[str]]] = {}
        self._closed = False

    def add(self, name: str) -> None:
        """Take note of a spooled image, unless it is already waiting or being scored."""
        with self._change:
            if name in self._known:
                return
            self._known.add(name)
            if series_of(name):
                self.put_off([name], self._quiet)
            else:
                self._films.append(name)
                self._change.notify()

    def put_off(self, names: list[str], seconds: float) -> None:
        """Make a film, or slices with the rest of their series, due after `seconds`."""
        with self._change:
            key = series_of(names[0]) or names[0]
            _, together = self._later.get(key, (0, []))
            together += names
            self._later[key] = time.monotonic() + seconds, together
            self._change.notify()

    def take(self) -> list[str] | None:
        """Wait for a film or a whole series. None once the agenda is closed."""
        with self._change:
            while not self._closed:
                soonest = min(self._later, key=lambda key: self._later[key][0], default=None)
                wait = None if soonest is None else self._later[soonest][0] - time.monotonic()
                if soonest is not None and wait is not None and wait <= 0:
                    return self._later.pop(soonest)[1]
                if self._films:
                    return [self._films.popleft()]
                self._change.wait(wait)
            return None

    def done(self, names: Iterable[str]) -> None:
        """Forget images that have left the spool."""
        with self._change:
            self._known.difference_update(names)

    def close(self) -> None:
        """Send every waiting worker home."""
        with self._change:
            self._closed = True
            self._change.notify_all()
