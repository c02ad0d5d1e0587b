from collections import Counter

import pytest
from making import save, texture

from pneumokit.datasets.reading.loading import load_cases


def tree(root, *paths):
    for path in paths:
        save(root / path, texture(0, 16), format="PNG")
    return root


def test_kaggles_kermany_download_gives_each_film_once(tmp_path):
    films = [
        "train/NORMAL/NORMAL2-IM-0383-0001.jpeg",
        "train/PNEUMONIA/person1_bacteria_2.jpeg",
        "test/PNEUMONIA/person1_virus_6.jpeg",
        "val/NORMAL/IM-0001-0001-0002.jpeg",
    ]
    tree(
        tmp_path,
        *(f"{top}/{film}" for film in films for top in ("chest_xray", "chest_xray/chest_xray")),
    )
    tree(
        tmp_path,
        "chest_xray/__MACOSX/chest_xray/train/NORMAL/._a.jpeg",
        "chest_xray/train/.DS_Store",
    )
    for root in (tmp_path, tmp_path / "chest_xray"):
        collection = load_cases(root)
        assert sorted((c.split, c.label, c.patient) for c in collection.cases) == [
            ("test", "PNEUMONIA", "person1_virus"),
            ("train", "NORMAL", "NORMAL2-IM-0383"),
            ("train", "PNEUMONIA", "person1_bacteria"),
            ("val", "NORMAL", "IM-0001"),
        ]
        assert len(collection.skipped) == 6


def test_masks_and_documents_are_not_films(tmp_path):
    tree(
        tmp_path,
        *(f"Set/{c}/{kind}/{c}-1.png" for c in ("COVID", "Normal") for kind in ("images", "masks")),
    )
    (tmp_path / "Set" / "README.md.txt").write_text("About")
    collection = load_cases(tmp_path)
    assert [case.label for case in collection.cases] == ["COVID", "Normal"]
    assert Counter(item.reason for item in collection.skipped) == {"a mask": 2, "not a film": 1}


@pytest.mark.parametrize(
    "layout", ["{label}/{split}/a.png", "{split}/{label}/a.png", "w/{split}/{label}/sub/a.png"]
)
def test_split_folders_may_be_above_or_below_the_classes(tmp_path, layout):
    wanted = [(split, label) for split in ("test", "train") for label in ("normal", "pneumonia")]
    tree(tmp_path, *(layout.format(split=split, label=label) for split, label in wanted))
    assert sorted((case.split, case.label) for case in load_cases(tmp_path).cases) == wanted


def test_a_class_may_share_the_name_of_the_folder_above(tmp_path):
    root = tree(tmp_path / "pneumonia", "normal/a.png", "pneumonia/a.png", "pneumonia/p1/b.png")
    assert [case.label for case in load_cases(root).cases] == ["normal", "pneumonia", "pneumonia"]


def test_many_folders_inside_a_class_are_patients(tmp_path):
    tree(
        tmp_path,
        *(f"{c}/{c}{p}/{n}.png" for c in ("normal", "ill") for p in range(5) for n in "ab"),
    )
    assert set(Counter(case.patient for case in load_cases(tmp_path).cases).values()) == {2}


def test_of_several_sources_one_named_test_is_the_test_split(tmp_path):
    tree(tmp_path, "train/normal/a.png", "test/normal/b.png")
    cases = load_cases([tmp_path / "train", tmp_path / "test"]).cases
    assert [case.split for case in cases] == ["train", "test"]
