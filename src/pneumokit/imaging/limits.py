"""The largest inputs that are read. Each is checked from the header, before decoding."""

from pneumokit.errors import UnreadableError

MAX_FILE_BYTES = 2**30
MAX_PIXELS = 80_000_000
MAX_FRAMES = 5_000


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
