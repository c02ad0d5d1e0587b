from pathlib import Path

import pytest

from pneumokit.datasets.cases import Case
from pneumokit.datasets.labels import choose_classes, match_classes, settle_labels
from pneumokit.errors import UsageError


def cases(*labels, data_set=""):
    return [Case(Path(f"{i}.png"), label, data_set=data_set) for i, label in enumerate(labels)]


def settled(*labels, label_map=None, positive=None):
    return [case.label for case in settle_labels(cases(*labels), label_map or {}, positive).cases]


@pytest.mark.parametrize(
    "negative", ["NORMAL", "no_pneumonia", "No Finding", "healthy", "0", "non-COVID"]
)
def test_the_positive_class_is_the_one_not_named_like_normal(negative):
    assert choose_classes(cases("Abnormal", negative), None) == (negative, "Abnormal")


def test_of_more_classes_the_truly_normal_one_is_first():
    assert choose_classes(cases("covid", "non-covid", "normal"), None)[0] == "normal"


def test_other_is_the_negative_class_beside_a_finding_and_the_positive_beside_normal():
    assert choose_classes(cases("COVID-19", "Other"), None) == ("Other", "COVID-19")
    assert choose_classes(cases("normal", "other"), None) == ("normal", "other")


def test_two_findings_need_the_positive_one_named():
    with pytest.raises(UsageError, match="--positive"):
        choose_classes(cases("bacterial", "viral"), None)
    assert choose_classes(cases("bacterial", "viral"), "Bacterial") == ("viral", "bacterial")


def test_two_names_for_normal_do_not_become_two_classes():
    both = cases("NORMAL", "pneumonia", data_set="a") + cases("no pneumonia", data_set="b")
    with pytest.raises(UsageError, match="--map 'NORMAL=no pneumonia'"):
        choose_classes(both, None)


def test_spellings_are_joined_and_labels_mapped_or_dropped():
    labels = settled(
        "Normal", "NORMAL", "viral", "fungal", label_map={"VIRAL": "ill", "fungal": ""}
    )
    assert labels == ["Normal", "Normal", "ill"]


def test_a_positive_class_faces_all_the_rest():
    assert settled("normal", "covid", "viral", positive="covid") == [
        "no covid",
        "covid",
        "no covid",
    ]


def test_a_mistyped_positive_class_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'pneumonia'"):
        settled("normal", "pneumonia", positive="pnuemonia")


def test_labels_are_never_matched_to_a_model_by_position():
    with pytest.raises(UsageError, match="--map"):
        match_classes(cases("a", "b"), ("no pneumonia", "pneumonia"))
    assert (
        match_classes(cases("No_Pneumonia"), ("no pneumonia", "pneumonia"))[0].label
        == "no pneumonia"
    )
