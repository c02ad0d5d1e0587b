"""Films in studies, and real servers on loopback, for the clinic's tests and benchmark."""

import copy
import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pytest
from making import chest, command, dicom
from pydicom import uid
from pynetdicom import AE, evt

from pneumokit.clinic.pacs.settings import Peer

RESULT_CLASSES = (uid.EnhancedSRStorage, uid.SecondaryCaptureImageStorage)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


# With letters past "f", which no UID, digest or probability holds by chance.
NAME, RECORD_NUMBER = "Quixley", "ZQX42XQZ"


def names_the_patient(content):
    return NAME.encode() in content or RECORD_NUMBER.encode() in content


def film(pixels=None, **elements):
    """A chest film in a study of its own."""
    header = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    header |= {
        "PatientName": f"{NAME}^Zebedee",
        "PatientID": f"MRN-{RECORD_NUMBER}",
        "StudyDate": "20200101",
    }
    return dicom(np.ascontiguousarray(chest() if pixels is None else pixels), **header | elements)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


@contextmanager
def started(log, *arguments, **options):
    """A `serve` or `pacs` command, once it listens. It has a `port`, and writes to `log`."""
    with log.open("w") as file:
        process = subprocess.Popen(command(*arguments), stdout=file, stderr=file, **options)
    try:
        found = until(
            lambda: process.poll() is not None or re.search(r"\d:(\d+)\.?\s", log.read_text())
        )
        assert process.poll() is None, log.read_text()
        process.port = int(found[1])
        yield process
    finally:
        process.terminate()
        process.wait(30)
    assert "Traceback" not in log.read_text(), log.read_text()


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
    try:
        yield Peer("PACS", "127.0.0.1", server.server_address[1]), stored
    finally:
        server.shutdown()


def is_drained(folder):
    return not list(folder.glob("*/*.dcm"))


def variant(model, **card):
    """The same network under another card, such as one that says that it reads CT."""
    other = copy.copy(model)
    other.card = replace(model.card, **card)
    other.classes = other.card.classes
    return other


class Orthanc:
    """A real PACS. It stores in `folder`, so it can be stopped and started again."""

    def __init__(self, folder, **settings):
        folder.mkdir(exist_ok=True)
        self.port, self._web, self._file = free_port(), free_port(), folder / "orthanc.json"
        settings |= {"DicomPort": self.port, "HttpPort": self._web, "RemoteAccessAllowed": False}
        settings |= {"StorageDirectory": str(folder), "IndexDirectory": str(folder)}
        self._file.write_text(json.dumps(settings | {"SyncStorageArea": False}))
        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{self._web}", trust_env=False, timeout=60
        )

    def __enter__(self):
        self._process = subprocess.Popen(["Orthanc", self._file], stderr=subprocess.DEVNULL)
        until(self._answers)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def _answers(self):
        try:
            return self.api.get("/system").is_success
        except httpx.TransportError:
            return False

    def count(self):
        return self.api.get("/statistics").json()["CountInstances"]


def certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    paths = folder / "certificate.pem", folder / "key.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(["openssl", "req", *options, *subject], check=True, capture_output=True)
    return paths
