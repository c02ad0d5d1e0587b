import pytest

from pneumokit.clinic.negative_class import negative_class


@pytest.mark.parametrize(
    ("classes", "negative"),
    [
        (("no pneumonia", "pneumonia"), "no pneumonia"),
        (("no COVID-19", "COVID-19"), "no COVID-19"),
        (("non-COVID", "COVID"), "non-COVID"),
        (("other", "effusion"), "other"),
        (("normal", "bacterial", "viral"), "normal"),
        (("bacterial", "viral"), None),
        (("COVID-19", "bacterial", "viral"), None),
        (("pneumonia", "normal"), None),
    ],
)
def test_only_a_first_class_that_names_an_absence_is_negative(classes, negative):
    assert negative_class(classes) == negative
