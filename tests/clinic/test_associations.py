"""What the conformance statement says of associations, classes and failures."""

import inspect
import logging
import socket
import ssl
import time

import pytest
from clinic_making import certificate, film, free_port, needs, peer, store, until
from pydicom import uid
from pynetdicom import AE
from pynetdicom.sop_class import Verification
from pynetdicom.transport import AssociationSocket

from pneumokit.clinic.pacs import sockets, storage_scp
from pneumokit.clinic.pacs.health import status_of
from pneumokit.clinic.pacs.node import running_node
from pneumokit.clinic.pacs.settings import Peer, Settings, Tls
from pneumokit.clinic.pacs.spool import Spool
from pneumokit.progress import log

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture
def logged(caplog):
    log.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, log.name):
        yield caplog
    log.removeHandler(caplog.handler)


def idle_association(port):
    caller = AE()
    caller.add_requested_context(Verification)
    return caller.associate("127.0.0.1", port)


def delivery_fault(model, settings, tls=None):
    with running_node(model, settings) as port:
        assert store(port, film(), tls=tls) == [0]
        return until(lambda: status_of(Spool(settings.folder))["faults"].get("delivery"))


def test_port_checks_take_no_slot(bundled, tmp_path, monkeypatch):
    monkeypatch.setattr(storage_scp, "_SECONDS_FOR_A_SLOT", 0)
    with running_node(bundled, Settings(tmp_path, port=0)) as port:
        for _ in range(40):
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.01)
        assert store(port, film()) == [0]


def test_idle_associations_make_room_and_a_refusal_is_told(bundled, tmp_path, monkeypatch, logged):
    monkeypatch.setattr(storage_scp, "_MOST_ASSOCIATIONS", 2)
    with running_node(bundled, Settings(tmp_path, port=0)) as port:
        idle = [idle_association(port), idle_association(port)]
        with monkeypatch.context() as patch:
            patch.setattr(storage_scp, "_SECONDS_FOR_A_SLOT", 0)
            assert store(port, film()) == [None]
        assert "Turned away SENDER" in logged.text
        assert "associations" in status_of(Spool(tmp_path))["faults"]
        assert store(port, film()) == [0]
        until(lambda: any(one.is_aborted for one in idle))


@pytest.mark.parametrize(
    "sop_class",
    ["1.2.826.0.1.3680043.8.498.1", "1.2.840.10008.5.1.4.1.1.12.3"],
    ids=["private", "retired"],
)
def test_any_storage_class_is_scored(bundled, tmp_path, sop_class):
    results = []
    with running_node(bundled, Settings(tmp_path, port=0), results.append) as port:
        assert store(port, film(SOPClassUID=sop_class)) == [0]
        assert until(lambda: results)[0]["status"] == "assessed"


@pytest.mark.parametrize("taken", [uid.ComprehensiveSRStorage, uid.Comprehensive3DSRStorage])
def test_a_report_goes_in_the_plainest_class_that_the_pacs_takes(bundled, tmp_path, taken):
    with (
        peer(classes={taken, uid.Comprehensive3DSRStorage}) as (pacs, stored),
        running_node(bundled, Settings(tmp_path, port=0, destination=pacs)) as port,
    ):
        store(port, film())
        assert until(lambda: stored)[0].SOPClassUID == taken


def test_a_pacs_that_is_away_is_told_from_one_that_takes_nothing(bundled, tmp_path):
    away = Peer("PACS", "127.0.0.1", free_port())
    assert "refused" in delivery_fault(bundled, Settings(tmp_path, port=0, destination=away))
    with peer(classes=[uid.CTImageStorage]) as (pacs, _):
        fault = delivery_fault(bundled, Settings(tmp_path, port=0, destination=pacs))
    assert "none of the results' SOP classes" in fault


@needs("openssl")
def test_a_refused_certificate_is_named_as_the_cause(bundled, tmp_path, logged):
    tls = Tls(*certificate(tmp_path))
    with peer(tls=tls.context(ssl.Purpose.CLIENT_AUTH)) as (pacs, _):
        settings = Settings(tmp_path / "a", port=0, destination=pacs, send_tls=True)
        assert "its certificate is refused: self" in delivery_fault(bundled, settings)
    with running_node(bundled, Settings(tmp_path / "b", port=0, tls=tls)) as port:
        assert store(port, film(), tls=ssl.create_default_context()) == [None]
        until(lambda: "TLS with 127.0.0.1 failed: tlsv1 alert unknown ca" in logged.text)


def test_pynetdicom_still_needs_our_recv_and_still_calls_it(bundled, tmp_path, monkeypatch):
    assert "4096" in inspect.getsource(AssociationSocket.recv)
    lengths, receive = [], sockets._receive

    def counted(connection, address, length):
        lengths.append(length)
        return receive(connection, address, length)

    monkeypatch.setattr(sockets, "_receive", counted)
    with running_node(bundled, Settings(tmp_path, port=0)) as port:
        assert store(port, image := film()) == [0]
    assert max(lengths) > len(image.PixelData)


@needs("openssl")
def test_pynetdicom_still_shakes_hands_as_it_accepts(tmp_path):
    context, options = Tls(*certificate(tmp_path)).context(ssl.Purpose.CLIENT_AUTH), []
    wrap = context.wrap_socket
    context.wrap_socket = lambda *given, **named: options.append(named) or wrap(*given, **named)
    with peer(tls=context) as (pacs, _), socket.create_connection((pacs.host, pacs.port)):
        assert until(lambda: options) == [{"server_side": True}]
