"""Find pneumonia on chest films. For research only; not a medical device."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pneumokit.clinic.dicom.results import DicomWriter as DicomWriter
    from pneumokit.datasets.checks.audit import audit as audit
    from pneumokit.errors import PneumokitError as PneumokitError
    from pneumokit.evaluation.evaluate import evaluate as evaluate
    from pneumokit.evaluation.recalibration import calibrate as calibrate
    from pneumokit.inference.model import Model as Model
    from pneumokit.inference.model import load_model as load_model
    from pneumokit.inference.prediction import Prediction as Prediction
    from pneumokit.training.cascade.estimator import CascadeForest as CascadeForest
    from pneumokit.training.compare import compare as compare
    from pneumokit.training.explaining.explain import explain as explain
    from pneumokit.training.train import train as train
    from pneumokit.training.tune import tune as tune

# Libraries read these when they are first imported, and otherwise report on their use.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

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
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pneumokit' has no attribute {name!r}")
    return getattr(import_module(f"pneumokit.{_HOMES[name]}"), name)
