"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pneumokit.datasets.checks.issues import Issue, grouped
from pneumokit.evaluation.figures import draw_figures
from pneumokit.evaluation.gallery import worst_mistakes
from pneumokit.evaluation.intervals import RESAMPLES
from pneumokit.evaluation.provenance import pretraining_data, recipe_lines
from pneumokit.evaluation.scoring import Scored
from pneumokit.evaluation.wording import HEADLINE_METRICS, METRIC_NAMES, interval_text, value_text
from pneumokit.inference.prediction import notice
from pneumokit.progress import printable
from pneumokit.writing import make_private_folder, replacing


def write_report(
    folder: Path, metrics: Mapping[str, Any], scored: Scored, grid: bytes | None
) -> None:
    """An evaluation's report. `grid` is a JPEG of Grad-CAM across epochs."""
    first = next(iter(scored.models))
    scores = {name: scored.assessed_scores(name) for name in scored.models}
    write_page(
        folder,
        "report.html",
        draw_figures(scores, metrics),
        m=metrics,
        card=scored.models[first].card,
        cards={name: model.card for name, model in scored.models.items()},
        issues=grouped(Issue(**issue) for issue in metrics["findings"]),
        mistakes=worst_mistakes(scored, first),
        refused=[p for p in scored.predictions[first] if p.status != "assessed"],
        resamples=RESAMPLES,
        grid=grid,
        versions={name: version(name) for name in ("pneumokit", "onnxruntime", "numpy", "pillow")},
    )


def write_page(folder: Path, template: str, figures: Mapping[str, bytes], **content: Any) -> None:
    """Write `report.html`, and each of its figures to `figures/` as well."""
    make_private_folder(folder / "figures")
    for name, svg in figures.items():
        with replacing(folder / "figures" / f"{name}.svg") as draft:
            draft.write_bytes(svg)

    pages = Environment(
        loader=PackageLoader("pneumokit.evaluation"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "value": value_text,
        "interval": interval_text,
        "recipe_lines": recipe_lines,
        "pretraining_data": pretraining_data,
        "base64": lambda content: b64encode(content).decode(),
        # A report gets passed round, and the folders above say nothing about the film.
        "tail": lambda path: "/".join(PurePath(path).parts[-3:]),
    }
    page = pages.get_template(template).render(
        names=METRIC_NAMES,
        headline=HEADLINE_METRICS,
        figures=figures,
        notice=notice(content["m"]["classes"]),
        **content,
    )
    with replacing(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _as_text(value: object) -> object:
    """Spell out control characters in all that a template prints, but for its macros' markup."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
