"""Writing to the terminal, or to a pipe whose reader may leave."""

import logging
import os
import re
import sys

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from files and tables, with the characters that would steer a terminal spelled out."""
    return _CONTROLS.sub(lambda match: repr(match.group())[1:-1], text)


def say(line: str = "") -> bool:
    """Print a line of results at once. False when the reader has gone, which is no error."""
    try:
        print(printable(line), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


class LogLines(logging.Handler):
    """Log to whatever standard error is now, so that lines appear above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        for line in record.getMessage().splitlines():
            print(printable(line), file=sys.stderr, flush=True)
