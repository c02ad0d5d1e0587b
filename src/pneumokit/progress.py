"""Progress and log lines, on standard error."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import TypeVar

Step = TypeVar("Step")

_QUIET_SECONDS = 0.7
_SECONDS_BETWEEN_LINES = 30
# Control characters, line separators, and the marks that change the direction of text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text from files and tables, with the characters that would steer a display spelled out."""
    return _CONTROLS.sub(lambda match: repr(match.group())[1:-1], text)


class _Lines(logging.Handler):
    """Log to whatever standard error is now, so that lines appear above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        for line in record.getMessage().splitlines():
            with suppress(OSError, ValueError):  # A full or closed log must not stop the work.
                print(printable(line), file=sys.stderr, flush=True)


# Shown from Python too: what was skipped must never go unsaid. Raise the level to silence it.
log = logging.getLogger("pneumokit")
log.addHandler(_Lines())
log.setLevel(log.level or logging.INFO)
log.propagate = False


def track(steps: Iterable[Step], description: str, total: int) -> Iterator[Step]:
    """Pass `steps` on, with a bar on a terminal once the work proves long, else with log lines."""
    started = reported = time.monotonic()
    terminal = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    bar = None
    with ExitStack() as stack:
        for done, step in enumerate(steps, 1):
            yield step
            now = time.monotonic()
            if terminal and bar is None and now - started > _QUIET_SECONDS and done < total:
                from rich.console import Console
                from rich.progress import MofNCompleteColumn, Progress

                bar = Progress(
                    *Progress.get_default_columns(),
                    MofNCompleteColumn(),
                    console=Console(file=sys.stderr, soft_wrap=True),
                    transient=True,
                    redirect_stdout=sys.stdout.isatty(),
                )
                stack.enter_context(bar).add_task(description, total=total, completed=done)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)
            elif now - reported > _SECONDS_BETWEEN_LINES:
                log.info("%s: %d of %d", description, done, total)
                reported = now
