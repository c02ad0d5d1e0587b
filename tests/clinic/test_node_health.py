"""The node goes on through trouble, and `--status` tells of what it cannot get past."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from clinic_making import film, free_port, is_drained, peer, store, until
from making import command, save_dicom

import pneumokit
from pneumokit.clinic.pacs import node
from pneumokit.clinic.pacs.health import status_of
from pneumokit.clinic.pacs.settings import Settings
from pneumokit.clinic.pacs.spool import Spool, spool_name

DIES_ON_ONE_FILM = """
import os, sys, time
from pathlib import Path
import pneumokit
from pneumokit.clinic.pacs.node import running_node
from pneumokit.clinic.pacs.settings import Peer, Settings

folder, model = Path(sys.argv[1]), pneumokit.load_model()
examine = model.examine

def deadly(path):
    time.sleep(0.2)
    return os._exit(9) if b"DEADLY" in path.read_bytes() else examine(path)

model.examine = deadly
with running_node(model, Settings(folder, port=0, destination=Peer.from_text(sys.argv[2]))):
    while list(folder.glob("incoming/*")) or list(folder.glob("outgoing/*")):
        time.sleep(0.05)
"""


def faults(folder):
    return status_of(Spool(folder))["faults"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_scoring_goes_on_with_a_full_log_and_a_closed_terminal(tmp_path):
    port, images = free_port(), [film() for _ in range(4)]
    with Path("/dev/full").open("w") as full:
        arguments = command("pacs", "--port", port, "--folder", tmp_path)
        process = subprocess.Popen(arguments, stdout=full, stderr=full)
    try:
        until(lambda: store(port, images[0]) == [0], 120)
        process.send_signal(signal.SIGHUP)
        assert store(port, *images[1:]) == [0, 0, 0]
        until(lambda: is_drained(tmp_path))
        health = status_of(Spool(tmp_path))
        assert (health["healthy"], health["results"]) == (True, {"assessed": 4})
    finally:
        process.terminate()
        process.wait()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_worker_is_a_fault(bundled, tmp_path, monkeypatch):
    monkeypatch.setattr(node, "_WATCH_SECONDS", 0.05)
    with node.running_node(bundled, Settings(tmp_path, port=0), sys.exit) as port:
        store(port, film())
        until(lambda: "workers" in faults(tmp_path))


def test_an_old_queue_and_a_silent_node_are_faults(bundled, tmp_path, monkeypatch):
    with node.running_node(bundled, Settings(tmp_path, port=0)):
        save_dicom(tmp_path / "incoming" / spool_name(film()), film())
        assert not faults(tmp_path)
        later = time.time() + 400
        monkeypatch.setattr(time, "time", lambda: later)
        assert set(faults(tmp_path)) == {"queue", "heartbeat"}


def test_a_result_without_objects_is_a_fault_and_stays_counted(bundled, tmp_path):
    with (
        peer() as (pacs, stored),
        node.running_node(bundled, Settings(tmp_path, port=0, destination=pacs)) as port,
    ):
        store(port, film(StudyInstanceUID=""))
        until(lambda: is_drained(tmp_path))
        assert "StudyInstanceUID" in faults(tmp_path)["reporting"]
        store(port, film())
        until(lambda: len(stored) == 2)
        health = status_of(Spool(tmp_path))
    assert (health["healthy"], health["results_not_written"]) == (True, 1)


def test_a_film_that_kills_the_process_is_set_aside_and_its_neighbours_are_not(tmp_path):
    for image in (film(), film(PatientID="DEADLY"), film(), film()):
        save_dicom(tmp_path / "incoming" / spool_name(image), image)
    with peer() as (pacs, stored):
        arguments = [sys.executable, "-c", DIES_ON_ONE_FILM, tmp_path, f"P@127.0.0.1:{pacs.port}"]
        exits = [subprocess.run(arguments, timeout=120).returncode for _ in range(4)]
    assert exits == [9, 9, 9, 0]
    health = status_of(Spool(tmp_path))
    assert (health["set_aside"], health["results"]) == (1, {"assessed": 3, "error": 1})
    (report,) = (one for one in stored if one.PatientID == "DEADLY")
    assert "set it aside" in report.to_json()


def test_starting_on_a_full_disk_gives_the_cause(bundled, tmp_path, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    monkeypatch.setattr(Path, "touch", no_space)
    with (
        pytest.raises(pneumokit.PneumokitError, match="its disk is full"),
        node.running_node(bundled, Settings(tmp_path, port=0)),
    ):
        pass
    assert {"disk", "ledger"} <= set(faults(tmp_path))
