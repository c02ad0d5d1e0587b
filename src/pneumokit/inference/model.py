"""Scoring films with a model: read, check, preprocess, run, decode."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import overload

import numpy as np

from pneumokit.errors import (
    NO_MEMORY,
    NotAnImageError,
    UnfitError,
    UnreadableError,
    UsageError,
    is_out_of_memory,
)
from pneumokit.imaging.preprocessing.pipeline import Preprocessed, Preprocessing
from pneumokit.imaging.reader import Source, name_of, read_scan
from pneumokit.imaging.scan import Scan, Volume
from pneumokit.imaging.sources.folders import is_folder
from pneumokit.imaging.sources.grouping import as_archive, group_sources
from pneumokit.imaging.sources.sniffing import is_dicom_dataset
from pneumokit.inference.batch import Batch, SkippedFile
from pneumokit.inference.fusion import fuse
from pneumokit.inference.gate import modality_of, modality_refusal, refusal
from pneumokit.inference.model_file import BUNDLED, ModelFile, open_model_file
from pneumokit.inference.outputs.kind import Decoding, Values
from pneumokit.inference.outputs.table import KINDS
from pneumokit.inference.pooling import pool_slices
from pneumokit.inference.prediction import Prediction
from pneumokit.parallel import in_order
from pneumokit.writing import make_private_folder

Folder = str | os.PathLike[str]
Writer = Callable[[Scan | None, Prediction], Prediction]
Sequel = Callable[[Source, Scan | None, Prediction], Prediction]


def load_model(path: str | os.PathLike[str] | None = None) -> "Model":
    """Open a model.

    Args:
        path: A model file or a run folder; by default, or as `"bundled"`, the bundled model.

    Example:
        >>> model = pneumokit.load_model()
        >>> model.classes
        ('no pneumonia', 'pneumonia')
    """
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
        self.preprocessing = Preprocessing(self.card.image_size, self.card.clahe, self.card.window)
        path = file.path.absolute()
        own = path.parent.name if path.name == "model.onnx" else path.stem
        self.name = "bundled" if path.parent == BUNDLED else own

    @overload
    def predict(  # type: ignore[overload-overlap]
        self,
        source: Source,
        *,
        heatmaps: Folder | None = None,
        masks: Folder | None = None,
        force: bool = False,
    ) -> Prediction: ...

    @overload
    def predict(
        self,
        source: Iterable[Source],
        *,
        heatmaps: Folder | None = None,
        masks: Folder | None = None,
        force: bool = False,
    ) -> list[Prediction]: ...

    def predict(
        self,
        source: Source | Iterable[Source],
        *,
        heatmaps: Folder | None = None,
        masks: Folder | None = None,
        force: bool = False,
    ) -> Prediction | list[Prediction]:
        """One prediction for one film; a list for a folder, a ZIP archive or several inputs.

        A bad film gives the status `error`, and a CT series' slices give one result between them.

        Args:
            source: A path, a file's bytes, an array (rows, columns) in which bone is higher than
                air, a Pillow image or a pydicom data set; or several of them.
            heatmaps: A folder in which to draw a picture of each assessed film.
            masks: A folder in which to write each film's label map, as a PNG of its own size.
            force: Score even what the gate refuses.

        Example:
            >>> pneumokit.load_model().predict("film.dcm").status
            'assessed'
        """
        if is_folder(source) or as_archive(source) or _is_several(source):
            return list(self.stream(source, heatmaps=heatmaps, masks=masks, force=force))
        return self._score(source, self._writer(heatmaps, masks), force=force, skippable=False)  # type: ignore[arg-type]

    def stream(
        self,
        source: Source | Iterable[Source],
        *,
        heatmaps: Folder | None = None,
        masks: Folder | None = None,
        force: bool = False,
        then: Sequel | None = None,
        on_skip: Callable[[SkippedFile], None] | None = None,
    ) -> Batch:
        """Like `predict`, but gives each prediction as it is ready, and keeps none.

        `then(source, scan, prediction)` runs in a worker thread, and returns the prediction to
        yield. `on_skip(file)` gets the `path` and `reason` of each skipped file that is not known
        litter. Without it, the first few are logged.
        """
        write = self._writer(heatmaps, masks)
        return Batch(
            list(source) if _is_several(source) else [source],  # type: ignore[arg-type,list-item]
            lambda one, found: self._score(one, write, force=force, skippable=found, then=then),
            on_skip,
        )

    def predict_together(
        self,
        sources: Sequence[Source],
        *,
        heatmaps: Folder | None = None,
        masks: Folder | None = None,
        force: bool = False,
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
        parts = tuple(map(self._writer(heatmaps, masks), scans, parts))
        faulty: list[Prediction] = [part for part in parts if part.status != "assessed"]
        if faulty:
            return replace(faulty[0], parts=parts)
        return fuse(self, scans, parts)

    def examine(self, source: Source, *, force: bool = False) -> tuple[Scan | None, Prediction]:
        """One film or series as it was read, for showing, and its prediction."""
        try:
            return self._examine(source, force=force)
        except NotAnImageError as error:
            return None, Prediction(name_of(source), "error", reason=str(error))

    def assess(
        self, scan: Scan, inputs: Sequence[Preprocessed] = (), *, force: bool = False
    ) -> Prediction:
        """Score a scan that is already read. `inputs` saves preprocessing it again."""
        reason = modality_refusal(scan, self.card.modalities)
        if reason and not force:
            return Prediction(None, "not_assessed", reason=reason)
        inputs = inputs or self.preprocessing.apply(scan)
        modality = self.reads_as(scan, inputs[0])
        reason = reason or (refusal(scan, inputs[0], modality) if self.card.gate else None)
        if reason and not force:
            return Prediction(None, "not_assessed", reason=reason)

        spread = in_order if len(inputs) > 1 else map
        outputs = list(spread(lambda one: self.run({modality: one}), inputs))
        if not all(np.isfinite(values).all() for own in outputs for values in own.values()):
            return Prediction(None, "error", reason="the model gave no finite answer")
        decoded = [
            self._decode(Decoding(self.card, own, one.placement, scan.tags), reason)
            for own, one in zip(outputs, inputs, strict=True)
        ]
        if isinstance(scan, Volume):
            logits = np.array([own["logits"] for own in outputs])
            return replace(pool_slices(scan, logits, decoded, self.card), overridden=reason)
        return decoded[0]

    def run(self, inputs: Mapping[str, Preprocessed]) -> dict[str, Values]:
        """The outputs by name, for one input of each modality given. Maps are the first one's."""
        modalities = self.card.modalities
        pixels = np.zeros((len(modalities), *(self.card.image_size,) * 2), np.uint8)
        for modality, one in inputs.items():
            pixels[modalities.index(modality)] = one.pixels
        first = modalities.index(next(iter(inputs)))
        return {
            name: values if name == "logits" else np.split(values, len(modalities))[first]
            for name, values in self.file.run(pixels).items()
        }

    def reads_as(self, scan: Scan, preprocessed: Preprocessed) -> str:
        """Which of the model's modalities to read an image as."""
        modalities = self.card.modalities
        return modalities[0] if len(modalities) == 1 else modality_of(scan, preprocessed)

    def _decode(self, image: Decoding, overridden: str | None) -> Prediction:
        found = Prediction(None, "assessed", overridden=overridden)
        for output in self.card.outputs:
            found = KINDS[output.kind].decode(output, image, found)
        return found

    def _examine(self, source: Source, *, force: bool) -> tuple[Scan | None, Prediction]:
        path = name_of(source)
        try:
            scan = read_scan(source, detail=self.preprocessing.detail)
        except NotAnImageError:
            raise
        except UnreadableError as error:
            if isinstance(error, UnfitError):
                return None, Prediction(path, "not_assessed", reason=str(error))
            return None, Prediction(path, "error", reason=str(error))
        try:
            return scan, replace(self.assess(scan, force=force), path=path)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return None, Prediction(path, "error", reason=NO_MEMORY)

    def _score(
        self,
        source: Source,
        write: Writer,
        *,
        force: bool,
        skippable: bool,
        then: Sequel | None = None,
    ) -> Prediction:
        examine = self._examine if skippable else self.examine
        scan, prediction = examine(source, force=force)
        prediction = write(scan, prediction)
        return then(source, scan, prediction) if then else prediction

    def _writer(self, heatmaps: Folder | None, masks: Folder | None) -> Writer:
        """What writes an assessed scan's picture and label map, where they are wanted."""
        if masks is not None and all(one.kind != "segmentation" for one in self.card.outputs):
            raise UsageError(f"The model {self.name} does not outline: it learned from no masks.")
        picture_folder, mask_folder = _made(heatmaps), _made(masks)

        def write(scan: Scan | None, prediction: Prediction) -> Prediction:
            if (
                scan is None
                or prediction.status != "assessed"
                or not (picture_folder or mask_folder)
            ):
                return prediction
            from pneumokit.inference.overlay import with_mask, with_pictures

            if picture_folder:
                prediction = with_pictures(picture_folder, scan, prediction)
            return with_mask(mask_folder, scan, prediction) if mask_folder else prediction

        return write


def _is_several(source: object) -> bool:
    single = isinstance(source, str | bytes | np.ndarray) or is_dicom_dataset(source)
    return isinstance(source, Iterable) and not single


def _made(folder: Folder | None) -> Path | None:
    if folder is None:
        return None
    if Path(folder).exists() and not Path(folder).is_dir():
        raise UsageError(f"{folder} is a file; pictures and masks need a folder.")
    return make_private_folder(Path(folder))
