"""The report's figures, as SVG."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import precision_recall_curve, roc_curve

from pneumokit.evaluation.intervals import wilson
from pneumokit.evaluation.metrics import Scores, calibration_bins
from pneumokit.progress import printable

Curves = Mapping[str, Scores]
"""For each line of a plot, a binary task."""

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pneumokit",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # Okabe and Ito's colours, which colour-blind readers can tell apart.
    "axes.prop_cycle": cycler(
        color=["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000"]
    ),
}
_CHANCE: Any = {"color": "#999", "linestyle": ":", "linewidth": 1}


def draw_figures(models: Mapping[str, Scores], metrics: Mapping[str, Any]) -> dict[str, bytes]:
    """Each figure's SVG by name. Two classes give a line a model; more, a line a class."""
    first = next(iter(models.values()))
    curves = models
    if not first.is_binary:
        curves = {name: first.against_rest(index) for index, name in enumerate(metrics["classes"])}
    both_kinds = {name: curve for name, curve in curves.items() if 0 < curve.truth.mean() < 1}
    drawings: list[tuple[str, Any, Any]] = [
        ("confusion", _confusion, metrics),
        ("roc", _roc, both_kinds),
        ("precision-recall", _precision_recall, both_kinds),
        ("calibration", _calibration, curves),
        ("learning-loss", _learning_loss, metrics.get("history")),
        ("learning-scores", _learning_scores, metrics.get("history")),
    ]
    return {name: _svg(draw, content) for name, draw, content in drawings if content}


def draw_comparison(rows: Sequence[Mapping[str, Any]]) -> dict[str, bytes]:
    """The accuracy of each recipe that was run."""
    ran = [row for row in rows if not row["not_run"]]
    return {"accuracy": _svg(_accuracies, ran, (8.8, 0.9 + 0.35 * len(ran)))}


def _svg(
    draw: Callable[[Axes, Any], None], content: Any, inches: tuple[float, float] = (4.4, 3.7)
) -> bytes:
    # Text is left to the browser's fonts, so glyphs that Matplotlib's lack do no harm.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure, svg = Figure(figsize=inches, layout="constrained"), BytesIO()
        draw(figure.add_subplot(), content)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _accuracies(axes: Axes, rows: Sequence[Mapping[str, Any]]) -> None:
    places = np.arange(len(rows))
    low, high = ([100 * row["accuracy"][end] for row in rows] for end in ("low", "high"))
    axes.hlines(places, low, high)
    axes.plot([100 * row["accuracy"]["value"] for row in rows], places, "o")
    axes.plot([100 * (row["published_accuracy"] or np.nan) for row in rows], places, "x")
    axes.set_yticks(places, [_as_text(row["recipe"]) for row in rows])
    axes.set(xlabel="Accuracy, %", ylim=(len(rows) - 0.5, -0.5))


def _confusion(axes: Axes, metrics: Mapping[str, Any]) -> None:
    counts, names = np.array(metrics["confusion"]), [_short(name) for name in metrics["classes"]]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15, edgecolors="white")
    for (row, column), count in np.ndenumerate(counts):
        text = f"{count}\n{shares[row, column]:.0%}" if len(names) <= 5 else str(count)
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    ticks = np.arange(len(names)) + 0.5
    slant: Any = {"rotation": 30, "ha": "right"} if len(names) > 2 else {}
    axes.set_xticks(ticks, names, **slant)
    axes.set_yticks(ticks, names)
    axes.set(xlabel="Predicted label", ylabel="Reference label", ylim=(len(names), 0))
    axes.spines[:].set_visible(False)


def _roc(axes: Axes, curves: Curves) -> None:
    for curve in curves.values():
        (line,) = axes.plot(*roc_curve(curve.truth, curve.probabilities[:, 1])[:2])
        operating_point = [curve.predicted[curve.truth == label].mean() for label in (0, 1)]
        axes.scatter(*operating_point, color=line.get_color(), zorder=3)
    _finish(axes, list(curves), "1 - specificity", "Sensitivity", "lower right")
    axes.plot([0, 1], [0, 1], **_CHANCE)


def _precision_recall(axes: Axes, curves: Curves) -> None:
    for curve in curves.values():
        actual, probability = curve.truth, curve.probabilities[:, 1]
        precision, recall, _ = precision_recall_curve(actual, probability, drop_intermediate=True)
        axes.step(recall, precision, where="post")
    _finish(axes, list(curves), "Sensitivity (recall)", "PPV (precision)", "lower left")
    for share in {curve.truth.mean() for curve in curves.values()}:
        axes.axhline(share, **_CHANCE)


def _calibration(axes: Axes, curves: Curves) -> None:
    for curve in curves.values():
        actual, probability = curve.truth, curve.probabilities[:, 1]
        bins = calibration_bins(probability)
        members = [bins == index for index in np.unique(bins)]
        said, seen = ([float(v[m].mean()) for m in members] for v in (probability, actual))
        ends = [wilson(share, int(m.sum())) for share, m in zip(seen, members, strict=True)]
        (line,) = axes.plot(said, seen, marker="o", markersize=4)
        axes.vlines(said, *np.transpose(ends), color=line.get_color(), alpha=0.3)
    _finish(axes, list(curves), "Predicted probability", "Observed share", "upper left")
    axes.plot([0, 1], [0, 1], **_CHANCE)


def _learning_loss(axes: Axes, history: Sequence[Mapping[str, float]]) -> None:
    _by_epoch(axes, history, training_loss="Training (augmented)", validation_loss="Validation")
    axes.set(ylabel="Cross-entropy", ylim=(0, None))


def _learning_scores(axes: Axes, history: Sequence[Mapping[str, float]]) -> None:
    lines = {"training_accuracy": "Training accuracy", "validation_accuracy": "Validation accuracy"}
    _by_epoch(axes, history, **lines, validation_auc="Validation AUC")


def _by_epoch(axes: Axes, history: Sequence[Mapping[str, float]], **lines: str) -> None:
    for key, label in lines.items():
        axes.plot([e["epoch"] for e in history], [e[key] for e in history], marker=".", label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("Epoch")
    axes.legend()


def _finish(axes: Axes, names: list[str], across: str, up: str, corner: Any) -> None:
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if len(names) > 1:
        axes.legend(axes.get_lines(), [_short(name) for name in names], loc=corner)


def _short(name: str) -> str:
    return _as_text(name if len(name) <= 24 else f"{name[:23]}…")


def _as_text(name: str) -> str:
    """XML cannot hold control characters, nor the bytes of a file name that is not UTF-8."""
    return printable(name).encode(errors="backslashreplace").decode()
