"""The last stage: a run's metrics and report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from pneumokit.datasets.checks.issues import Issue, caveat_issues
from pneumokit.datasets.survey import read_case
from pneumokit.evaluation.evaluate import write_evaluation
from pneumokit.evaluation.scoring import score_cases
from pneumokit.inference.model import load_model
from pneumokit.training.explaining.cam_pictures import grid_row, sheet
from pneumokit.training.explaining.explain import Explainer
from pneumokit.training.preparing.prepared import Prepared
from pneumokit.training.preparing.splitting import caveats, is_leaky
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder


def evaluate_run(
    files: Sequence[Path],
    entries: Mapping[str, Any],
    recipe: Recipe,
    prepared: Prepared,
    run: RunFolder,
    command: str,
) -> None:
    """Score the model files on the original films, just as `evaluate` would."""
    split = "test" if recipe.score_test and prepared.split("test") else "val"
    name = run.path.absolute().name
    cases, models = prepared.split(split), {name: load_model(run.model)}
    models |= {path.name: load_model(path) for path in files[1:]}
    issues = caveat_issues(caveats(recipe)) + run.record().findings
    if split == "val":
        message = "These validation films also set the calibration and the threshold."
        advice = "The metrics are a little too good. Run `pneumokit evaluate` on a test split."
        issues.append(Issue("validation_overlap", "warning", message, advice))
    # A leaky protocol scores what its paper scored, upside-down copies included.
    scored = score_cases(cases, models, force=is_leaky(recipe))
    refusals = Counter(p.reason for p in scored.predictions[name] if p.status == "not_assessed")
    if refusals.total() > len(cases) / 2:
        message = (
            f"The gate refuses {refusals.total()} of these {len(cases)} films "
            f"({refusals.most_common(1)[0][0]}), so the metrics were measured without it."
        )
        advice = "For images other than frontal chest films or CT, train with --set gate=false."
        issues.append(Issue("gate", "warning", message, advice))
        scored = score_cases(cases, models, force=True)
    skipped = [item for item in run.record().skipped if item.split == split]
    skipped += scored.films.unreadable
    grid = _grid(prepared, run)
    write_evaluation(
        run.path, scored, split, skipped, issues, entries=entries, command=command, grid=grid
    )


def _grid(prepared: Prepared, run: RunFolder) -> bytes:
    """A JPEG of the first validation films of each class, across the saved epochs."""
    explainer, rows = Explainer(run), []
    for label in prepared.classes[:6]:
        cases = [case for case in prepared.split("val") if case.label == label]
        for case in cases[:: -(-len(cases) // 2)] if len(prepared.classes) == 2 else cases[:1]:
            scan = explainer.shown(read_case(case, explainer.model.preprocessing))
            rows.append(grid_row(scan, f"Labelled {label}", explainer.views(scan)[label]))
    sheet(rows).save(jpeg := BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()
