"""The Storage SCU: it sends results to the PACS, for as long as that takes."""

import socket
import ssl
import threading
import time
from contextlib import suppress
from typing import Any

from pydicom import Dataset, dcmread, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from pneumokit.clinic.dicom.results import OBJECT_KINDS
from pneumokit.clinic.pacs.health import Health
from pneumokit.clinic.pacs.settings import Peer, Settings
from pneumokit.clinic.pacs.sockets import tls_failure, tune_socket
from pneumokit.clinic.pacs.spool import Spool, waiting
from pneumokit.progress import log

_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_ALREADY_THERE = 0x0111
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0
_CONNECT_SECONDS = 10
_LINGER = 1.0  # Seconds that an association waits for the next result.


class StorageScu:
    """`run` on a thread of its own. A result leaves the spool only once the PACS has taken it."""

    def __init__(self, peer: Peer, settings: Settings, spool: Spool, health: Health) -> None:
        self._peer, self._spool, self._health = peer, spool, health
        self._tls = None
        if settings.send_tls:
            self._tls = settings.tls.context(ssl.Purpose.SERVER_AUTH), peer.host
        self._entity = AE(settings.title)
        self._entity.connection_timeout = _CONNECT_SECONDS
        # One syntax a context, since some peers judge a context by its first syntax alone.
        for kind in OBJECT_KINDS:
            for sop_class in kind.sop_classes:
                for syntax in _SYNTAXES:
                    self._entity.add_requested_context(sop_class, syntax)
        self._new_result, self._stopped = threading.Event(), threading.Event()
        self._refused: dict[str, tuple[float, str]] = {}
        self._left_out: set[str] = set()

    def wake(self) -> None:
        """There is a new result."""
        self._new_result.set()

    def stop(self) -> None:
        """Let `run` return."""
        self._stopped.set()
        self._new_result.set()

    def run(self) -> None:
        """Deliver until stopped. While the PACS is away, try at growing intervals."""
        pause = _FIRST_WAIT
        while not self._stopped.is_set():
            try:
                fault = self._deliver() if self._due() else None
            except Exception as error:  # Delivery must outlive anything, and report it.
                fault = f"sending failed ({type(error).__name__})"
            self._report(fault)
            if fault:
                self._stopped.wait(pause)
                pause = min(2 * pause, _LONGEST_WAIT)
            else:
                pause = _FIRST_WAIT
                self._new_result.wait(1)

    def _report(self, fault: str | None) -> None:
        refusal = next((why for _, why in self._refused.values()), None)
        self._health.report("delivery", fault or refusal)

    def _due(self) -> list[str]:
        """The results to send now. A refused one waits for its retry, and holds up no other."""
        self._new_result.clear()
        names, now = waiting(self._spool.outgoing), time.monotonic()
        self._refused = {name: self._refused[name] for name in names if name in self._refused}
        return [name for name in names if self._refused.get(name, (0,))[0] <= now]

    def _deliver(self) -> str | None:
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
            return self._association_fault(association)
        try:
            while not self._stopped.is_set() and (names := self._due()):
                for name in names:
                    if self._stopped.is_set() or not self._send(association, name):
                        return None if self._stopped.is_set() else "the PACS broke off"
                self._report(None)  # On a busy day, the association never ends.
                self._new_result.wait(_LINGER)
            return None
        finally:
            association.release()

    def _association_fault(self, association: Association) -> str:
        if association.is_rejected:
            answer: Any = association.acceptor.primitive
            return f"the PACS refuses the association: {answer.reason_str}"
        if association.rejected_contexts:
            return "the PACS takes none of the results' SOP classes"
        # pynetdicom keeps a connection's error to itself, so connect once more to learn it.
        try:
            address = self._peer.host, self._peer.port
            with socket.create_connection(address, _CONNECT_SECONDS) as connection:
                if self._tls:
                    context, host = self._tls
                    with context.wrap_socket(connection, server_hostname=host) as secure:
                        secure.settimeout(1)
                        _wait_for_alert(secure)
        except ssl.SSLError as error:
            return f"TLS with the PACS failed: {tls_failure(error)}"
        except OSError as error:
            return f"the PACS cannot be reached: {str(error.strerror or error).lower()}"
        doubt = "it may refuse our certificate" if self._tls else "it may need --send-tls"
        return f"the PACS takes the connection and gives no association; {doubt}"

    def _send(self, association: Association, name: str) -> bool:
        """C-STORE one result. False when the association is lost."""
        path = self._spool.outgoing / name
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        try:
            result = dcmread(path)
            _choose_sop_class(result, accepted)
            if result.SOPClassUID not in accepted:
                self._cannot_store(name, result.SOPClassUID)
                return True
            status = association.send_c_store(result).get("Status")
        except RuntimeError:
            return False
        except Exception as error:
            self._retry_later(name, f"a spooled result cannot be sent: {type(error).__name__}")
            return True
        if status == _ALREADY_THERE or (
            status is not None and code_to_category(status) in ("Success", "Warning")
        ):
            path.unlink()
            self._refused.pop(name, None)
            return True
        why = "gives no answer" if status is None else f"answers {status:04X}"
        wait = _LONGEST_WAIT if name in self._refused else 4 * _FIRST_WAIT
        self._retry_later(name, f"the PACS {why}", wait)
        return status is not None

    def _cannot_store(self, name: str, sop_class: uid.UID) -> None:
        why = f"the PACS takes no objects of this kind: {sop_class.name}"
        if not any(kind.optional and sop_class in kind.sop_classes for kind in OBJECT_KINDS):
            self._retry_later(name, why)
            return
        (self._spool.outgoing / name).unlink()
        if sop_class not in self._left_out:
            self._left_out.add(sop_class)
            log.warning("Results go without one of their objects, since %s.", why)

    def _retry_later(self, name: str, why: str, seconds: float = _LONGEST_WAIT) -> None:
        self._refused[name] = time.monotonic() + seconds, f"{why} ({name})"


def _wait_for_alert(connection: ssl.SSLSocket) -> None:
    """In TLS 1.3, a server refuses a client's certificate only after the handshake."""
    with suppress(TimeoutError, ConnectionError):
        connection.recv(1)


def _choose_sop_class(result: Dataset, accepted: set[Any]) -> None:
    """Relabel an object, and its predecessors, as the simplest SOP class that a PACS takes."""
    for kind in OBJECT_KINDS:
        usable = [uid.UID(sop_class) for sop_class in kind.sop_classes if sop_class in accepted]
        if result.SOPClassUID in kind.sop_classes and usable:
            if result.SOPClassUID not in usable:
                result.SOPClassUID = result.file_meta.MediaStorageSOPClassUID = usable[0]
            for study in result.get("PredecessorDocumentsSequence", ()):
                document = study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
                if document.ReferencedSOPClassUID not in usable:
                    document.ReferencedSOPClassUID = usable[0]
