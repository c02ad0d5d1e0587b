"""The bundled model against true labels, on validation films only."""

from pneumokit.datasets.labels import match_classes
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.evaluation.results import model_results
from pneumokit.evaluation.scoring import score_cases

FILMS = 250


def results_on(source, model, **options):
    cases = [case for case in load_cases(source, **options).cases if case.split == "val"]
    cases = match_classes(cases[:: max(1, len(cases) // FILMS)], model.classes)
    scored = score_cases(cases, {"bundled": model}, force=False)
    return model_results(scored, "bundled", unreadable=0, columns={}, prevalences=[])


def test_it_finds_pneumonia_in_adults_and_points_at_it(bundled, data):
    results = results_on(data / "rsna", bundled)
    assert results["films"]["assessed"] >= 0.99 * FILMS
    assert results["auc"]["value"] > 0.92
    assert results["sensitivity"]["value"] > 0.85
    assert results["specificity"]["value"] > 0.77
    assert results["brier"]["value"] < 0.115
    assert results["heat_map"]["hits"]["value"] > 0.8


def test_it_finds_pneumonia_in_children(bundled, data):
    """It may have trained on some of these, so they show a broken model and no more."""
    ill = dict.fromkeys(("bacterial", "viral"), "pneumonia")
    label_map = ill | {"normal": "no pneumonia"}
    results = results_on(data / "kermany_subtypes.csv", bundled, label_map=label_map)
    assert results["films"]["assessed"] >= 0.99 * FILMS
    assert results["auc"]["value"] > 0.985
    assert results["sensitivity"]["value"] > 0.9
    assert results["specificity"]["value"] > 0.93


def test_it_outlines_lungs_and_opacity_at_other_hospitals(bundled, data):
    results = results_on(data / "outside", bundled)
    assert results["sensitivity"]["value"] > 0.9
    assert results["specificity"]["value"] > 0.93
    assert results["outputs"]["lung_dice"]["value"] > 0.96
    assert results["outputs"]["opacity_dice"]["value"] > 0.72


def test_it_loads_back_into_pytorch(bundled):
    from pneumokit.training.exporting.importing import load_network

    assert load_network(bundled.file).trained_kinds == ["lesions", "segmentation", "age_group"]
