import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from making import SAMPLES, chest, dicom, save, texture
from PIL import Image

import pneumokit
from pneumokit.errors import UsageError
from pneumokit.imaging.reader import read_scan
from pneumokit.inference.heatmap import HeatMap
from pneumokit.inference.model_file import BUNDLED
from pneumokit.inference.overlay import draw_overlay


def chance(prediction):
    return prediction.probabilities["pneumonia"]


def test_the_bundled_files_are_small_and_hold_no_machine_paths(bundled):
    assert bundled.classes == ("no pneumonia", "pneumonia")
    assert sum(path.stat().st_size for path in BUNDLED.glob("*.onnx")) <= 10_000_000
    assert not any(b"site-packages" in path.read_bytes() for path in BUNDLED.glob("*.onnx"))


def test_paths_bytes_arrays_and_data_sets_agree(bundled, tmp_path):
    path = save(tmp_path / "a.png", chest())
    predictions = bundled.predict(
        [path, str(path), path.read_bytes(), chest(), dicom(chest()), Image.open(path)]
    )
    assert np.ptp([chance(p) for p in predictions]) < 0.02
    assert bundled.predict(path) == predictions[0] == bundled.predict(tmp_path)[0]
    assert sum(predictions[0].probabilities.values()) == pytest.approx(1)


def test_a_large_film_scores_the_same_in_every_lossless_form(bundled, tmp_path):
    film = np.asarray(Image.fromarray(chest()).resize((1843, 2011)))
    sources = [
        film,
        save(tmp_path / "a.png", film),
        save(tmp_path / "b.png", film.astype("u2") * 16),
        dicom(255 - film, "MONOCHROME1"),
    ]
    assert np.ptp([chance(prediction) for prediction in bundled.predict(sources)]) < 0.002
    assert (
        np.ptp([chance(bundled.predict(SAMPLES / f"RG1_{form}.dcm")) for form in ("UNCR", "J2KR")])
        < 0.01
    )


def test_the_peak_is_in_the_source_images_pixels(bundled):
    x, y = bundled.predict(chest()).peak
    assert bundled.predict(np.pad(chest(), ((0, 100), (200, 0)))).peak == pytest.approx(
        (x + 200, y), abs=8
    )
    assert bundled.predict(chest().repeat(3, 0).repeat(3, 1)).peak == pytest.approx(
        (3 * x, 3 * y), abs=60
    )


def test_every_way_of_saving_one_film_gives_its_result(bundled, data):
    reference = bundled.predict(data / "as_saved" / "same_film" / "reference.png")
    predictions = bundled.predict(data / "as_saved" / "same_film")
    assert [p.label for p in predictions] == [reference.label] * 25
    assert max(abs(chance(p) - chance(reference)) for p in predictions) <= 0.03


def test_broken_files_get_a_reason_and_no_score(bundled, data):
    predictions = bundled.predict(data / "as_saved" / "broken")
    assert [(p.status, p.probabilities, bool(p.reason)) for p in predictions] == [
        ("error", None, True)
    ] * 6


def test_full_size_films_get_the_labels_of_their_shrunk_copies(bundled, data):
    shrunk = {path.name: path for path in (data / "kermany").rglob("*.jpeg")}
    shrunk |= {f"rsna_{path.name}": path for path in (data / "rsna" / "images").iterdir()}
    large = bundled.predict(data / "full_size")
    assert sum(p.label == bundled.predict(shrunk[Path(p.path).name]).label for p in large) >= 35


def test_prediction_needs_neither_pytorch_nor_scikit_learn():
    program = (
        f"import sys, pneumokit;"
        f"pneumokit.load_model().predict({str(SAMPLES / 'RG1_J2KR.dcm')!r}).peak[0];"
        "assert not {'torch', 'sklearn', 'matplotlib', 'onnx'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_clear_map_draws_nothing_and_a_hot_one_draws_at_its_peak():
    scan = read_scan(texture(0, 128))
    log_odds = np.full((8, 8), -5, "f4")
    log_odds[1, 6] = -3
    plain = np.asarray(draw_overlay(scan, None, 128))
    np.testing.assert_array_equal(
        draw_overlay(scan, HeatMap(log_odds, (0, 0, 128, 128)), 128), plain
    )
    log_odds[1, 6] = 4
    heat_map = HeatMap(log_odds, (0, 0, 128, 128))
    rows, columns = np.nonzero((np.asarray(draw_overlay(scan, heat_map, 128)) != plain).any(axis=2))
    assert heat_map.peak() == pytest.approx((104, 24), abs=2)
    assert (columns.mean(), rows.mean()) == pytest.approx((104, 24), abs=2)


def test_damaged_foreign_and_newer_model_files_get_a_clear_error(tmp_path):
    content = (BUNDLED / "pneumonia.onnx").read_bytes()
    flipped = bytearray(content)
    flipped[len(content) // 2] ^= 1
    foreign, newer = onnx.load_from_string(content), onnx.load_from_string(content)
    del foreign.metadata_props[:]
    onnx.helper.set_model_props(newer, {"pneumokit": json.dumps({"format_version": 99})})
    for written, message in (
        (b"", "damaged"),
        (content[:100_000], "damaged"),
        (flipped, "damaged"),
        (foreign.SerializeToString(), "not one that `pneumokit train` wrote"),
        (newer.SerializeToString(), "Upgrade pneumokit"),
    ):
        (tmp_path / "m.onnx").write_bytes(written)
        with pytest.raises(UsageError, match=message):
            pneumokit.load_model(tmp_path / "m.onnx")
