import csv
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
from collections import Counter
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import pydicom
import pytest
from clinic_making import (
    Orthanc,
    certificate,
    film,
    free_port,
    names_the_patient,
    needs,
    started,
    until,
)
from making import chest, ct_slices, phantom, run, save_dicom
from pydicom import uid
from pynetdicom import AE, evt

import pneumokit
from pneumokit.clinic.pacs.node import running_node
from pneumokit.clinic.pacs.settings import Caller, Peer, Settings, Tls
from pneumokit.clinic.pacs.spool import Spool

pytestmark = needs("storescu")
RESULT_CLASSES = (uid.Comprehensive3DSRStorage, uid.SecondaryCaptureImageStorage)


def store(port, *datasets, title="SENDER", tls=None):
    """Each over an association of its own. Gives the statuses, or None where it is turned away."""
    statuses = []
    for dataset in datasets:
        sender = AE(title)
        sender.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
        association = sender.associate("127.0.0.1", port, tls_args=tls and (tls, "127.0.0.1"))
        statuses.append(
            association.send_c_store(dataset).Status if association.is_established else None
        )
        association.release()
    return statuses


@contextmanager
def peer(answer=lambda _: 0, classes=RESULT_CLASSES, tls=None):
    """A PACS that takes only implicit VR. Gives its address, and what it has stored."""
    stored = []

    def take(event):
        assert event.context.transfer_syntax == uid.ImplicitVRLittleEndian
        if (status := answer(event.dataset)) == 0:
            stored.append(event.dataset)
        return status

    entity = AE("PACS")
    for kind in classes:
        entity.add_supported_context(kind, uid.ImplicitVRLittleEndian)
    server = entity.start_server(("127.0.0.1", 0), False, tls, [(evt.EVT_C_STORE, take)])
    yield Peer("PACS", "127.0.0.1", server.server_address[1]), stored
    entity.shutdown()


def routed(pacs):
    jobs = pacs.api.get("/jobs?expand").json()
    return sum(job["Content"]["CountOperations"] for job in jobs if job["State"] == "Success")


def is_drained(folder):
    return not list(folder.glob("*/*.dcm"))


@needs("Orthanc")
def test_every_acknowledged_film_gets_one_result_through_a_kill_and_an_outage(tmp_path):
    small = chest()[::2, ::2]
    paths = [save_dicom(tmp_path / "films" / f"{n}.dcm", film(small)) for n in range(500)]
    pacs, folder = Orthanc(tmp_path / "orthanc"), tmp_path / "node"
    node = ["pacs", "--port", 0, "--folder", folder, "--send-to", f"ORTHANC@127.0.0.1:{pacs.port}"]

    def send(port, files):
        command = ["storescu", "-v", "127.0.0.1", str(port), *files]
        with (tmp_path / "sent.log").open("w") as log:
            return subprocess.Popen(
                command, stderr=log, stdout=log, env=os.environ | {"TCP_NODELAY": "1"}
            )

    def acknowledged():
        return (tmp_path / "sent.log").read_text().count("Response (Success)")

    with pacs, started(tmp_path / "1.log", *node) as first:
        sender = send(first.port, paths)
        until(lambda: acknowledged() >= 200 and pacs.count() >= 10)
        first.kill()
        sender.wait()
    assert (done := acknowledged()) < 500
    with started(tmp_path / "2.log", *node) as second:
        # Only films that were never acknowledged need sending again; a few others are too.
        assert send(second.port, paths[:5] + paths[done:]).wait() == 0
        until(lambda: Spool(folder).status()["faults"])
        health = run("pacs", "--status", "--folder", folder)
        assert health.returncode == 1
        assert json.loads(health.stdout)["waiting_for_delivery"] > 0
        with pacs:
            until(lambda: is_drained(folder), 400)
            series = pacs.api.get("/series?expand").json()
            studies = pacs.api.get("/studies?expand").json()
        until(lambda: Spool(folder).status()["healthy"])
    assert Counter((s["MainDicomTags"]["Modality"], len(s["Instances"])) for s in series) == {
        ("SR", 1): 500,
        ("OT", 1): 500,
    }
    sent = {pydicom.dcmread(path).StudyInstanceUID for path in paths}
    assert {
        s["MainDicomTags"]["StudyInstanceUID"] for s in studies if len(s["Series"]) == 2
    } == sent
    assert Spool(folder).status()["results"] == {"assessed": 500}
    for path in (*tmp_path.glob("?.log"), *(p for p in folder.rglob("*") if p.is_file())):
        assert not names_the_patient(path.read_bytes())


@needs("Orthanc")
@pytest.mark.parametrize("everything", [False, True], ids=["as documented", "results too"])
def test_orthanc_routes_a_film_here_and_gets_two_objects_back(bundled, tmp_path, everything):
    page = (Path(__file__).parents[2] / "docs/pacs.md").read_text()
    script = re.search(r"```lua\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "route.lua").write_text(
        re.sub(r"if .* then", "if true then", script) if everything else script
    )
    port, results = free_port(), []
    routing = {"DicomModalities": {"pneumokit": ["PNEUMOKIT", "127.0.0.1", port]}}
    with Orthanc(tmp_path / "orthanc", LuaScripts=[str(tmp_path / "route.lua")], **routing) as pacs:
        settings = Settings(
            tmp_path / "node", port=port, destination=Peer("ORTHANC", "127.0.0.1", pacs.port)
        )
        with running_node(bundled, settings, results.append):
            film().save_as(content := BytesIO(), enforce_file_format=True)
            pacs.api.post("/instances", content=content.getvalue())
            until(lambda: pacs.count() == 3)
            until(lambda: routed(pacs) == (3 if everything else 1))
            until(lambda: is_drained(settings.folder))
        assert (pacs.count(), len(results)) == (3, 1)


def test_silent_mode_logs_by_study_and_keeps_no_image(bundled, tmp_path):
    source, folder = film(), tmp_path / "node"
    plain = save_dicom(tmp_path / "a.dcm", source)
    subprocess.run(["dcmcjpeg", plain, packed := tmp_path / "b.dcm"], check=True)
    with started(tmp_path / "log", "pacs", "--port", 0, "--folder", folder) as node:
        address = ["127.0.0.1", str(node.port)]
        subprocess.run(["echoscu", *address], check=True)
        subprocess.run(["storescu", "--propose-lossless", *address, packed], check=True)
        until(lambda: is_drained(folder))
        assert store(node.port, source) == [0]
        assert run("pacs", "--status", "--folder", folder).returncode == 0
        assert "Another node" in run("pacs", "--port", 0, "--folder", folder).stderr
    assert node.returncode == 0
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in folder.iterdir() if path.name != ".lock"
    )
    run("pacs", "--export", tmp_path / "pilot.csv", "--folder", folder)
    with (tmp_path / "pilot.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert row["study"] == source.StudyInstanceUID
    assert json.loads(row["probabilities"]) == bundled.predict(plain).probabilities


def test_a_full_disk_answers_a700_and_success_means_stored(bundled, tmp_path, monkeypatch):
    with running_node(bundled, Settings(tmp_path, port=0)) as port:
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
            assert store(port, film()) == [0xA700]
        assert is_drained(tmp_path)
        (source,) = ct_slices(phantom(slices=1))
        assert store(port, source) == [0]
        (path,) = (tmp_path / "incoming").iterdir()
        assert pydicom.dcmread(path).PixelData == source.PixelData


def test_a_series_sent_slice_by_slice_has_one_result_and_late_slices_their_own(ct_run, tmp_path):
    model, slices = (
        pneumokit.load_model(ct_run.model),
        ct_slices(phantom(60, slices=14, lesion=[4])),
    )
    results = []
    with peer() as (pacs, stored):
        settings = Settings(tmp_path, port=0, destination=pacs, quiet_seconds=3)
        with running_node(model, settings, results.append) as port:
            assert set(store(port, *slices[11::-1], *slices[:2])) == {0}
            until(lambda: len(stored) == 2)
            store(port, *slices[10:])
            until(lambda: len(stored) == 4 and is_drained(tmp_path))
    assert [result["images"] for result in results] == [12, 2]
    assert results[0]["probabilities"] == model.predict(slices[:12])[0].probabilities
    assert len({one.SOPInstanceUID for one in stored}) == 4
    assert (
        sum("only 2 slices that came late" in one.get("ImageComments", "") for one in stored) == 1
    )


def test_a_result_that_the_pacs_refuses_is_kept_and_holds_up_no_other(bundled, tmp_path):
    answers = iter([0xA700])
    with (
        peer(lambda _: next(answers, 0), classes=RESULT_CLASSES[1:]) as (pacs, stored),
        running_node(bundled, Settings(tmp_path, port=0, destination=pacs)) as port,
    ):
        store(port, film(), film())
        until(lambda: len(stored) == 2 and len(list(tmp_path.glob("outgoing/*"))) == 2)
        until(lambda: "no objects of this kind" in str(Spool(tmp_path).status()["faults"]))
    with (
        peer() as (pacs, stored),
        running_node(bundled, Settings(tmp_path, port=0, destination=pacs)),
    ):
        until(lambda: is_drained(tmp_path))
    assert [one.Modality for one in stored] == ["SR", "SR"]


@pytest.mark.parametrize(
    ("allowed", "status"),
    [
        ("127.0.0.1", 0),
        ("SENDER@127.0.0.0/8", 0),
        ("OTHER@127.0.0.1", None),
        ("SENDER@127.0.0.2", None),
    ],
)
def test_only_allowed_callers_are_heard(bundled, tmp_path, allowed, status):
    with running_node(
        bundled, Settings(tmp_path, port=0, callers=(Caller.from_text(allowed),))
    ) as port:
        assert store(port, film()) == [status]


def test_beyond_loopback_it_needs_a_list_of_callers(tmp_path):
    with pytest.raises(pneumokit.PneumokitError, match="--allow"):
        Settings(tmp_path, host="0.0.0.0")


@needs("openssl")
def test_tls_both_ways_and_no_caller_without_a_certificate(bundled, tmp_path):
    tls = Tls(*certificate(tmp_path), tmp_path / "certificate.pem")
    with peer(tls=tls.context(ssl.Purpose.CLIENT_AUTH)) as (pacs, stored):
        settings = Settings(tmp_path / "node", port=0, destination=pacs, tls=tls, send_tls=True)
        with running_node(bundled, settings) as port, socket.create_connection(("127.0.0.1", port)):
            # That idle connection must not keep the others waiting.
            assert store(port, film()) == [None]
            assert store(port, film(), tls=ssl.create_default_context(cafile=tls.authority)) == [
                None
            ]
            assert store(port, film(), tls=tls.context(ssl.Purpose.SERVER_AUTH)) == [0]
            until(lambda: len(stored) == 2)
