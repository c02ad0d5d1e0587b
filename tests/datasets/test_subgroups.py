from pathlib import Path

from pneumokit.datasets.cases import Case
from pneumokit.datasets.subgroups import column_values, divisions


def cases(name, cells):
    return [Case(Path(), "", columns={name: str(cell)}) for cell in cells]


def test_ages_fall_in_bands_however_they_are_written():
    bands = column_values(cases("age", ["17,5", "058Y", "006M", "2.4E+01", 80, "adult", ""]), "age")
    assert bands == ["0-17", "40-59", "0-17", "18-39", "80+", "unknown", "unknown"]


def test_other_numbers_fall_in_quarters():
    quarters = ["0 to 25", "25 to 50", "50 to 75", "75 to 100"]
    assert column_values(cases("kvp", range(101)), "kvp")[10::25] == quarters


def test_a_column_of_names_is_no_subgroup():
    assert divisions(cases("name", [f"name {number}" for number in range(10)])) == {}
