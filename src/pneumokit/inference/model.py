"""Scoring films with a model."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, overload

import numpy as np

from pneumokit.datasets.labels import has_negative_class
from pneumokit.errors import (
    NO_MEMORY,
    NotAnImageError,
    UnfitError,
    UnreadableError,
    UsageError,
    is_out_of_memory,
)
from pneumokit.imaging.clahe import clahe
from pneumokit.imaging.grouping import as_archive, group_sources
from pneumokit.imaging.preprocessing import Film, detail_for, prepare
from pneumokit.imaging.reader import Source, name_of, read_scan
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.sniffing import is_dicom_dataset
from pneumokit.inference.batch import Batch, SkippedFile, is_folder
from pneumokit.inference.gate import modality_of, modality_refusal, refusal
from pneumokit.inference.heatmap import HeatMap
from pneumokit.inference.model_file import BUNDLED, Logits, ModelFile, open_model_file
from pneumokit.inference.pooling import by_suspicion, series_logits, slices_that_count
from pneumokit.inference.prediction import Prediction, Slice
from pneumokit.outputs import make_private_folder
from pneumokit.parallel import in_order

Folder = str | os.PathLike[str]
Sequel = Callable[[Source, Scan | None, Prediction], Prediction]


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
        path = file.path.absolute()
        own = path.parent.name if path.name == "model.onnx" else path.stem
        self.name = "bundled" if path.parent == BUNDLED else own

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
        """One prediction for one film; a list for a folder, a ZIP archive or several inputs.

        A film is a path, a file's bytes, an array, a Pillow image or a pydicom data set. A bad one
        gives a prediction with the status `error`, and a CT series' slices give one between them.
        `heatmaps` is a folder to draw pictures in, and `force` scores even what the gate refuses.
        """
        if is_folder(source) or as_archive(source) or _is_several(source):
            return list(self.stream(source, heatmaps=heatmaps, force=force))
        return self._score(source, _made(heatmaps), force=force, skippable=False)  # type: ignore[arg-type]

    def stream(
        self,
        source: Source | Iterable[Source],
        *,
        heatmaps: Folder | None = None,
        force: bool = False,
        then: Sequel | None = None,
        on_skip: Callable[[SkippedFile], None] | None = None,
    ) -> Batch:
        """Like `predict`, but gives each prediction as it is ready, and keeps none.

        `then(source, scan, prediction)` runs in a worker thread, and returns the prediction to
        yield. `on_skip(file)` gets the `path` and `reason` of each skipped file that is not known
        litter. Without it, the first few are logged.
        """
        folder = _made(heatmaps)
        return Batch(
            list(source) if _is_several(source) else [source],  # type: ignore[arg-type,list-item]
            lambda one, found: self._score(one, folder, force=force, skippable=found, then=then),
            on_skip,
        )

    def predict_together(
        self, sources: Sequence[Source], *, heatmaps: Folder | None = None, force: bool = False
    ) -> Prediction:
        """One prediction from a patient's X-ray and CT, for a model that was trained on both.

        Where one of them cannot be assessed, neither is the pair, and `parts` has the other's own.
        """
        if len(self.card.modalities) < 2:
            raise UsageError(f"This model reads only {self.card.modality}, so it can fuse nothing.")
        sources = group_sources(sources)
        if len(sources) > 2 or not sources:
            raise UsageError(f"Give one X-ray and one CT of a patient, not {len(sources)} inputs.")
        scans, parts = zip(*(self.examine(source, force=force) for source in sources), strict=True)
        folder = _made(heatmaps)
        parts = tuple(_drawn(folder, scan, part) for scan, part in zip(scans, parts, strict=True))
        faulty: list[Prediction] = [part for part in parts if part.status != "assessed"]
        if faulty:
            return replace(faulty[0], parts=parts)
        return self.fuse(scans, parts)

    def fuse(self, scans: Sequence[Scan], parts: Sequence[Prediction]) -> Prediction:
        """Join the assessed scans of one patient. Of a series, its most suspicious slices count."""
        films: dict[str, list[Film]] = {}
        for scan, part in zip(scans, parts, strict=True):
            counted = part.slices[: slices_that_count(len(part.slices), self.classes)]
            leading = [scan.slices[one.number] for one in counted]
            own = [prepare(one, self.card.image_size) for one in leading or [scan]]
            if films.setdefault(modality := self.reads_as(scan, own[0]), own) is not own:
                raise UsageError(f"Both inputs are {modality}. Give one X-ray and one CT.")
        pairs = (dict(zip(films, pair, strict=True)) for pair in product(*films.values()))
        logits = np.mean([self.run(pair)[0] for pair in pairs], axis=0)
        overridden = "; ".join(part.overridden for part in parts if part.overridden) or None
        return replace(
            parts[0], **self._call(logits), slices=(), parts=tuple(parts), overridden=overridden
        )

    def examine(self, source: Source, *, force: bool = False) -> tuple[Scan | None, Prediction]:
        """One film or series as it was read, for showing, and its prediction."""
        try:
            return self._examine(source, force=force)
        except NotAnImageError as error:
            return None, Prediction(name_of(source), "error", reason=str(error))

    def assess(
        self, scan: Scan, film: Film, *, path: str | None = None, force: bool = False
    ) -> Prediction:
        """Score a film or series that is already read, and prepared at the card's `image_size`."""
        modality = self.reads_as(scan, film)
        reason = modality_refusal(scan, self.card.modalities)
        reason = reason or (refusal(scan, film, modality) if self.card.gate else None)
        if reason and not force:
            return Prediction(path, "not_assessed", reason=reason)

        def read(number: int) -> tuple[Logits, Slice]:
            own = prepare(scan.slices[number], self.card.image_size) if number else film
            logits, maps = self.run({modality: own})
            if not (np.isfinite(logits).all() and np.isfinite(maps).all()):
                raise FloatingPointError
            probabilities = self._call(logits)["probabilities"]
            heat_map = self._heat_map(maps, list(probabilities.values()), own)
            return logits, Slice(number, probabilities, heat_map.peak(), heat_map)

        try:
            readings = list(in_order(read, scan.slices)) if scan.slices else [read(0)]
        except FloatingPointError:
            return Prediction(path, "error", reason="the model gave no finite answer")
        logits = np.array([reading[0] for reading in readings])
        slices = tuple(readings[place][1] for place in by_suspicion(logits, self.classes))
        return Prediction(
            path,
            "assessed",
            **self._call(series_logits(logits, self.classes)),
            threshold=self.threshold,
            peak=slices[0].peak,
            heat_map=slices[0].heat_map,
            slices=slices if scan.slices else (),
            overridden=reason,
        )

    def run(self, films: Mapping[str, Film]) -> tuple[Logits, Logits]:
        """The logits for one film of each modality given, and the first one's maps."""
        modalities = self.card.modalities
        pixels = np.zeros((len(modalities), *(self.card.image_size,) * 2), np.uint8)
        for modality, film in films.items():
            pixels[modalities.index(modality)] = clahe(film.pixels, self.card.clahe)
        logits, maps = self.file.run(pixels)
        return logits, np.split(maps, len(modalities))[modalities.index(next(iter(films)))]

    def reads_as(self, scan: Scan, film: Film) -> str:
        """Which of the model's modalities to read an image as."""
        modalities = self.card.modalities
        return modalities[0] if len(modalities) == 1 else modality_of(scan, film)

    def _call(self, logits: Logits) -> dict[str, Any]:
        probabilities = self.card.calibration.probabilities(logits)
        return {
            "label": self.classes[int(self.card.decide(probabilities))],
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }

    def _heat_map(self, maps: Logits, probabilities: list[float], film: Film) -> HeatMap:
        if self.card.heat_map == "lesion":
            return HeatMap(maps[0], film.area, 1 - probabilities[0])
        first = 1 if has_negative_class(self.classes) else 0
        shown = first + int(np.argmax(probabilities[first:]))
        return HeatMap.from_activations(maps, shown, film.area, probabilities[shown])

    def _examine(self, source: Source, *, force: bool) -> tuple[Scan | None, Prediction]:
        path = name_of(source)
        try:
            scan = read_scan(source, detail=detail_for(self.card.image_size))
        except NotAnImageError:
            raise
        except UnreadableError as error:
            if isinstance(error, UnfitError):
                return None, Prediction(path, "not_assessed", reason=str(error))
            return None, Prediction(path, "error", reason=str(error))
        try:
            film = prepare(scan, self.card.image_size)
            return scan, self.assess(scan, film, path=path, force=force)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return None, Prediction(path, "error", reason=NO_MEMORY)

    def _score(
        self,
        source: Source,
        heatmaps: Path | None,
        *,
        force: bool,
        skippable: bool,
        then: Sequel | None = None,
    ) -> Prediction:
        examine = self._examine if skippable else self.examine
        scan, prediction = examine(source, force=force)
        prediction = _drawn(heatmaps, scan, prediction)
        return then(source, scan, prediction) if then else prediction


def _drawn(folder: Path | None, scan: Scan | None, prediction: Prediction) -> Prediction:
    if folder is None or scan is None or prediction.status != "assessed":
        return prediction
    from pneumokit.inference.overlay import with_pictures

    return with_pictures(folder, scan, prediction)


def _is_several(source: object) -> bool:
    single = isinstance(source, str | bytes | np.ndarray) or is_dicom_dataset(source)
    return isinstance(source, Iterable) and not single


def _made(folder: Folder | None) -> Path | None:
    if folder is None:
        return None
    if Path(folder).exists() and not Path(folder).is_dir():
        raise UsageError(f"{folder} is a file; heat maps need a folder.")
    return make_private_folder(Path(folder))
