"""The node's files: images that wait for a score, and results that wait for the PACS.

An image is spooled as `IMAGE.TIME.dcm`, and a CT slice as `STUDY-IMAGE.TIME.dcm`, with digests of
its UIDs and the time of its arrival. So one that comes again never overwrites work in hand.
"""

import errno
import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydicom import Dataset

from pneumokit.clinic.storage import private_folder, write_durably
from pneumokit.errors import UsageError
from pneumokit.imaging.dicom.dataset import text_of
from pneumokit.imaging.dicom.headers import header_of
from pneumokit.imaging.dicom.series import is_ct_image
from pneumokit.writing import make_private_folder, private_opener

RESERVE = 2**28  # Bytes left free, so that what was accepted can still get its results.


def digest(*uids: str) -> str:
    """A file name for these UIDs, whatever characters they hold."""
    return hashlib.sha256("|".join(uids).encode(errors="replace")).hexdigest()[:32]


def spool_name(header: Dataset, nanoseconds: int | None = None) -> str:
    """The name for an image that arrives now, or at the given time."""
    uids = [text_of(header, f"{level}InstanceUID") for level in ("Study", "Series", "SOP")]
    image = digest(*uids)
    if is_ct_image(header):  # With its position, as some anonymisers give all slices one UID.
        image = f"{digest(uids[0])}-{digest(*uids, text_of(header, 'ImagePositionPatient'))}"
    return f"{image}.{nanoseconds or time.time_ns():020}.dcm"


def image_of(name: str) -> str:
    """The image's digest in a spooled name, which is the same each time that it is sent."""
    return name.partition(".")[0].rpartition("-")[2]


def job_of(name: str) -> str:
    """The key of the unit of work: a film's own digest, or that of a CT slice's study."""
    return name.partition(".")[0].partition("-")[0]


def is_slice(name: str) -> bool:
    """Whether a spooled image is CT."""
    return "-" in name


class Spool:
    """A node's folder. Its files are the whole of the queue, so a restart goes on from them.

    Attributes:
        incoming: Images that were acknowledged and have no result yet.
        outgoing: Results that the PACS has not yet taken.
        kept: Scored CT slices, in a folder for each study, in case more of it comes.
        set_aside: Images on which the process died, in a folder for each job.
        attempts: A file for each input that is being scored, which only a kill leaves behind.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.incoming = folder / "incoming"
        self.outgoing = folder / "outgoing"
        self.kept = folder / "kept"
        self.set_aside = folder / "set-aside"
        self.attempts = folder / "attempts"

    def claim(self) -> FileLock:
        """Make the folders, keep other nodes out, and drop what a kill left half written."""
        make_private_folder(self.folder)
        # Wait a second, since `is_claimed` holds the lock for a moment.
        lock = FileLock(self.folder / ".lock", timeout=1, thread_local=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise UsageError(f"Another node is using {self.folder}.") from error
        for folder in (self.incoming, self.outgoing, self.kept, self.set_aside, self.attempts):
            for draft in private_folder(folder).glob(".*.dcm"):
                draft.unlink()
        for name, arrival in waiting(self.incoming).items():
            if name.count(".") == 1:  # Format 1 had no time in a name, and no study.
                path = self.incoming / name
                path.rename(path.with_name(spool_name(header_of(path) or Dataset(), arrival)))
        return lock

    def is_claimed(self) -> bool:
        """Whether a node is running here."""
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                return False
        except Timeout:
            return True

    def free_bytes(self) -> int:
        """The free space on its disk."""
        return shutil.disk_usage(self.folder).free

    def accept(self, name: str, content: bytes) -> None:
        """Put an image safely on disk, or raise `OSError`."""
        if self.free_bytes() < len(content) + RESERVE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_durably(self.incoming / name, content)

    def keep(self, path: Path) -> Path:
        """Link an incoming slice into its study's folder, in place of an earlier arrival."""
        link = private_folder(self.kept / job_of(path.name)) / f"{image_of(path.name)}.dcm"
        link.unlink(missing_ok=True)
        link.hardlink_to(path)
        return link

    @contextmanager
    def attempt(self, job: str, image: str) -> Iterator[int]:
        """Mark an input as being scored. Yields how often the process has died on it before."""
        path = self.attempts / f"{job}-{image}"
        try:
            with open(path, "ab", opener=private_opener) as marks:
                deaths = marks.tell()
                marks.write(b".")
            yield deaths
        finally:
            path.unlink(missing_ok=True)

    def suspects(self) -> set[str]:
        """The jobs that were being scored when the last node died."""
        return {job_of(path.name) for path in self.attempts.iterdir()}


@contextmanager
def usable_folder(folder: Path) -> Iterator[None]:
    """Turn a file or database error inside the block into a `UsageError` with the cause."""
    try:
        yield
    except (OSError, sqlite3.Error, UsageError) as error:
        # On a full disk, SQLite reports an I/O error or a damaged file.
        if folder.is_dir() and shutil.disk_usage(folder).free < 2**20:
            cause = "its disk is full"
        elif isinstance(error, UsageError):
            raise
        else:
            cause = str(getattr(error, "strerror", None) or error).lower()
        raise UsageError(
            f"The node cannot use {folder}: {cause}. Put that right, or choose another --folder."
        ) from error


def waiting(folder: Path) -> dict[str, int]:
    """A spool folder's whole files, oldest first, with when each was written in nanoseconds."""
    found = []
    for entry in os.scandir(folder):
        if entry.name[0] != "." and entry.name.endswith(".dcm"):
            with suppress(FileNotFoundError):  # A worker has just finished with it.
                found.append((entry.stat().st_mtime_ns, entry.name))
    return {name: written for written, name in sorted(found)}
