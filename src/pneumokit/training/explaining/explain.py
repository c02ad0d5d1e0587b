"""Grad-CAM pictures from a run folder, for any class and saved epoch."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import softmax

from pneumokit.datasets.labels import label_key
from pneumokit.datasets.reading.loading import AnyPath, Data, as_paths
from pneumokit.errors import UsageError, needs_extra, suggestion
from pneumokit.imaging.reader import Source, read_scan
from pneumokit.imaging.scan import ScalarImage, Scan
from pneumokit.imaging.sources.folders import HEATMAP_SUFFIX
from pneumokit.imaging.sources.grouping import series_in
from pneumokit.imaging.sources.sniffing import may_be_ct
from pneumokit.inference.model import load_model
from pneumokit.inference.overlay import picture_path, write_png
from pneumokit.inference.pooling import key_image
from pneumokit.inference.prediction import Prediction
from pneumokit.writing import make_private_folder

with needs_extra("train"):
    from safetensors.torch import load_file

    from pneumokit.training.explaining.cam_pictures import View, grid_row, sheet, side_by_side
    from pneumokit.training.explaining.grad_cam import GradCam, grad_cams
    from pneumokit.training.networks.network import Network, network_of
    from pneumokit.training.run_folder import RunFolder

FINAL = "final"
_ROWS_A_GRID = 24


@dataclass(frozen=True)
class Explanation:
    """A film's prediction, and its pictures. One that was not assessed has none."""

    prediction: Prediction
    pictures: list[Path] = field(default_factory=list)


class Explainer:
    """A run's network at some of its saved epochs, which default to all of them."""

    def __init__(self, run: RunFolder, epochs: Sequence[int | str] | None = None) -> None:
        self.model = load_model(run.model)
        card, recipe = self.model.card, run.recipe()
        self._networks: dict[str, dict[str, Network]] = {}
        for modality, part in run.encoders(card.modalities).items():
            record = part.record()
            others = (one["epoch"] for one in record.history if one["epoch"] != record.kept_epoch)
            saved = {str(e): part.snapshot(e) for e in others if part.snapshot(e).exists()}
            saved[FINAL] = part.weights
            aliases = {str(record.kept_epoch): FINAL}
            for epoch in (aliases.get(str(e), str(e)) for e in epochs or saved):
                if epoch not in saved:
                    raise UsageError(
                        f"{part.path} has no weights of epoch {epoch}. It has: {', '.join(saved)}."
                    )
                network = network_of(card, recipe)
                network.load_state_dict(load_file(saved[epoch]))
                self._networks.setdefault(modality, {})[epoch] = network

    def views(self, scan: ScalarImage) -> dict[str, list[View]]:
        """For each class, its view at each epoch. The final probabilities are the model file's."""
        card = self.model.card
        film = self.model.preprocessing.apply(scan)[0]
        modality = self.model.reads_as(scan, film)
        found: dict[str, list[View]] = {label: [] for label in card.classes}
        for epoch, network in self._networks[modality].items():
            logits, maps = grad_cams(network, film.pixels)
            stage, probabilities = f"epoch {epoch}", softmax(logits)
            if epoch == FINAL:
                stage = FINAL
                logits = self.model.run({modality: film})["logits"]
                probabilities = card.calibration.probabilities(logits)
            for label, probability, cam in zip(found, probabilities, maps, strict=True):
                placed = GradCam(np.array(cam), film.placement.area)
                found[label].append(View(label, stage, float(probability), placed))
        return found

    def shown(self, scan: Scan) -> ScalarImage:
        """A film itself, or a series' most suspicious slice."""
        return key_image(scan, self.model.assess(scan, force=True))

    def read(self, prediction: Prediction) -> ScalarImage:
        """What to show of a prediction's source, as finely as the network needs."""
        source: Source = Path(str(prediction.path))
        # One of several series in a folder is named by its first file.
        if prediction.slices and isinstance(source, Path) and may_be_ct(source):
            source = next(one for one in series_in(source.parent) if source in one.paths)
        return self.shown(read_scan(source, detail=self.model.preprocessing.detail))


def explain(
    paths: Data,
    run: AnyPath,
    out: AnyPath,
    *,
    classes: Sequence[str] = (),
    epochs: Sequence[int | str] = (),
    grid: bool = False,
    force: bool = False,
) -> list[Explanation]:
    """Draw Grad-CAM from a finished run: film, map and overlay side by side.

    Args:
        paths: Films, or folders of them.
        run: The run's folder.
        out: Where the pictures go.
        classes: Names, or `all`; by default the final model's own call.
        epochs: Saved epochs; by default `final`.
        grid: Draw the films together instead, by default for every class and saved epoch.
        force: Draw even what the gate refuses.

    Example:
        >>> (explanation,) = pneumokit.explain("film.dcm", "runs/mine", "pictures", force=True)
    """
    if not (folder := RunFolder(Path(run))).record().finished:
        raise UsageError(f"{run} is not the folder of a finished training run.")
    explainer = Explainer(folder, epochs or (None if grid else [FINAL]))
    wanted = _named(classes or (["all"] if grid else []), explainer.model.classes)
    make_private_folder(Path(out))
    predictions = explainer.model.stream([os.fspath(path) for path in as_paths(paths)], force=force)
    draw = _grids if grid else _triples
    return list(draw(explainer, iter(predictions), wanted, Path(out)))


def _named(asked: Sequence[str], classes: Sequence[str]) -> list[str]:
    spelling = {label_key(name): name for name in classes}
    if "all" in asked and "all" not in spelling:
        return list(classes)
    for name in asked:
        if label_key(name) not in spelling:
            raise UsageError(f"The model has no class {name!r}. {suggestion(name, classes)}")
    return [spelling[label_key(name)] for name in asked]


def _triples(
    explainer: Explainer, predictions: Iterator[Prediction], wanted: list[str], out: Path
) -> Iterator[Explanation]:
    for prediction in predictions:
        explanation = Explanation(prediction)
        if prediction.path and prediction.label:
            scan = explainer.read(prediction)
            views = explainer.views(scan)
            for view in (view for label in wanted or [prediction.label] for view in views[label]):
                path = picture_path(out, scan, prediction.path, f"{view.label} {view.stage}")
                write_png(path, side_by_side(scan, view))
                explanation.pictures.append(path)
        yield explanation


def _grids(
    explainer: Explainer, predictions: Iterator[Prediction], wanted: list[str], out: Path
) -> Iterator[Explanation]:
    rows, page = [], 1
    for prediction in predictions:
        if not (prediction.path and prediction.label):
            yield Explanation(prediction)
            continue
        path = out / f"grid-{page}{HEATMAP_SUFFIX}"
        scan = explainer.read(prediction)
        views = explainer.views(scan)
        rows += [grid_row(scan, Path(prediction.path).name, views[label]) for label in wanted]
        yield Explanation(prediction, [path])
        if len(rows) >= _ROWS_A_GRID:
            write_png(path, sheet(rows))
            rows, page = [], page + 1
    if rows:
        write_png(path, sheet(rows))
