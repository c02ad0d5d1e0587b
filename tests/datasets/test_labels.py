import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pneumokit.datasets.cases import Case
from pneumokit.datasets.labels import (
    choose_classes,
    detects_pneumonia,
    has_negative_class,
    has_normal_class,
    match_classes,
    settle_labels,
)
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


COHEN = ["Pneumonia", "Pneumonia/Viral/COVID-19", "Pneumonia/Bacterial/E.Coli", "Tuberculosis"]


@pytest.mark.parametrize(
    ("positive", "expected"),
    [
        ("pneumonia", ["Pneumonia"] * 3 + ["no Pneumonia"] * 2),
        ("covid 19", ["no COVID-19", "COVID-19"] + ["no COVID-19"] * 3),
        ("Pneumonia/Viral", ["no Pneumonia/Viral", "Pneumonia/Viral"] + ["no Pneumonia/Viral"] * 3),
    ],
)
def test_any_level_of_a_hierarchy_can_be_the_positive_class(positive, expected):
    assert settled(*COHEN, "No Finding", "todo", "Unknown", positive=positive) == expected


def test_mapping_a_level_carries_the_labels_below_it():
    labels = settled(*COHEN, label_map={"Pneumonia": "ill", "Bacterial": ""}, positive="ill")
    assert labels == ["ill", "ill", "no ill"]


@pytest.mark.parametrize(
    "written",
    [
        "['effusion', 'pneumonia']",
        '["effusion"," pneumonia"]',
        "['effusion' 'pneumonia']",
        "[effusion, pneumonia]",
        "('pneumonia',)",
        "{'pneumonia', \"Kerley's lines\"}",
        'c("effusion", "pneumonia")',
        "['mass']|['atypical pneumonia']",
        "effusion, pneumonia",
        "Infection > Pneumonia > Viral",
        "Viral Pneumonia",
        "non-COVID pneumonia",
    ],
)
def test_a_finding_counts_however_it_is_listed_or_qualified(written):
    labels = settled("['pneumonia']", written, "['normal']", "['mass']", positive="pneumonia")
    assert labels == ["pneumonia", "pneumonia", "no pneumonia", "no pneumonia"]


@pytest.mark.parametrize(
    "written", ["non-pneumonia", "w/o pneumonia", "no sign of pneumonia", "Pneumonia/No"]
)
def test_a_denied_finding_is_negative(written):
    assert settled("pneumonia", "normal", written, positive="pneumonia")[2] == "no pneumonia"


@pytest.mark.parametrize("written", ["possible pneumonia", "r/o pneumonia", "TODO", "['exclude']"])
def test_a_hedged_or_unread_film_is_left_out(written):
    assert settled("pneumonia", "normal", written, positive="pneumonia") == ["pneumonia", "normal"]


@pytest.mark.parametrize("written", ["resolved pneumonia", "COVID-19"])
def test_a_label_that_may_be_the_finding_is_not_taken_for_a_negative(written):
    labels = ("pneumonia", "normal", written)
    with pytest.raises(UsageError, match=r"unclear .* --map"):
        settled(*labels, positive="pneumonia")
    assert settled(*labels, positive="pneumonia", label_map={written: "other"})[2] == "no pneumonia"


@pytest.mark.parametrize(
    ("classes", "normal", "negative", "pneumonia"),
    [
        (("no pneumonia", "pneumonia"), True, True, True),
        (("NORMAL", "PNEUMONIA"), True, True, True),
        (("other", "pneumonia"), False, True, True),
        (("No Finding", "bacterial", "viral"), True, True, False),
        (("no effusion", "left", "right"), False, True, False),
        (("bacterial", "viral"), False, True, False),
        (("COVID-19", "pneumonia"), False, True, False),
        (("non-COVID", "pneumonia"), False, True, False),
        (("no COVID-19", "COVID-19"), False, True, False),
        (("not normal", "pneumonia"), False, True, False),
        (("non-COVID viral", "COVID-19", "bacterial"), False, False, False),
    ],
)
def test_only_a_class_that_means_no_disease_is_normal(classes, normal, negative, pneumonia):
    assert has_normal_class(classes) == normal
    assert has_negative_class(classes) == negative
    assert detects_pneumonia(classes) == pneumonia


def test_an_illness_named_with_non_is_negative_only_beside_what_it_denies():
    assert choose_classes(cases("COVID-19", "non-COVID viral"), None)[1] == "COVID-19"
    assert choose_classes(cases("not normal", "normal"), None)[0] == "normal"
    assert choose_classes(cases("Mass", "no Mass"), None)[0] == "no Mass"
    assert choose_classes(cases("non-COVID viral", "bacterial", "covid"), None)[0] == "bacterial"
    with pytest.raises(UsageError, match="--positive"):
        choose_classes(cases("bacterial", "non-COVID viral"), None)


@given(
    st.lists(st.sets(st.sampled_from(["Mass", "Edema", "Pneumonia/Viral"]), min_size=1)),
    st.sampled_from(["|".join, "; ".join, repr, json.dumps]),
)
def test_a_film_is_positive_exactly_when_its_list_has_the_finding(lists, write):
    lists = [{"Pneumonia"}, {"Mass"}, {"Edema"}, *lists]
    labels = settled(*(write(sorted(names)) for names in lists), positive="Pneumonia")
    assert [label == "Pneumonia" for label in labels] == ["Pneu" in str(n) for n in lists]
