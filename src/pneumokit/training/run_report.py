"""A finished run's figures and report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from pneumokit.datasets.checks.findings import Finding, caveat_findings
from pneumokit.datasets.survey import read_case
from pneumokit.evaluation.evaluate import write_evaluation
from pneumokit.evaluation.scoring import score_cases
from pneumokit.inference.model import load_model
from pneumokit.training.explaining.cam_pictures import grid_row, sheet
from pneumokit.training.explaining.explain import Explainer
from pneumokit.training.films.prepared import Prepared
from pneumokit.training.films.protocol import caveats
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder


def write_figures(
    recipe: Recipe,
    prepared: Prepared,
    run: RunFolder,
    files: Sequence[Path],
    story: Mapping[str, Any],
) -> None:
    """Score the model files on the original films, just as `evaluate` would."""
    split = "test" if recipe.score_test and prepared.split("test") else "val"
    name = run.path.absolute().name
    cases, models = prepared.split(split), {name: load_model(run.model)}
    models |= {path.name: load_model(path) for path in files[1:]}
    findings = caveat_findings(caveats(recipe)) + prepared.findings
    if split == "val":
        message = "These validation films also set the calibration and the threshold."
        advice = "The figures are a little too good. Run `pneumokit evaluate` on a test split."
        findings.append(Finding("validation_overlap", "warning", message, advice))
    # A leaky protocol scores what its paper scored, upside-down copies included.
    scored = score_cases(cases, models, force=recipe.leak != "none")
    refusals = Counter(p.reason for p in scored.predictions[name] if p.status == "not_assessed")
    if refusals.total() > len(cases) / 2:
        message = (
            f"The gate refuses {refusals.total()} of these {len(cases)} films "
            f"({refusals.most_common(1)[0][0]}), so the figures were measured without it."
        )
        advice = (
            "For other images than frontal chest films and chest CT, train with --set gate=false."
        )
        findings.append(Finding("gate", "warning", message, advice))
        scored = score_cases(cases, models, force=True)
    skipped = [item for item in prepared.skipped if item.split == split] + scored.films.unreadable
    write_evaluation(
        run.path,
        scored,
        split,
        skipped,
        findings,
        story={"history": run.record["history"], **story},
        grid=_grid(prepared, run),
    )


def _grid(prepared: Prepared, run: RunFolder) -> bytes:
    """A JPEG of the first validation films of each class, across the saved epochs."""
    explainer, rows = Explainer(run), []
    for label in prepared.classes[:6]:
        cases = [case for case in prepared.split("val") if case.label == label]
        for case in cases[:: -(-len(cases) // 2)] if len(prepared.classes) == 2 else cases[:1]:
            scan = explainer.shown(read_case(case, prepared.image_size))
            rows.append(grid_row(scan, f"Labelled {label}", explainer.views(scan)[label]))
    sheet(rows).save(jpeg := BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()
