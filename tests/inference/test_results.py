"""What a result says of itself: skipped files, overridden checks, digits and privacy."""

import csv
import json
import re
import stat
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from making import chest, dicom, run, save, save_dicom

from pneumokit.cli.predict import heading, row
from pneumokit.imaging import reader
from pneumokit.inference import overlay
from pneumokit.inference.prediction import Prediction


@pytest.fixture
def untidy(tmp_path):
    content = save_dicom(tmp_path / "IM00", dicom(chest())).read_bytes()
    for number in range(1, 13):
        (tmp_path / f"IM{number:02}").write_bytes(b"\xff" * 200 + content[200:])
    (tmp_path / "Thumbs.db").write_bytes(b"x")
    return tmp_path


def test_every_skipped_file_but_litter_is_given_with_its_reason(bundled, untidy):
    skipped = []
    batch = bundled.stream(untidy, on_skip=skipped.append)
    assert (len(list(batch)), batch.skipped) == (1, 13)
    assert [file.path for file in skipped] == [str(untidy / f"IM{n:02}") for n in range(1, 13)]
    assert all("damaged" in file.reason for file in skipped)


def test_the_command_names_the_first_skipped_files_or_all(untidy):
    first, every = run("predict", untidy).stderr, run("predict", untidy, "--list-skipped").stderr
    assert (first.count("IM"), every.count("IM")) == (10, 12)
    assert "--list-skipped" in first
    assert "Thumbs" not in every


def test_a_forced_result_records_the_check_that_was_overridden(bundled, tmp_path):
    path = save(tmp_path / "negative.png", 255 - chest())
    reason, forced = bundled.predict(path).reason, bundled.predict(path, force=True)
    assert (forced.status, forced.overridden) == ("assessed", reason)
    assert reason in forced.headline()
    assert reason in row(bundled, forced)
    assert "overridden" not in bundled.predict(chest(), force=True).to_dict()
    result = run("predict", path, "--force", "--json", "--csv", tmp_path / "t.csv")
    assert json.loads(result.stdout)["overridden"] == reason
    (cells,) = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert cells["overridden"] == reason


def words_drawn(monkeypatch, scan, prediction):
    drawn = []
    monkeypatch.setattr(overlay.ImageDraw.ImageDraw, "text", lambda *a, **_: drawn.append(a[2]))
    overlay._legend.cache_clear()
    overlay.draw_result(scan, prediction)
    overlay._legend.cache_clear()
    return " ".join(drawn)


def test_a_forced_results_picture_says_so(bundled, monkeypatch):
    scan, forced = bundled.examine(255 - chest(), force=True)
    assert f"FORCED although {forced.overridden}" in words_drawn(monkeypatch, scan, forced)


def test_a_picture_speaks_of_pneumonia_only_for_a_model_about_it(bundled, monkeypatch):
    scan, found = bundled.examine(chest())
    other = Prediction(None, "assessed", "viral", {"bacterial": 0.2, "viral": 0.8}, 0.5)
    assert 'does not mean "normal"' in words_drawn(monkeypatch, scan, found)
    words = words_drawn(monkeypatch, scan, other)
    assert "research only" in words
    assert "pneumonia" not in words.lower()


def percentages(text):
    """A bound such as "<1%" stands for a value just past it."""
    nudges = {"<": -1e-13, ">": 1e-13, "": 0}
    return [float(n) + nudges[sign] for sign, n in re.findall(r"([<>]?)([\d.]+)%", text)]


@example(0.8125, 0, 1)
@given(st.floats(1e-4, 1 - 1e-4), st.sampled_from([-1, 0, 1]), st.floats(1, 8))
def test_printed_digits_agree_with_the_call(threshold, side, exponent):
    probability = float(np.clip(threshold + side * 10**-exponent, 0, 1))
    classes, positive = ("clear", "ill"), probability >= threshold
    probabilities = {"clear": 1 - probability, "ill": probability}
    found = Prediction("a", "assessed", classes[positive], probabilities, threshold)
    model = SimpleNamespace(classes=classes, threshold=threshold)
    for text in (found.headline(), f"{row(model, found)} {heading(model)}"):
        shown, limit, *_ = percentages(text)
        assert (shown >= limit) == positive, text


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_pictures_and_their_folder_are_private(bundled, tmp_path):
    bundled.predict(chest(), heatmaps=tmp_path / "pictures")
    (picture,) = (tmp_path / "pictures").iterdir()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (picture.parent, picture)] == [0o700, 0o600]


def wrapped():
    error = ValueError("decoding failed")
    error.__cause__ = MemoryError()
    return error


@pytest.mark.parametrize(
    "error",
    [MemoryError(), wrapped(), OSError("out of memory when reading"), RuntimeError("bad_alloc")],
)
@pytest.mark.parametrize("stage", ["decoding", "scoring"])
def test_too_little_memory_is_not_called_damage(bundled, monkeypatch, error, stage):
    def fail(*_):
        raise error

    monkeypatch.setattr(
        *{"decoding": (reader, "read_array"), "scoring": (bundled, "run")}[stage], fail
    )
    found = bundled.predict(chest())
    assert found.status == "error"
    assert "not enough memory" in found.reason
