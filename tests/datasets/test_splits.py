from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pneumokit.datasets.cases import Case
from pneumokit.datasets.splits import LEAKED, assign_splits, deal_folds, patient_groups


def split(cases, copies=None, seed=0):
    return assign_splits(
        cases, patient_groups(cases, copies), validation=0.15, test=0.15, seed=seed
    )


films = st.tuples(
    st.sampled_from("ab"),
    st.integers(0, 40),
    st.integers(0, 300),
    st.sampled_from(["", "train", "val", "test"]),
)


@given(st.lists(films, min_size=1, max_size=80), st.booleans(), st.integers(0, 99))
def test_no_patient_or_copy_is_ever_on_two_sides_and_given_tests_stand(rows, given_splits, seed):
    cases = [
        Case(Path(), label, f"p{patient}", s if given_splits else "")
        for label, patient, _, s in rows
    ]
    copies = np.array([row[2] for row in rows])
    sides = defaultdict(set)
    for case, copy, side in zip(cases, copies, split(cases, copies, seed), strict=True):
        assert case.split != "test" or side == "test"
        if side != LEAKED:
            sides[case.patient].add(side)
            sides[copy].add(side)
    assert all(len(found) == 1 for found in sides.values())


def test_shares_hold_in_each_class():
    cases = [Case(Path(), "ab"[i // 2 % 5 == 0], f"p{i // 2}") for i in range(1000)]
    counts = Counter(zip((case.label for case in cases), split(cases), strict=True))
    assert [counts["a", "val"], counts["a", "test"], counts["b", "val"], counts["b", "test"]] == [
        120,
        120,
        30,
        30,
    ]


def test_a_class_of_three_films_reaches_every_split():
    cases = [Case(Path(), "a")] * 50 + [Case(Path(), "rare")] * 3
    assert sorted(split(cases)[50:]) == ["test", "train", "val"]


def test_a_tiny_validation_folder_is_topped_up_from_training_and_a_usable_one_is_not():
    def sizes(validation):
        given_splits = ["train"] * 2000 + ["val"] * validation + ["test"] * 100
        return Counter(
            split([Case(Path(), "ab"[i % 2], "", s) for i, s in enumerate(given_splits)])
        )

    assert sizes(16) == {"train": 1716, "val": 300, "test": 100}
    assert sizes(200) == {"train": 2000, "val": 200, "test": 100}


def test_folds_keep_groups_whole_and_classes_even_also_with_fewer_groups_than_folds():
    labels, groups = np.repeat(["a", "b"], [40, 20]), np.arange(60) // 2
    folds = deal_folds(labels, groups, 5, np.random.default_rng(0))
    assert (folds[::2] == folds[1::2]).all()
    assert np.bincount(folds[labels == "b"]).tolist() == [4] * 5
    few = deal_folds(labels[38:42], groups[38:42], 5, np.random.default_rng(0))
    assert few.tolist() == [0, 0, 1, 1]
