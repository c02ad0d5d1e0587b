import numpy as np
import pytest
from making import save, texture, write_table

from pneumokit.datasets.masks import placed_mask, read_mask
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.errors import UsageError
from pneumokit.imaging.preprocessing.pipeline import Placement

SQUARE = np.pad(np.ones((32, 32), "u1"), ((16, 48), (48, 16)))


@pytest.fixture
def folder(tmp_path):
    for seed in range(4):
        save(tmp_path / f"films/{seed}.png", texture(seed))
        save(tmp_path / f"other/masks/{seed}.png", 255 * SQUARE)
    write_table(
        tmp_path / "t.csv", [["path", "label"], ["films/0.png", "ill"], ["films/1.png", "normal"]]
    )
    return tmp_path


def test_a_table_of_masks_joins_another_on_path(folder):
    rows = [["path", "Lung mask"], ["..\\films\\0.png", "masks/0.png"], ["../films/2.png", "2.png"]]
    found = load_cases([write_table(folder / "other/m.csv", rows), folder / "t.csv"])
    assert [list(case.masks) for case in found.cases] == [["lung_mask"], []]
    assert [(c.path.name, c.masks["lung_mask"].parent.name) for c in found.unlabelled] == [
        ("2.png", "masks")
    ]
    assert not found.skipped


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["../films/0.png", "masks/9.png"]], "line 2: the mask 'masks/9.png' cannot be found"),
        ([["../films/0.png", "masks/0.png"], ["../films/0.png", "masks/1.png"]], "two different"),
    ],
)
def test_a_missing_or_second_mask_is_refused(folder, rows, message):
    table = write_table(folder / "other/m.csv", [["path", "lung_mask"], *rows])
    with pytest.raises(UsageError, match=message):
        load_cases([folder / "t.csv", table])


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("ones.png", SQUARE),
        ("deep.png", 65535 * SQUARE.astype("u2")),
        ("lossy.jpg", 255 * SQUARE),
        ("red.png", np.dstack([200 * SQUARE, 0 * SQUARE, 0 * SQUARE])),
        ("two-labels.png", SQUARE * (1 + np.arange(96) % 2).astype("u1")),
        ("larger.png", np.kron(255 * SQUARE, np.ones((3, 3), "u1"))),
    ],
)
def test_a_mask_means_the_same_however_it_is_saved(tmp_path, name, pixels):
    placed = placed_mask(save(tmp_path / name, pixels), Placement(96, 96, (32, 0, 64, 64)), 32)
    assert np.array_equal(placed, SQUARE[:64:2, 32::2] > 0)


def test_a_blank_mask_is_empty_and_one_of_another_shape_is_refused(tmp_path):
    assert not np.asarray(read_mask(save(tmp_path / "a.png", 0 * SQUARE), 96, 96)).any()
    with pytest.raises(UsageError, match="is 96 x 96, but its film is 96 x 120"):
        read_mask(tmp_path / "a.png", 96, 120)
