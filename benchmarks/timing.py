"""Timing whole programs from outside."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PNEUMOKIT = [sys.executable, "-m", "pneumokit"]


@dataclass(frozen=True)
class Timed:
    seconds: float
    mebibytes: float
    output: str


def timed(*command: object, may_fail: bool = False) -> Timed:
    """Wall time, peak memory and standard output. Linux only."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status and not may_fail:
            raise SystemExit(errors.read())
        return Timed(seconds, usage.ru_maxrss / 1024, output.read())


def linked(folder: Path, films: list[Path], count: int) -> Path:
    """A folder of `count` links to `films`, taken in turn."""
    folder.mkdir()
    for number in range(count):
        film = films[number % len(films)]
        (folder / f"{number}{film.suffix}").symlink_to(film.absolute())
    return folder
