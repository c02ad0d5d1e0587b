"""The feedback that release 0.2.0 stored on two generated films and a CT series still opens."""

import csv
import zipfile
from contextlib import closing
from io import BytesIO

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from released.unpacking import unpack
from ungated import ungated_model

import pneumokit
from pneumokit.clinic.web.app import make_app
from pneumokit.clinic.web.feedback import Feedback
from pneumokit.clinic.web.guard import Access

ANSWERS = {
    "film.png": ("k362b7c9c0c14ea1e031", "pneumonia", "X-ray"),
    "film.dcm": ("k19b975b9814b0173ace", "no pneumonia", "X-ray"),
    "series/*": ("kb451d1378d9e949bad2", "pneumonia", "CT"),
}


@pytest.fixture
def api(bundled, tmp_path):
    unpack("feedback-format-1.tar.xz", tmp_path)
    access = Access()
    headers = {"Authorization": f"Bearer {access.link_token}"}
    with closing(Feedback(tmp_path / "feedback.sqlite")) as feedback:
        yield TestClient(make_app(bundled, feedback, access), "http://localhost", headers=headers)


def test_it_opens_whole(api, tmp_path):
    entries = api.get("/api/feedback").json()
    assert {(e["id"], e["label"], e["modality"]) for e in entries} == set(ANSWERS.values())
    zipfile.ZipFile(BytesIO(api.get("/api/feedback/export").content)).extractall(tmp_path / "e")
    rows = list(csv.DictReader((tmp_path / "e/labels.csv").read_text().splitlines()))
    assert sorted(row["patient"] for row in rows) == ["", *["k06972b6787191ad1e44"] * 2]
    images = {name: next(tmp_path.glob(f"e/images/{own[0]}.*")) for name, own in ANSWERS.items()}
    assert np.array_equal(Image.open(images["film.png"]), Image.open(tmp_path / "film.png"))
    assert Image.open(images["film.dcm"]).size == (768, 768)
    model = pneumokit.load_model(ungated_model(tmp_path / "ct.onnx", modality="CT"))
    assert len(model.predict(images["series/*"]).slices) == 6


@pytest.mark.parametrize("name", ANSWERS)
def test_what_was_answered_is_recognised(api, tmp_path, name):
    files = [("file", (path.name, path.read_bytes())) for path in tmp_path.glob(name)]
    given = api.post("/api/view", files=files).json()["feedback"]
    assert (given["id"], given["label"], given["modality"]) == ANSWERS[name]
