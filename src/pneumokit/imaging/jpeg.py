"""Decoding JPEG strictly. Left alone, libjpeg fills what a stream lacks with grey."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from pneumokit.errors import UnreadableError

END = b"\xff\xd9"
CUT_SHORT = "the compressed pixel data is damaged or cut short"
_DAMAGE = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)
# Coded data, also after every restart marker, for a stream that stops just before one.
_FILLER = b"".join(bytes([*range(1, 255), 0xFF, 0xD0 + number % 8]) for number in range(9))


def strict_grey(stream: bytes, width: int, height: int) -> NDArray[np.uint8] | None:
    """An 8-bit stream's greys at the least of libjpeg's scales that gives this size.

    None where the strict decoder cannot judge: another kind of JPEG, or a harmless quirk.
    """
    try:
        pixels = simplejpeg.decode_jpeg(stream, "GRAY", min_width=width, min_height=height)
    except ValueError as error:
        if "memory" in str(error):
            raise MemoryError from error
        if _DAMAGE.search(str(error)):
            raise UnreadableError(CUT_SHORT) from error
        return None
    return np.asarray(pixels[..., 0])


def check_whole(
    stream: bytes, pixels: NDArray[Any], decode: Callable[[bytes], NDArray[Any]]
) -> None:
    """Refuse a stream whose `pixels` change when more data follows it: a whole one needs none."""
    end = stream.find(END, _first_scan(stream))
    if end < 0 or not np.array_equal(pixels, decode(stream[:end] + _FILLER + END)):
        raise UnreadableError(CUT_SHORT)


def _first_scan(stream: bytes) -> int:
    """Where the headers end. They may hold a thumbnail, with an end marker of its own."""
    place, marker = 2, re.compile(rb"\xff([\xc0-\xfe])(..)", re.DOTALL)
    while (segment := marker.search(stream, place)) and segment[1] != b"\xda":
        place = segment.start(2) + int.from_bytes(segment[2])
    return place
