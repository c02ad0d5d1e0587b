import csv
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
from collections import Counter
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import pydicom
import pytest
from clinic_making import (
    RESULT_CLASSES,
    Orthanc,
    certificate,
    film,
    free_port,
    is_drained,
    names_the_patient,
    needs,
    peer,
    started,
    store,
    until,
)
from making import chest, ct_slices, phantom, run, save_dicom

import pneumokit
from pneumokit.clinic.pacs.health import status_of
from pneumokit.clinic.pacs.node import running_node
from pneumokit.clinic.pacs.settings import Caller, Peer, Settings, Tls
from pneumokit.clinic.pacs.spool import Spool

pytestmark = needs("storescu")


def routed(pacs):
    jobs = pacs.api.get("/jobs?expand").json()
    return sum(job["Content"]["CountOperations"] for job in jobs if job["State"] == "Success")


@needs("Orthanc")
def test_every_acknowledged_film_gets_one_result_through_a_kill_and_an_outage(tmp_path):
    small = chest()[::2, ::2]
    paths = [save_dicom(tmp_path / "films" / f"{n}.dcm", film(small)) for n in range(300)]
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
        until(lambda: acknowledged() >= 100 and pacs.count() >= 10, 120)
        first.kill()
        sender.wait()
    assert (done := acknowledged()) < 300
    with started(tmp_path / "2.log", *node) as second:
        # Only films that were never acknowledged need sending again; a few others are too.
        assert send(second.port, paths[:5] + paths[done:]).wait() == 0
        until(lambda: status_of(Spool(folder))["faults"])
        health = run("pacs", "--status", "--folder", folder)
        assert health.returncode == 1
        assert json.loads(health.stdout)["waiting_for_delivery"] > 0
        with pacs:
            until(lambda: is_drained(folder), 400)
            series = pacs.api.get("/series?expand").json()
            studies = pacs.api.get("/studies?expand").json()
        until(lambda: status_of(Spool(folder))["healthy"])
    assert Counter((s["MainDicomTags"]["Modality"], len(s["Instances"])) for s in series) == {
        ("SR", 1): 300,
        ("OT", 1): 300,
        ("SEG", 1): 300,
    }
    sent = {pydicom.dcmread(path).StudyInstanceUID for path in paths}
    assert {
        s["MainDicomTags"]["StudyInstanceUID"] for s in studies if len(s["Series"]) == 3
    } == sent
    assert status_of(Spool(folder))["results"] == {"assessed": 300}
    for path in (*tmp_path.glob("?.log"), *(p for p in folder.rglob("*") if p.is_file())):
        assert not names_the_patient(path.read_bytes())


@needs("Orthanc")
@pytest.mark.parametrize("everything", [False, True], ids=["as documented", "results too"])
def test_orthanc_routes_a_film_here_and_gets_three_objects_back(bundled, tmp_path, everything):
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
            until(lambda: pacs.count() == 4)
            until(lambda: routed(pacs) == (4 if everything else 1))
            until(lambda: is_drained(settings.folder))
        assert (pacs.count(), len(results)) == (4, 1)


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
        until(lambda: is_drained(folder))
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
        health = status_of(Spool(tmp_path))
        assert (health["healthy"], health["refused_stores"]) == (False, 1)
        assert is_drained(tmp_path)
        (source,) = ct_slices(phantom(slices=1))
        assert store(port, source) == [0]
        (path,) = (tmp_path / "incoming").iterdir()
        assert pydicom.dcmread(path).PixelData == source.PixelData
        assert status_of(Spool(tmp_path))["healthy"]


def test_a_result_that_the_pacs_refuses_is_kept_and_holds_up_no_other(bundled, tmp_path):
    answers = iter([0xA700])
    with (
        peer(lambda _: next(answers, 0), classes=RESULT_CLASSES[1:]) as (pacs, stored),
        running_node(bundled, Settings(tmp_path, port=0, destination=pacs)) as port,
    ):
        store(port, film(), film())
        until(lambda: len(stored) == 2 and len(list(tmp_path.glob("outgoing/*"))) == 2)
        until(lambda: "no objects of this kind" in str(status_of(Spool(tmp_path))["faults"]))
    with (
        peer() as (pacs, stored),
        running_node(bundled, Settings(tmp_path, port=0, destination=pacs)),
    ):
        until(lambda: is_drained(tmp_path))
    assert [one.Modality for one in stored] == ["SR", "SR"]


def test_a_pacs_that_takes_no_segmentations_gets_the_rest_from_a_healthy_node(bundled, tmp_path):
    with (
        peer() as (pacs, stored),
        running_node(bundled, Settings(tmp_path, port=0, destination=pacs)) as port,
    ):
        store(port, film())
        until(lambda: len(stored) == 2 and is_drained(tmp_path))
        assert status_of(Spool(tmp_path))["healthy"]
    assert sorted(one.Modality for one in stored) == ["OT", "SR"]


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
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_tls_both_ways_and_no_caller_without_a_certificate(bundled, tmp_path):
    tls = Tls(*certificate(tmp_path), tmp_path / "certificate.pem")
    with peer(tls=tls.context(ssl.Purpose.CLIENT_AUTH)) as (pacs, stored):
        settings = Settings(tmp_path / "node", port=0, destination=pacs, tls=tls, send_tls=True)
        with socket.socket() as idle, running_node(bundled, settings) as port:
            # This must not keep the others waiting, nor trouble the node as it stops.
            idle.connect(("127.0.0.1", port))
            assert store(port, film()) == [None]
            assert store(port, film(), tls=ssl.create_default_context(cafile=tls.authority)) == [
                None
            ]
            assert store(port, film(), tls=tls.context(ssl.Purpose.SERVER_AUTH)) == [0]
            until(lambda: len(stored) == 2)
