"""Sending results to the PACS, for as long as that takes."""

import sqlite3
import ssl
import threading
import time
from contextlib import suppress

from pydicom import dcmread, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from pneumokit.clinic.pacs.ledger import Ledger
from pneumokit.clinic.pacs.settings import Peer, Settings
from pneumokit.clinic.pacs.sockets import tune_socket
from pneumokit.clinic.pacs.spool import Spool, waiting
from pneumokit.progress import log

_CLASSES = (uid.Comprehensive3DSRStorage, uid.SecondaryCaptureImageStorage)
_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_ALREADY_THERE = 0x0111
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0
_LINGER = 1.0  # Seconds that an association waits for the next result.


class Courier:
    """`run` on a thread of its own. A result leaves the spool only once the PACS has taken it."""

    def __init__(self, peer: Peer, settings: Settings, spool: Spool, ledger: Ledger) -> None:
        self._peer, self._spool, self._ledger = peer, spool, ledger
        self._tls = None
        if settings.send_tls:
            self._tls = settings.tls.context(ssl.Purpose.SERVER_AUTH), peer.host
        self._entity = AE(settings.title)
        self._entity.connection_timeout = 10
        # One syntax a context, since some peers judge a context by its first syntax alone.
        for kind in _CLASSES:
            for syntax in _SYNTAXES:
                self._entity.add_requested_context(kind, syntax)
        self._news, self._stopped = threading.Event(), threading.Event()
        self._refused: dict[str, tuple[float, str]] = {}
        self._fault: str | None = None

    def wake(self) -> None:
        """There is a new result."""
        self._news.set()

    def stop(self) -> None:
        """Let `run` return."""
        self._stopped.set()
        self._news.set()

    def run(self) -> None:
        """Deliver until stopped. While the PACS is away, try at growing intervals."""
        pause = _FIRST_WAIT
        while not self._stopped.is_set():
            try:
                fault = self._visit() if self._due() else None
            except Exception as error:  # Delivery must outlive anything, and say that it ails.
                fault = f"sending failed ({type(error).__name__})"
            self._report(fault or next((why for _, why in self._refused.values()), None))
            if fault:
                self._stopped.wait(pause)
                pause = min(2 * pause, _LONGEST_WAIT)
            else:
                pause = _FIRST_WAIT
                self._news.wait(1)

    def _due(self) -> list[str]:
        """A refused result waits its turn again, and holds up no other."""
        self._news.clear()
        names, now = waiting(self._spool.outgoing), time.monotonic()
        self._refused = {name: self._refused[name] for name in names if name in self._refused}
        return [name for name in names if self._refused.get(name, (0,))[0] <= now]

    def _visit(self) -> str | None:
        """Send all that is due over one association. Gives the fault, if it broke off."""
        peer = self._peer
        try:
            association = self._entity.associate(
                peer.host,
                peer.port,
                ae_title=peer.title,
                tls_args=self._tls,
                evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
            )
        except OSError:
            return "the PACS's address cannot be found"
        if not association.is_established:
            refused = association.is_rejected or association.rejected_contexts
            return f"the PACS {'refuses the association' if refused else 'cannot be reached'}"
        try:
            while not self._stopped.is_set() and (names := self._due()):
                for name in names:
                    if self._stopped.is_set() or not self._send(association, name):
                        return None if self._stopped.is_set() else "the PACS broke off"
                self._news.wait(_LINGER)
            return None
        finally:
            association.release()

    def _send(self, association: Association, name: str) -> bool:
        """False when the association is lost."""
        path = self._spool.outgoing / name
        try:
            answer = association.send_c_store(dcmread(path))
        except RuntimeError:
            return False
        except Exception as error:
            why = (
                "takes no objects of this kind"
                if isinstance(error, ValueError)
                else "was sent none"
            )
            self._refused[name] = time.monotonic() + _LONGEST_WAIT, f"the PACS {why} ({name})"
            return True
        status = answer.get("Status")
        if status == _ALREADY_THERE or (
            status is not None and code_to_category(status) in ("Success", "Warning")
        ):
            path.unlink()
            return True
        wait = _LONGEST_WAIT if name in self._refused else 4 * _FIRST_WAIT
        why = "gives no answer" if status is None else f"answers {status:04X}"
        self._refused[name] = time.monotonic() + wait, f"the PACS {why} ({name})"
        return status is not None

    def _report(self, fault: str | None) -> None:
        if bool(fault) != bool(self._fault):
            log.info(f"Results are kept, as {fault}." if fault else "Delivery works again.")
        if fault != self._fault:
            with suppress(sqlite3.Error):
                self._ledger.note("delivery", fault)
                self._fault = fault
