"""The DICOM node: it answers C-ECHO and C-STORE, and keeps its workers going."""

import sqlite3
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.events import Event
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import Verification, uid_to_service_class  # type: ignore[attr-defined]

from pneumokit.clinic.dicom.origin import text_of
from pneumokit.clinic.pacs.agenda import Agenda
from pneumokit.clinic.pacs.delivery import Courier
from pneumokit.clinic.pacs.ledger import Ledger
from pneumokit.clinic.pacs.scoring import Scorer
from pneumokit.clinic.pacs.settings import Settings
from pneumokit.clinic.pacs.sockets import shaking_hands_later, tune_socket
from pneumokit.clinic.pacs.spool import Spool, spool_name, waiting
from pneumokit.errors import UsageError
from pneumokit.imaging.headers import header_of
from pneumokit.imaging.limits import MAX_FILE_BYTES
from pneumokit.imaging.scan import MAKER
from pneumokit.inference.model import Model
from pneumokit.parallel import usable_cores
from pneumokit.progress import log

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_MOST_ASSOCIATIONS = 32
_RETRY_SECONDS = 10
_PLAIN = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)


@contextmanager
def running_node(
    model: Model, settings: Settings, told: Callable[[dict[str, Any]], object] = lambda _: None
) -> Iterator[int]:
    """Listen until the block ends, and give the port. `told` hears each result, on any thread."""
    spool, agenda = Spool(settings.folder), Agenda(settings.quiet_seconds)
    sends = settings.destination is not None
    tls = settings.tls.context(ssl.Purpose.CLIENT_AUTH) if settings.tls.certificate else None
    with ExitStack() as stack:
        stack.callback(spool.claim().release)
        setup = f"{model.file.sha256[:16]} {'sent' if sends else 'silent'}"
        ledger = stack.enter_context(closing(Ledger(settings.folder, setup)))
        for kind in ("delivery", "scoring"):
            ledger.note(kind, None)
        courier = settings.destination and Courier(settings.destination, settings, spool, ledger)

        def tell(result: dict[str, Any]) -> None:
            told(result)
            if courier:
                courier.wake()

        def start(work: Callable[[], None], stop: Callable[[], None]) -> None:
            (thread := threading.Thread(target=work, daemon=True)).start()
            stack.callback(thread.join)
            stack.callback(stop)

        for name in waiting(spool.incoming):
            agenda.add(name)
        if courier:
            start(courier.run, courier.stop)
        scorer = Scorer(model, spool, ledger, sends, tell)
        for _ in range(usable_cores()):
            start(lambda: _work(scorer, agenda), agenda.close)

        entity = _entity(settings)
        stack.callback(entity.shutdown)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, tune_socket),
            (evt.EVT_REQUESTED, _greet, [settings]),
            (evt.EVT_C_STORE, _store, [spool, ledger, agenda]),
        ]
        try:
            address = settings.host, settings.port
            server: Any = entity.start_server(
                address, False, tls and shaking_hands_later(tls), handlers
            )
        except OSError as error:
            raise UsageError(
                f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}."
            ) from error
        yield server.server_address[1]


def _entity(settings: Settings) -> AE:
    # pynetdicom's own log lines can hold a patient's name, and cost time even when unheard.
    _config.LOG_HANDLER_LEVEL = "none"
    entity = AE(settings.title)
    entity.add_supported_context(Verification)
    entity.maximum_pdu_size = 2**20
    entity.maximum_associations = _MOST_ASSOCIATIONS
    return entity


def _greet(event: Event, settings: Settings) -> None:
    caller = event.assoc.requestor
    request: Any = caller.primitive
    if not settings.admits(request.calling_ae_title, caller.address):
        log.info("Turned away %s at %s.", request.calling_ae_title, caller.address)
        event.assoc.acse.send_reject(0x01, 0x01, 0x03)
        event.assoc.kill()
        return
    # Whatever a PACS routes here is taken, since a refusal would block its queue.
    offered: dict[str, list[str]] = {}
    for context in request.presentation_context_definition_list:
        kind = context.abstract_syntax
        if kind == Verification or uid_to_service_class(kind) is StorageServiceClass:
            offered.setdefault(kind, []).extend(context.transfer_syntax)
    # Uncompressed first, or a sender might compress with loss on our account.
    event.assoc.acceptor.supported_contexts = [
        build_context(
            kind, sorted(set(syntaxes), key=lambda s: (s not in _PLAIN, syntaxes.index(s)))
        )
        for kind, syntaxes in offered.items()
    ]


def _store(event: Event, spool: Spool, ledger: Ledger, agenda: Agenda) -> int:
    content = event.encoded_dataset()
    if len(content) > MAX_FILE_BYTES:
        return _OUT_OF_RESOURCES
    header = header_of(content)
    if not (header and text_of(header, "SOPInstanceUID")):
        return _CANNOT_UNDERSTAND
    if "Rows" not in header or text_of(header, "Manufacturer") == MAKER:
        return _SUCCESS
    name = spool_name(header)
    try:
        if not ledger.has(name):
            spool.accept(name, content)
            agenda.add(name)
    except (OSError, sqlite3.Error) as error:
        log.info("An image was refused, as it cannot be stored: %s", error)
        return _OUT_OF_RESOURCES
    return _SUCCESS


def _work(scorer: Scorer, agenda: Agenda) -> None:
    failed = False
    while (names := agenda.take()) is not None:
        try:
            scorer.answer(names)
            if failed:
                scorer.ledger.note("scoring", None)
                failed = False
        except Exception as error:  # Such as a full disk. The images stay, and are tried again.
            failed = True
            reason = (
                str(error) if isinstance(error, OSError | sqlite3.Error) else type(error).__name__
            )
            log.info("A result cannot be stored, and will be tried again: %s", reason)
            agenda.put_off(names, _RETRY_SECONDS)
            with suppress(sqlite3.Error):
                scorer.ledger.note("scoring", reason)
        else:
            agenda.done(names)
            for name in names:
                if (scorer.spool.incoming / name).exists():  # It came again just as it left.
                    agenda.add(name)
