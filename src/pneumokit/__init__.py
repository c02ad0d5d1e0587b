"""Find pneumonia on chest films. For research only; not a medical device."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pneumokit.clinic.dicom.results import DicomWriter
    from pneumokit.datasets.checks.audit import audit
    from pneumokit.errors import PneumokitError
    from pneumokit.evaluation.evaluate import evaluate
    from pneumokit.evaluation.recalibration import calibrate
    from pneumokit.inference.model import Model, load_model
    from pneumokit.inference.prediction import Prediction
    from pneumokit.training.cascade.estimator import CascadeForest
    from pneumokit.training.compare import compare
    from pneumokit.training.explaining.explain import explain
    from pneumokit.training.train import train
    from pneumokit.training.tune import tune

# Libraries read these when they are first imported, and otherwise report on their use.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

__all__ = [
    "CascadeForest",
    "DicomWriter",
    "Model",
    "PneumokitError",
    "Prediction",
    "audit",
    "calibrate",
    "compare",
    "evaluate",
    "explain",
    "load_model",
    "train",
    "tune",
]

# Loaded on first use, so that scoring one film never waits for PyTorch or scikit-learn.
_HOMES = {
    "CascadeForest": "training.cascade.estimator",
    "DicomWriter": "clinic.dicom.results",
    "Model": "inference.model",
    "PneumokitError": "errors",
    "Prediction": "inference.prediction",
    "audit": "datasets.checks.audit",
    "calibrate": "evaluation.recalibration",
    "evaluate": "evaluation.evaluate",
    "compare": "training.compare",
    "explain": "training.explaining.explain",
    "load_model": "inference.model",
    "train": "training.train",
    "tune": "training.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pneumokit' has no attribute {name!r}")
    return getattr(import_module(f"pneumokit.{_HOMES[name]}"), name)
