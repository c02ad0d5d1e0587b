"""Metrics as people read them, in the report and on the terminal."""

from collections.abc import Mapping
from typing import Any

METRIC_NAMES = {
    "auc": "ROC AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "PPV",
    "f1": "F1",
    "kappa": "Cohen's kappa",
    "average_precision": "Average precision",
    "loss": "Log loss",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
}
HEADLINE_METRICS = ("auc", "sensitivity", "specificity", "accuracy")
_PERCENTAGES = ("sensitivity", "specificity", "accuracy", "balanced_accuracy", "precision", "share")


def value_text(estimate: Mapping[str, Any] | None, metric: str = "share") -> str:
    """`91.2%` or `0.937`; `n/a` where the metric is undefined."""
    if not estimate or estimate["value"] is None:
        return "n/a"
    return f"{estimate['value']:.1%}" if metric in _PERCENTAGES else f"{estimate['value']:.3f}"


def interval_text(estimate: Mapping[str, Any] | None, metric: str = "share") -> str:
    """`88.0 to 93.5`, on the scale that `value_text` uses."""
    if not estimate or None in estimate.values():
        return ""
    scale, places = (100, 1) if metric in _PERCENTAGES else (1, 3)
    return " to ".join(f"{scale * estimate[end]:.{places}f}" for end in ("low", "high"))


def estimate_text(estimate: Mapping[str, Any] | None, metric: str = "share") -> str:
    """`91.2% (88.0 to 93.5)`."""
    interval = interval_text(estimate, metric)
    return value_text(estimate, metric) + (f" ({interval})" if interval else "")
