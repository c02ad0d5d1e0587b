import csv
import os
import subprocess
import sys
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st
from making import chest, save

from pneumokit.progress import printable
from pneumokit.writing import TableWriter, as_text_cell, from_text_cell


def test_no_library_keeps_a_device_id_to_report_under(tmp_path):
    film = save(tmp_path / "film.png", chest())
    kept = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k and "XDG" not in k}
    kept = {k: v for k, v in kept.items() if k != "CI"}  # ONNX Runtime is quiet on build servers.
    for number, arguments in enumerate(
        [
            ["-m", "pneumokit", "predict", film],
            ["-c", f"import pneumokit; pneumokit.load_model().predict({str(film)!r})"],
        ]
    ):
        (home := tmp_path / f"home-{number}").mkdir()
        subprocess.run([sys.executable, *arguments], env=kept | {"HOME": str(home)}, check=True)
        assert list(home.rglob("*")) == []


def test_a_table_is_private_even_where_it_replaces_a_public_one(tmp_path):
    (path := tmp_path / "results.csv").touch(0o644)
    with closing(TableWriter(path, ["path"])):
        assert path.stat().st_mode & 0o777 == 0o600


@given(st.text("=+-@;,'\" \t\n\r\x1b\u202ea", max_size=8))
def test_text_in_a_table_stays_text_under_either_list_separator(text):
    cell = as_text_cell(text)
    assert not set(cell) & set("\t\n\r\x1b\u202e")
    for part in next(csv.reader([cell.replace('"', "")], delimiter=";")):
        assert not part.lstrip().startswith(tuple("=+-@"))
    assert from_text_cell(cell) == printable(text)
