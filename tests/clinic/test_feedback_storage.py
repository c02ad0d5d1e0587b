import mimetypes
import os
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from io import BytesIO

import numpy as np
import pytest
from fastapi.testclient import TestClient
from making import chest, run, save

from pneumokit.clinic.web.app import make_app
from pneumokit.clinic.web.feedback import Feedback
from pneumokit.clinic.web.guard import Access
from pneumokit.errors import UsageError
from pneumokit.imaging.reader import read_scan
from pneumokit.inference.prediction import Prediction

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")


def add(feedback, key, random):
    """Keep a film of noise, and give pieces from all over its stored file."""
    pixels = random.integers(256, size=random.integers(64, 130, 2), dtype="u1")
    prediction = Prediction(None, "assessed", "a", {"a": 1.0})
    feedback.add(key, read_scan(pixels), "X-ray", "a", prediction, "model")
    image = zipfile.ZipFile(BytesIO(b"".join(feedback.export()))).read(f"images/{key}.png")
    return [image[start : start + 24] for start in range(100, len(image) - 60, 400)]


def test_deleted_and_replaced_films_leave_no_copy_in_any_file_even_an_unlinked_one(tmp_path):
    random, kept, gone = np.random.default_rng(0), {}, []
    with closing(Feedback(tmp_path / "f.sqlite")) as feedback:
        for _ in range(200):
            key = f"k{random.integers(60)}"
            # Held open, a journal stays readable after an unlink, as its blocks on the disk do.
            with (tmp_path / "f.sqlite-journal").open("rb") as journal:
                gone += kept.pop(key, [])
                if random.random() < 0.4:
                    feedback.delete(key)
                else:
                    kept[key] = add(feedback, key, random)
                assert os.fstat(journal.fileno()).st_nlink == 1
                assert not any(journal.read())
        on_disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert all(any(piece in on_disk for piece in pieces) for pieces in kept.values())
    assert not [piece for piece in gone if piece in on_disk]


def test_no_pixels_are_in_the_pages_between_which_sqlite_moves_rows(tmp_path):
    with closing(Feedback(tmp_path / "f")) as feedback:
        for seed in range(5):
            add(feedback, f"k{seed}", np.random.default_rng(seed))
    pages = np.fromfile(tmp_path / "f", "u1").reshape(-1, 4096)
    table_leaves = pages[pages[:, 0] == 13].tobytes()
    assert b"k4" in table_leaves
    assert b"PNG" not in table_leaves


def test_the_journal_is_overwritten_before_it_is_cut(tmp_path, monkeypatch):
    flushed = []
    with closing(Feedback(tmp_path / "f")) as feedback:
        add(feedback, "k", np.random.default_rng(0))
        monkeypatch.setattr(
            "pneumokit.clinic.storage.flush_to_disk",
            lambda _: flushed.append((tmp_path / "f-journal").read_bytes()),
        )
        feedback.delete()
    assert len(flushed[0]) > 64 * 64
    assert not any(flushed[0])


def client_of(model, feedback):
    access = Access()
    headers = {"Authorization": f"Bearer {access.link_token}"}
    return TestClient(make_app(model, feedback, access), "http://localhost", headers=headers)


def test_an_export_makes_no_temporary_file(bundled, tmp_path, monkeypatch):
    with closing(Feedback(tmp_path / "f")) as feedback:
        add(feedback, "k", np.random.default_rng(0))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
        content = client_of(bundled, feedback).get("/api/feedback/export").content
    assert zipfile.ZipFile(BytesIO(content)).namelist() == ["images/k.png", "labels.csv"]


def test_scripts_are_served_as_scripts_whatever_the_system_calls_them(bundled, tmp_path):
    mimetypes.add_type("text/plain", ".js")
    with closing(Feedback(tmp_path / "f")) as feedback:
        served = client_of(bundled, feedback).get("/main.js")
    assert served.headers["content-type"].startswith("text/javascript")


def test_a_disk_that_fills_while_serving_gives_a_message(bundled, tmp_path):
    files = {"file": save(tmp_path / "a.png", chest()).read_bytes()}
    with closing(Feedback(tmp_path / "f")) as feedback:
        feedback._database.execute("PRAGMA max_page_count = 5")
        answer = client_of(bundled, feedback).post("/api/feedback?label=pneumonia", files=files)
    assert answer.status_code == 507
    assert "disk is full" in answer.json()["detail"]


def test_a_folder_or_a_path_through_a_file_gives_a_message(tmp_path):
    (tmp_path / "file").touch()
    for path, cause in ((tmp_path, "is a folder"), (tmp_path / "file/f", "cannot be written")):
        with pytest.raises(UsageError, match=cause):
            Feedback(path)


def test_a_read_only_database_gives_a_message_at_the_start(tmp_path, monkeypatch):
    Feedback(tmp_path / "f").close()
    connect = sqlite3.connect  # By its mode, since permissions do not bind root.
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **_: connect(f"{path.as_uri()}?mode=ro", uri=True)
    )
    with pytest.raises(UsageError, match=r"cannot be written.*readonly"):
        Feedback(tmp_path / "f")


@posix
def test_starting_on_a_full_disk_gives_a_message(tmp_path):
    import resource

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    result = run("serve", "--port", 0, "--feedback", tmp_path / "f", preexec_fn=no_room, timeout=90)
    assert result.returncode == 2
    assert "cannot be written" in result.stderr


@posix
def test_a_file_that_was_made_for_the_database_becomes_private(tmp_path):
    (tmp_path / "f").touch(0o644)
    Feedback(tmp_path / "f").close()
    assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}
