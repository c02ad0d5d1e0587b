"""Writing to the terminal, or to a pipe whose reader may leave."""

import os
import sys

from pneumokit.progress import printable


def say(line: str = "") -> bool:
    """Print a line of results at once. False when the reader has gone, which is no error."""
    try:
        print(printable(line), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True
