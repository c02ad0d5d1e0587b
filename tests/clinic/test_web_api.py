import json
import re
import socket
import ssl
import time
import zipfile
from contextlib import ExitStack, contextmanager
from io import BytesIO

import httpx
import numpy as np
import pytest
from clinic_making import certificate, film, names_the_patient, needs, started, until
from making import SAMPLES, chest, ct_slices, phantom, run, save_dicom, save_series

import pneumokit
from pneumokit.clinic.web.guard import Access

TOKEN = "0123456789abcdef-secret"


@contextmanager
def serving(folder, *options, scheme="http", **client):
    arguments = ["serve", "--port", 0, "--feedback", folder / "feedback.sqlite", *options]
    with started(folder / "log", *arguments) as server:
        address = f"{scheme}://127.0.0.1:{server.port}"
        with httpx.Client(base_url=address, trust_env=False, timeout=60, **client) as api:
            api.server = server
            if link := re.search(rf"{address}/#token=(\S+)", (folder / "log").read_text()):
                api.headers["Authorization"] = f"Bearer {link[1]}"
            yield api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), "--max-upload", 8) as api:
        yield api


def parts(*paths):
    return [("file", (path.name, path.read_bytes())) for path in paths]


def test_it_answers_with_what_the_command_line_and_python_give(api, bundled):
    path = SAMPLES / "RG1_UNCR.dcm"
    found = api.post("/api/predict", files=parts(path)).json()
    assert found == json.loads(run("predict", path, "--json").stdout) | {"path": path.name}
    assert found["probabilities"] == bundled.predict(path).probabilities
    assert api.post("/api/predict", files={"file": b"junk"}).json()["status"] == "error"
    assert api.post("/api/predict", files={"film": b"junk"}).status_code == 422
    assert "multipart/form-data" in str(api.get("/openapi.json").json()["paths"]["/api/predict"])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "attacker.example"}, 400),
        ({"Host": "localhost.attacker.example"}, 400),
        ({"Host": "attacker.example", "Origin": "http://attacker.example"}, 400),
        ({"Origin": "http://attacker.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_other_sites_cannot_call_it(api, headers, status):
    assert api.post("/api/predict", files={"file": b"x"}, headers=headers).status_code == status
    assert api.get("/api/feedback/export", headers=headers).status_code == status


def opened_upload(api, length):
    connection = socket.create_connection(("127.0.0.1", api.server.port))
    lines = ["POST /api/predict HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
    connection.sendall(
        "\r\n".join([*lines, "Content-Type: multipart/form-data; boundary=b", "", ""]).encode()
    )
    return connection


def test_a_large_upload_is_refused_with_or_without_its_length(api):
    with opened_upload(api, 2**30) as connection:
        assert b" 413 " in connection.recv(100)
    opening = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    chunks = iter([opening, *[bytes(2**20)] * 9])
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    assert api.post("/api/predict", content=chunks, headers=kind).status_code == 413


@pytest.mark.parametrize(("count", "length"), [(Access().max_requests, 10), (2, 2**23)])
def test_an_overloaded_server_answers_503_and_recovers(api, count, length):
    def status():
        return api.post("/api/predict", files={"file": b"x"}).status_code

    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(opened_upload(api, length))
            assert api.get("/api/model").is_success
        # A request of ours may have held the last place as an upload came, and had that refused.
        for _ in range(3):
            time.sleep(0.3)
            if (answer := status()) == 503:
                break
            stack.enter_context(opened_upload(api, length))
        assert answer == 503
    until(lambda: status() == 200)


def test_by_default_stored_answers_need_the_printed_token_and_scoring_does_not(api):
    files = parts(SAMPLES / "RG1_UNCR.dcm")
    entry = api.post("/api/feedback?label=pneumonia", files=files).json()
    for headers in ({}, {"Authorization": "Bearer None"}):
        with httpx.Client(base_url=api.base_url, trust_env=False, headers=headers) as other:
            refused = [
                other.get("/api/feedback"),
                other.get("/api/feedback/export"),
                other.delete("/api/feedback/all"),
                other.delete(f"/api/feedback/{entry['id']}"),
                other.post("/api/feedback?label=no pneumonia", files={"file": b"x"}),
            ]
            assert {response.status_code for response in refused} == {401}
            assert other.post("/api/predict", files=files).json()["status"] == "assessed"
            assert other.post("/api/view", files=files).json()["feedback"] is None
    assert api.post("/api/view", files=files).json()["feedback"] == entry
    assert Access().link_token != Access().link_token


def test_beyond_loopback_it_needs_a_token():
    for token in (None, "short"):
        with pytest.raises(pneumokit.PneumokitError, match="token"):
            Access("0.0.0.0", token)
    access = Access("0.0.0.0", TOKEN, ("viewer.example",))
    hosts = ("10.1.2.3:8000", "Viewer.example", "attacker.example")
    assert [access.answers_to(host) for host in hosts] == [True, True, False]


@needs("openssl")
def test_https_with_a_token(tmp_path):
    cert, key = certificate(tmp_path)
    options = ["--token", TOKEN, "--tls-cert", cert, "--tls-key", key]
    with serving(
        tmp_path, *options, scheme="https", verify=ssl.create_default_context(cafile=cert)
    ) as api:
        bearers = ({"Authorization": f"Bearer {token}"} for token in ("wrong", TOKEN))
        assert [api.get("/api/feedback", headers=h).status_code for h in ({}, *bearers)] == [
            401,
            401,
            200,
        ]
        assert api.post("/api/predict", files={"file": b"x"}).status_code == 401
    assert TOKEN not in (tmp_path / "log").read_text()


def test_feedback_survives_a_kill_exports_without_identity_and_can_be_erased(bundled, tmp_path):
    deep = chest().astype("u2") * 13
    sources = [film(deep), film(deep[:, ::-1]), film(deep[9:], PatientID="other"), film(deep[:-9])]
    paths = [save_dicom(tmp_path / f"Quixley-{n}.dcm", one) for n, one in enumerate(sources)]
    with serving(tmp_path) as api:
        for path, label in zip([paths[0], *paths], ["no pneumonia", "pneumonia"] * 2, strict=False):
            assert api.post("/api/feedback", params={"label": label}, files=parts(path)).is_success
        assert api.post("/api/feedback?label=flu", files=parts(paths[3])).status_code == 422
        assert api.post("/api/view", files=parts(paths[3])).json()["feedback"] is None
        api.server.kill()
    database = tmp_path / "feedback.sqlite"
    with serving(tmp_path) as api:
        assert len(entries := api.get("/api/feedback").json()) == 3
        assert len({entry["patient"] for entry in entries}) == 2
        archive = api.get("/api/feedback/export").content
        assert not names_the_patient(archive + database.read_bytes())
        assert api.delete(f"/api/feedback/{entries[0]['id']}").json() == {"deleted": 1}
        assert api.delete("/api/feedback/all").json() == {"deleted": 2}
    assert b"PNG" not in database.read_bytes()
    assert database.stat().st_mode & 0o077 == 0
    zipfile.ZipFile(BytesIO(archive)).extractall(tmp_path / "export")
    metrics = pneumokit.evaluate(tmp_path / "export", tmp_path / "figures")
    assert metrics["data"][0]["classes"] == {"no pneumonia": 1, "pneumonia": 2}
    before, after = (
        sorted(p.probabilities["pneumonia"] for p in bundled.predict(own))
        for own in (paths[:3], tmp_path / "export/images")
    )
    assert np.allclose(before, after, atol=0.005)


def test_a_series_is_scored_whole_and_exported_as_one_volume(ct_run, tmp_path):
    folder = save_series(
        tmp_path / "series", ct_slices(phantom(70, slices=30, lesion=range(8, 14)), step=2.5)
    )
    model, files = pneumokit.load_model(ct_run.model), parts(*folder.iterdir())
    expected = model.predict(folder)[0].probabilities
    with serving(tmp_path, "--model", ct_run.model) as api:
        assert api.post("/api/predict", files=files).json()["probabilities"] == expected
        assert api.post("/api/feedback?label=pneumonia", files=files).is_success
        zipfile.ZipFile(BytesIO(api.get("/api/feedback/export").content)).extractall(tmp_path / "e")
    assert model.predict(tmp_path / "e/images")[0].probabilities == expected
