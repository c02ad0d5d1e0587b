import pytest
from making import run, save, texture
from PIL import Image

import pneumokit
from pneumokit.errors import UsageError


def test_each_class_and_epoch_gets_its_own_picture(finished_run, tmp_path):
    film = save(tmp_path / "film.png", texture(7, spot=(30, 60)))
    (result,) = pneumokit.explain(
        film, finished_run.folder, tmp_path / "out", classes=["all"], epochs=[1, "final"]
    )
    assert len({picture.read_bytes() for picture in result.pictures}) == 4
    assert Image.open(result.pictures[0]).width > 2.5 * Image.open(result.pictures[0]).height


def test_the_grid_has_a_row_for_each_film_and_class_and_a_bad_file_gets_a_line(
    finished_run, tmp_path
):
    films = [save(tmp_path / f"{seed}.png", texture(seed)) for seed in (7, 8)]
    result = run(
        "explain",
        *films,
        tmp_path / "gone.png",
        "--run",
        finished_run.folder,
        "--grid",
        cwd=tmp_path,
    )
    assert (result.returncode, "no such file" in result.stdout) == (1, True)
    (grid,) = (tmp_path / "explanations").iterdir()
    assert [side // 200 for side in Image.open(grid).size] == [5, 4]
    assert "Grad-CAM across epochs" in finished_run.report.read_text()


def test_an_unsaved_epoch_or_unknown_class_is_explained(finished_run, tmp_path):
    with pytest.raises(UsageError, match="It has: 1, 4, 8, final"):
        pneumokit.explain("a.png", finished_run.folder, tmp_path, epochs=[2])
    with pytest.raises(UsageError, match="Did you mean 'pneumonia'"):
        pneumokit.explain("a.png", finished_run.folder, tmp_path, classes=["pnumonia"])
