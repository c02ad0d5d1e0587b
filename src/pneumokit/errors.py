"""Failures that a user can put right. The command line shows them without a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

NO_MEMORY = "there is not enough memory; close other programs, or use a larger machine"
# Libraries in C report a failed allocation in their own words.
_FAILED_ALLOCATION = re.compile(
    r"(unable to|failed to|cannot|can't) allocate|(out of|insufficient|not enough) memory|"
    r"bad_alloc|MemoryError|can't start new thread|failed to map segment|Error -4 while",
    re.IGNORECASE,
)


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


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether too little memory caused this error, however a library has wrapped it."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or _FAILED_ALLOCATION.search(str(error)):
        return True
    return is_out_of_memory(error.__cause__ or error.__context__)


def unreadable(error: Exception, otherwise: str) -> UnreadableError:
    """The true cause of a failure to read a file, or `otherwise` where the file is at fault."""
    if is_out_of_memory(error):
        return UnreadableError(NO_MEMORY)
    if isinstance(error, UnreadableError):
        return type(error)(str(error))
    if isinstance(error, OSError) and error.errno and error.filename:
        return UnreadableError(str(error.strerror).lower())
    # Decoders fail in countless ways, and their messages may quote a patient's header.
    return UnreadableError(otherwise)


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
