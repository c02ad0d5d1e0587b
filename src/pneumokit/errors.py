"""Failures that a user can put right. The command line shows them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class PneumokitError(Exception):
    """An input failed. The message says which, why, and what to do."""


class UsageError(PneumokitError, ValueError):
    """The request cannot be carried out as it was made."""


class MissingWeightsError(PneumokitError):
    """A recipe asks for pretrained weights that cannot be had."""


class DivergedError(PneumokitError):
    """Training gave numbers that are not finite."""


class UnreadableError(PneumokitError):
    """One file gives no image. The message is the reason, and leaves the path to the caller."""


class NotAnImageError(UnreadableError):
    """A sound file that was never meant to be an image, such as a DICOM report."""


class UnfitError(UnreadableError):
    """Sound CT files that make no axial volume of the chest, such as a scout view."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {error.name}, from the {extra!r} extra. In your clone of pneumokit, run: "
            f'pip install ".[{extra}]"'
        ) from error


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them when none is near."""
    names = sorted(known)
    if nearest := get_close_matches(typed, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names[:30])}." if names else "There are none."
