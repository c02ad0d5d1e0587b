"""Scoring films with a model."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import overload

import numpy as np

from pneumokit.datasets.labels import has_normal_class
from pneumokit.errors import NotAnImageError, UnreadableError, UsageError
from pneumokit.imaging.clahe import clahe
from pneumokit.imaging.preprocessing import Film, detail_for, prepare
from pneumokit.imaging.reader import Source, is_dicom_dataset, read_scan
from pneumokit.imaging.scan import Scan
from pneumokit.inference.batch import Batch, is_folder
from pneumokit.inference.gate import refusal
from pneumokit.inference.heatmap import HeatMap
from pneumokit.inference.model_file import BUNDLED, Logits, ModelFile, open_model_file
from pneumokit.inference.prediction import Prediction

Folder = str | os.PathLike[str]


def load_model(path: str | os.PathLike[str] | None = None) -> "Model":
    """Open a model file, a run folder's model or, with no path, the bundled model."""
    bundled = path is None or (os.fspath(path) == "bundled" and not Path(path).exists())
    file = BUNDLED / "pneumonia.onnx" if path is None or bundled else Path(path)
    return Model(open_model_file(file / "model.onnx" if file.is_dir() else file))


class Model:
    """A trained model behind the gate. One may be shared between threads."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.card = file.card
        self.classes = file.card.classes
        self.threshold = file.card.threshold

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, source: Source, *, heatmaps: Folder | None = None, force: bool = False
    ) -> Prediction: ...

    @overload
    def predict(
        self, source: Iterable[Source], *, heatmaps: Folder | None = None, force: bool = False
    ) -> list[Prediction]: ...

    def predict(
        self,
        source: Source | Iterable[Source],
        *,
        heatmaps: Folder | None = None,
        force: bool = False,
    ) -> Prediction | list[Prediction]:
        """One prediction for one film; a list for a folder or for several inputs.

        A film is a path, a file's bytes, an array, a Pillow image or a pydicom data set. A bad one
        gives a prediction with the status `error`. `heatmaps` is a folder to draw pictures in, and
        `force` scores even what the gate refuses.
        """
        if is_folder(source) or _is_several(source):
            return list(self.stream(source, heatmaps=heatmaps, force=force))
        prediction = self._score(source, _made(heatmaps), force=force, skippable=False)  # type: ignore[arg-type]
        assert prediction is not None
        return prediction

    def stream(
        self,
        source: Source | Iterable[Source],
        *,
        heatmaps: Folder | None = None,
        force: bool = False,
    ) -> Batch:
        """Like `predict`, but gives each prediction as it is ready, and keeps none."""
        folder = _made(heatmaps)
        return Batch(
            list(source) if _is_several(source) else [source],  # type: ignore[arg-type,list-item]
            lambda one, found: self._score(one, folder, force=force, skippable=found),
        )

    def assess(
        self, scan: Scan, film: Film, *, path: str | None = None, force: bool = False
    ) -> Prediction:
        """Score a film that is already read and prepared at the card's `image_size`."""
        if self.card.gate and not force and (reason := refusal(scan, film)):
            return Prediction(path, "not_assessed", reason=reason)
        logits, maps = self.file.run(clahe(film.pixels, self.card.clahe))
        if not (np.isfinite(logits).all() and np.isfinite(maps).all()):
            return Prediction(path, "error", reason="the model gave no finite answer")
        probabilities = self.card.calibration.probabilities(logits)
        heat_map = self._heat_map(maps, probabilities.tolist(), film)
        return Prediction(
            path,
            "assessed",
            label=self.classes[int(self.card.decide(probabilities))],
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            threshold=self.threshold,
            peak=heat_map.peak(),
            heat_map=heat_map,
        )

    def _heat_map(self, maps: Logits, probabilities: list[float], film: Film) -> HeatMap:
        """Where the finding would be, times its chance, so that a clear film looks clear."""
        if self.card.heat_map == "lesion":
            return HeatMap(maps[0], film.area, 1 - probabilities[0])
        first = 1 if has_normal_class(self.classes) else 0
        shown = first + int(np.argmax(probabilities[first:]))
        evidence = maps[shown] - np.delete(maps, shown, axis=0).mean(axis=0)
        # Activations have no scale of their own, so only those well above the film's mean are hot.
        spread = evidence.std() + np.float32(1e-6)
        return HeatMap(
            2.5 * ((evidence - evidence.mean()) / spread - 1), film.area, probabilities[shown]
        )

    def _score(
        self, source: Source, heatmaps: Path | None, *, force: bool, skippable: bool
    ) -> Prediction | None:
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        try:
            scan = read_scan(source, detail=detail_for(self.card.image_size))
        except UnreadableError as error:
            if skippable and isinstance(error, NotAnImageError):
                return None
            return Prediction(path, "error", reason=str(error))
        prediction = self.assess(scan, prepare(scan, self.card.image_size), path=path, force=force)
        if heatmaps is None or prediction.status != "assessed":
            return prediction
        from pneumokit.inference.overlay import save_picture

        return replace(prediction, picture=str(save_picture(heatmaps, scan, prediction)))


def _is_several(source: object) -> bool:
    single = isinstance(source, str | bytes | np.ndarray) or is_dicom_dataset(source)
    return isinstance(source, Iterable) and not single


def _made(folder: Folder | None) -> Path | None:
    if folder is None:
        return None
    if Path(folder).exists() and not Path(folder).is_dir():
        raise UsageError(f"{folder} is a file; heat maps need a folder.")
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Path(folder)
