"""Telling whole JPEG streams from short ones, whose missing part a decoder would make up."""

import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from pneumokit.errors import UnreadableError

END = b"\xff\xd9"
_TILE_PART = b"\xff\x90\x00\x0a"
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


def check_scans(stream: bytes, components: int) -> None:
    """Refuse a progressive stream that stops between two scans, which leaves only a blur."""
    start = _first_scan(stream)
    finished = 0
    for scan in re.finditer(rb"\xff\xda\x00", stream[start : stream.find(END, start)]):
        header = stream[start + scan.end() : start + scan.end() + 16]
        first, last, approximation = header[header[0] - 4 : header[0] - 1]
        if approximation & 0x0F == 0:
            finished += header[1] * (last - first + 1)
    if finished < 64 * components:
        raise UnreadableError(CUT_SHORT)


def check_tiles(stream: bytes) -> None:
    """Refuse a JPEG 2000 stream that stops between two tiles, or two parts of one."""
    size = stream.index(b"\xff\x4f\xff\x51") + 8
    width, height, _, _, across, down, left, top = struct.unpack_from(">8I", stream, size)
    tiles = -((left - width) // across) * -((top - height) // down)
    found: dict[int, int] = {}
    stated: dict[int, int] = {}
    place = stream.find(_TILE_PART, size)
    while stream.startswith(_TILE_PART, place):
        tile, length, _, parts = struct.unpack_from(">HIBB", stream, place + 4)
        found[tile], stated[tile] = found.get(tile, 0) + 1, parts
        place += length or len(stream)
    if len(found) < tiles or any(found[tile] < stated[tile] for tile in found):
        raise UnreadableError(CUT_SHORT)


def _first_scan(stream: bytes) -> int:
    """Where the headers end. They may hold a thumbnail, with an end marker of its own."""
    place, marker = 2, re.compile(rb"\xff([\xc0-\xfe])(..)", re.DOTALL)
    while (segment := marker.search(stream, place)) and segment[1] != b"\xda":
        place = segment.start(2) + int.from_bytes(segment[2])
    return place
