"""The Storage SCP: it answers C-ECHO and C-STORE, and spools what it is sent."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, build_context, evt, register_uid
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import Verification, uid_to_service_class  # type: ignore[attr-defined]

from pneumokit.clinic.pacs.health import Health
from pneumokit.clinic.pacs.queue import ScoringQueue
from pneumokit.clinic.pacs.settings import Settings
from pneumokit.clinic.pacs.sockets import (
    IDLE_SECONDS,
    hang_up,
    tune_socket,
    with_deferred_handshake,
)
from pneumokit.clinic.pacs.spool import Spool, spool_name
from pneumokit.errors import UsageError
from pneumokit.imaging.dicom.dataset import text_of
from pneumokit.imaging.dicom.headers import header_of
from pneumokit.imaging.limits import MAX_FILE_BYTES
from pneumokit.imaging.scan import MAKER
from pneumokit.progress import log

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_UNKNOWN_CALLER, _LIMIT_EXCEEDED = (0x01, 0x01, 0x03), (0x02, 0x03, 0x02)
_MOST_ASSOCIATIONS = 32
_REQUEST_SECONDS = 10
_IDLE_SECONDS_WHEN_FULL = 2
_SECONDS_FOR_A_SLOT = 5
_PLAIN = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)


@dataclass(frozen=True, eq=False)
class StorageScp:
    """Success is answered only once an image is on disk and in the queue."""

    settings: Settings
    spool: Spool
    queue: ScoringQueue
    health: Health

    @contextmanager
    def listening(self) -> Iterator[int]:
        """Listen until the block ends, and give the port."""
        settings, tls = self.settings, None
        if settings.tls.certificate:
            tls = with_deferred_handshake(settings.tls.context(ssl.Purpose.CLIENT_AUTH))
        # pynetdicom's own log lines can hold a patient's name, and cost time even when unheard.
        _config.LOG_HANDLER_LEVEL = "none"
        entity = AE(settings.title)
        entity.add_supported_context(Verification)
        entity.maximum_pdu_size = 2**20
        entity.acse_timeout, entity.network_timeout = _REQUEST_SECONDS, IDLE_SECONDS
        # Its own limit counts connections that have closed, so `_wait_for_slot` keeps ours.
        entity.maximum_associations = 2**31
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, tune_socket),
            (evt.EVT_REQUESTED, self._negotiate),
            (evt.EVT_C_STORE, self._store),
        ]
        try:
            server: Any = entity.start_server((settings.host, settings.port), False, tls, handlers)
        except OSError as error:
            raise UsageError(
                f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}."
            ) from error
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            for association in entity.active_associations:
                hang_up(association)

    def _negotiate(self, event: Event) -> None:
        association = event.assoc
        request: Any = association.requestor.primitive
        title, address = request.calling_ae_title, association.requestor.address
        if not self.settings.admits(title, address):
            log.info("Turned away %s at %s.", title, address)
            return _reject(association, _UNKNOWN_CALLER)
        if not _wait_for_slot(association.ae):
            log.info("Turned away %s at %s, as every association is busy.", title, address)
            self.health.report("associations", f"all {_MOST_ASSOCIATIONS} were busy for a caller")
            return _reject(association, _LIMIT_EXCEEDED)
        self.health.report("associations", None)
        # Whatever a PACS routes here is taken, since a refusal would block its queue.
        offered: dict[str, list[str]] = {}
        for context in request.presentation_context_definition_list:
            if context.abstract_syntax == Verification or _serve_storage(context.abstract_syntax):
                offered.setdefault(context.abstract_syntax, []).extend(context.transfer_syntax)
        # Uncompressed first, or a sender might compress with loss on our account.
        association.acceptor.supported_contexts = [
            build_context(
                kind, sorted(set(syntaxes), key=lambda s: (s not in _PLAIN, syntaxes.index(s)))
            )
            for kind, syntaxes in offered.items()
        ]
        return None

    def _store(self, event: Event) -> int:
        content = event.encoded_dataset()
        if len(content) > MAX_FILE_BYTES:
            self.health.refuse_store("it is too large")
            return _OUT_OF_RESOURCES
        header = header_of(content)
        if not (header and text_of(header, "SOPInstanceUID")):
            self.health.refuse_store("it has no readable header with an instance UID")
            return _CANNOT_UNDERSTAND
        if "Rows" not in header or text_of(header, "Manufacturer") == MAKER:
            return _SUCCESS
        name = spool_name(header)
        try:
            self.spool.accept(name, content)
        except OSError as error:
            self.health.refuse_store(f"it cannot be stored: {error.strerror}")
            return _OUT_OF_RESOURCES
        self.queue.add(name)
        self.health.report("storing", None)
        return _SUCCESS


def _reject(association: Association, reason: tuple[int, int, int]) -> None:
    association.acse.send_reject(*reason)
    association.kill()


def _wait_for_slot(entity: AE) -> bool:
    """While every slot is taken, idle associations are aborted sooner, to make room."""
    deadline = time.monotonic() + _SECONDS_FOR_A_SLOT
    while True:
        established = [one for one in entity.active_associations if one.is_established]
        has_room = len(established) < _MOST_ASSOCIATIONS
        finished = has_room or time.monotonic() > deadline
        for association in established:
            association.network_timeout = IDLE_SECONDS if finished else _IDLE_SECONDS_WHEN_FULL
        if finished:
            return has_room
        time.sleep(0.05)


def _serve_storage(sop_class: UID) -> bool:
    """Whether this is a storage class. pynetdicom must be told of private and retired ones."""
    if issubclass(uid_to_service_class(sop_class), StorageServiceClass):
        return True
    if not (sop_class.is_valid and (not sop_class.keyword or "Storage" in sop_class.keyword)):
        return False
    if "Commitment" in sop_class.keyword:
        return False
    register_uid(sop_class, f"Storage_{sop_class.replace('.', '_')}", StorageServiceClass)
    return True
