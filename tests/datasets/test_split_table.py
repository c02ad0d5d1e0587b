import shutil
import sys
from pathlib import Path

import pytest

from pneumokit.datasets.cases import Case
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.datasets.split_table import cases_digest, files_digest, write_split_table


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
@pytest.mark.parametrize("name", ["\na", "a\x1b[0m\t", "\u202egnp", "a\\nb", "x;=1", "\udce9"])
def test_a_written_table_finds_its_films_and_written_labels_again(tmp_path, name):
    film = tmp_path / "films" / name / f"{name}.png"
    film.parent.mkdir(parents=True)
    film.touch()
    table = tmp_path / "run" / "split.csv"
    write_split_table(table, [Case(film, "ill", written_label="Pneumonia/Viral")])
    (case,) = load_cases(table).cases
    assert (case.path, case.label, case.written_label) == (film, "ill", "Pneumonia/Viral")
    assert "written label" not in case.columns


def test_the_files_digest_follows_content_and_not_place(tmp_path):
    def digest(root):
        return files_digest([Case(root / name, "") for name in ("a.png", "series", "gone.png")])

    first = tmp_path / "first"
    (first / "series").mkdir(parents=True)
    for name in ("a.png", "series/1", "series/2"):
        (first / name).write_bytes(bytes(300_000) + name.encode())
    copy = shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "series" / ".DS_Store").touch()
    seen = {digest(first), digest(copy)}
    assert len(seen) == 1
    for name in ("a.png", "series/2"):
        (copy / name).write_bytes(bytes(150_000) + b"\1" + bytes(149_999) + name.encode())
        seen.add(digest(copy))
    assert len(seen) == 3


def test_the_cases_digest_is_the_one_that_stored_runs_hold(tmp_path):
    for name in "ab":
        Path(tmp_path, f"{name}.png").touch()
    (tmp_path / "t.csv").write_text(
        'path,label,patient,split,boxes\na.png,normal,7,train,\nb.png,ill,8,test,"[1, 2, 3, 4]"\n'
    )
    digest = cases_digest(load_cases(tmp_path / "t.csv").cases, ("normal", "ill"))
    assert digest == "7567dd2e84ed012821d25d915d946984949b9a1791a40b3e6687be217a4ba697"
