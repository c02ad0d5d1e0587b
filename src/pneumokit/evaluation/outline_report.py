"""The evaluation of films that have masks or extent scores, and no labels."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pneumokit.datasets.checks.issues import Issue, grouped
from pneumokit.datasets.used_films import load_used_films, overlap_issues
from pneumokit.errors import UsageError
from pneumokit.evaluation.localisation import output_metrics
from pneumokit.evaluation.report import write_page
from pneumokit.evaluation.scoring import Scored
from pneumokit.writing import make_private_folder, write_json


def evaluate_outlines(folder: Path, scored: Scored, split: str) -> dict[str, Any]:
    """Write `metrics.json` and `report.html`, and give the former's content."""
    results, unreadable = [], len(scored.films.unreadable)
    issues: list[Issue] = []
    for name, model in scored.models.items():
        if not (outputs := output_metrics([scored], name)):
            raise UsageError(f"The data has no labels, and {name} gives no outline to score on it.")
        assessed, read = int(scored.assessed(name).sum()), len(scored.films.cases)
        films = {"assessed": assessed, "not_assessed": read - assessed, "unreadable": unreadable}
        about = {"name": name, "sha256": model.file.sha256}
        results.append(
            {"model": about, "films": films | {"total": read + unreadable}, "outputs": outputs}
        )
        used = load_used_films(model.file.path, model.card.run_id)
        issues += overlap_issues(scored.films, used, name)
    metrics = results[0] | {"split": split, "classes": list(scored.classes), "models": results}
    metrics |= {"findings": [asdict(issue) for issue in issues]}
    write_json(make_private_folder(folder) / "metrics.json", metrics)
    cards = {name: model.card for name, model in scored.models.items()}
    write_page(folder, "outlines.html", {}, m=metrics, cards=cards, issues=grouped(issues))
    return metrics
