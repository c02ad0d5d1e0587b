"""Films in studies, and real servers on loopback, for the clinic's tests and benchmark."""

import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from making import chest, command, dicom
from pydicom import uid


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
