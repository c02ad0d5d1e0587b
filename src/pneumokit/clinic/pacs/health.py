"""A node's health: the faults that it records, and the status that another process reads."""

import sqlite3
import threading
import time
from contextlib import closing, suppress
from typing import Any

from pneumokit.clinic.pacs.ledger import Ledger
from pneumokit.clinic.pacs.spool import RESERVE, Spool, is_slice, usable_folder, waiting
from pneumokit.errors import UsageError
from pneumokit.progress import log

_HEARTBEAT = "heartbeat"
_SILENT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 300


class Health:
    """The current faults, by kind. May be shared between threads, and never raises."""

    def __init__(self, spool: Spool, ledger: Ledger, quiet_seconds: float) -> None:
        self._heartbeat, self._ledger = spool.folder / _HEARTBEAT, ledger
        self._notes = {"quiet_seconds": str(quiet_seconds), "refused_stores": "0"}
        self._saved: dict[str, str] = {}
        self._lock = threading.RLock()

    def report(self, kind: str, fault: str | None) -> None:
        """Set the fault of one kind, or clear it with None. Only a change is logged."""
        with self._lock:
            before = self._notes.get(kind)
            if fault == before:
                return
            if fault is None:
                del self._notes[kind]
            else:
                self._notes[kind] = fault
            self.beat()
        if fault is None:
            log.info("The fault in %s has cleared.", kind)
        elif before is None:
            log.info("Fault in %s: %s.", kind, fault)

    def refuse_store(self, reason: str) -> None:
        """Count an image that was answered with a failure."""
        with self._lock:
            self._notes["refused_stores"] = str(int(self._notes["refused_stores"]) + 1)
            self.beat()
        self.report("storing", f"an image was refused, as {reason}")

    def beat(self) -> None:
        """Show that the node lives. While its faults cannot be saved, the heartbeat stops too."""
        with self._lock, suppress(OSError, sqlite3.Error):
            if self._notes != self._saved:
                self._ledger.save_notes(self._notes)
                self._saved = dict(self._notes)
            self._heartbeat.touch(mode=0o600)


def status_of(spool: Spool) -> dict[str, Any]:
    """Health and queue, as any process may ask for them."""
    if not spool.incoming.is_dir():
        raise UsageError(f"No node has run in {spool.folder}. Give its --folder.")
    try:
        with usable_folder(spool.folder), closing(Ledger(spool.folder)) as ledger:
            faults, summary = ledger.notes(), ledger.summary()
    except UsageError as error:
        faults, summary = {"ledger": str(error)}, {}
    quiet, refused = float(faults.pop("quiet_seconds", 0)), int(faults.pop("refused_stores", 0))
    running, free, now = spool.is_claimed(), spool.free_bytes(), time.time()
    waits = {name: now - written / 1e9 for name, written in waiting(spool.incoming).items()}
    for name, seconds in waits.items():
        if seconds > _LONGEST_WAIT_SECONDS + (quiet if is_slice(name) else 0):
            faults.setdefault("queue", f"an image has waited {seconds:.0f} s for its score")
    heartbeat = spool.folder / _HEARTBEAT
    if running and (not heartbeat.exists() or now - heartbeat.stat().st_mtime > _SILENT_SECONDS):
        faults["heartbeat"] = "the node is stuck, or cannot write to its folder"
    if free <= RESERVE:
        faults["disk"] = "the disk is too full to take images"
    return {
        "healthy": running and not faults,
        "running": running,
        "waiting_for_score": len(waits),
        "waiting_for_delivery": len(waiting(spool.outgoing)),
        "longest_wait_seconds": round(max(waits.values(), default=0)),
        "refused_stores": refused,
        "set_aside": len(list(spool.set_aside.glob("*/*.dcm"))),
        "free_megabytes": free // 10**6,
        **summary,
        "faults": faults,
    }
