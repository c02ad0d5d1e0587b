"""The node's files: images that wait for a score, and results that wait for the PACS."""

import errno
import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydicom import Dataset

from pneumokit.clinic.dicom.origin import text_of
from pneumokit.clinic.pacs.ledger import Ledger
from pneumokit.clinic.storage import private_folder, write_durably
from pneumokit.errors import UsageError
from pneumokit.imaging.series import is_ct_image

_RESERVE = 2**28  # Bytes left free, so that what was accepted can still get its results.


def spool_name(header: Dataset) -> str:
    """`IMAGE.dcm` for a film and `SERIES-IMAGE.dcm` for a CT slice, as digests of the UIDs."""
    study, series, image = (
        text_of(header, f"{level}InstanceUID") for level in ("Study", "Series", "SOP")
    )

    def digest(*parts: str) -> str:
        return hashlib.sha256("|".join(parts).encode(errors="replace")).hexdigest()[:32]

    name = f"{digest(study, series, image)}.dcm"
    return f"{digest(study, series)}-{name}" if is_ct_image(header) else name


def series_of(name: str) -> str:
    """The series that a spooled CT slice belongs to, or an empty string for a film."""
    return name.rpartition("-")[0]


@dataclass(frozen=True)
class Spool:
    """Its files are the whole of the node's queue, so a restart goes on from them."""

    folder: Path

    @property
    def incoming(self) -> Path:
        """Images that were acknowledged and have no result yet."""
        return self.folder / "incoming"

    @property
    def outgoing(self) -> Path:
        """Results that the PACS has not yet taken."""
        return self.folder / "outgoing"

    def claim(self) -> FileLock:
        """Make the folders, keep other nodes out, and drop what a kill left half written."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A moment's patience, since `status` takes the lock too.
        lock = FileLock(self.folder / ".lock", timeout=1, thread_local=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise UsageError(f"Another node is using {self.folder}.") from error
        for folder in (self.incoming, self.outgoing):
            for draft in private_folder(folder).glob(".*.dcm"):
                draft.unlink()
        return lock

    def accept(self, name: str, content: bytes) -> None:
        """Put an image safely on disk, or raise `OSError`."""
        if shutil.disk_usage(self.folder).free < len(content) + _RESERVE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_durably(self.incoming / name, content)

    def status(self) -> dict[str, Any]:
        """Health and queue, as any process may ask for them."""
        if not self.incoming.is_dir():
            raise UsageError(f"No node has run in {self.folder}. Give its --folder.")
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                running = False
        except Timeout:
            running = True
        ledger = Ledger(self.folder)
        found = ledger.summary()
        ledger.close()
        free = shutil.disk_usage(self.folder).free
        return {
            "healthy": running and not found["faults"] and free > _RESERVE,
            "running": running,
            "waiting_for_score": len(waiting(self.incoming)),
            "waiting_for_delivery": len(waiting(self.outgoing)),
            "free_megabytes": free // 10**6,
            **found,
        }


def waiting(folder: Path) -> list[str]:
    """The names of a spool folder's whole files."""
    return [
        entry.name
        for entry in os.scandir(folder)
        if entry.name[0] != "." and entry.name.endswith(".dcm")
    ]
