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
from pneumokit.imaging.clahe import clahe
from pneumokit.imaging.folders import HEATMAP_SUFFIX
from pneumokit.imaging.grouping import series_in
from pneumokit.imaging.preprocessing import detail_for, prepare
from pneumokit.imaging.reader import Source, read_scan
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.sniffing import may_be_ct
from pneumokit.inference.model import load_model
from pneumokit.inference.overlay import picture_path, write_png
from pneumokit.inference.prediction import Prediction
from pneumokit.outputs import make_private_folder
from pneumokit.training.recipe_files import load_recipe

with needs_extra("train"):
    import torch
    from safetensors.torch import load_file

    from pneumokit.training.explaining.cam_pictures import View, grid_row, sheet, side_by_side
    from pneumokit.training.explaining.grad_cam import GradCam, grad_cams
    from pneumokit.training.networks.network import Network
    from pneumokit.training.run_folder import RunFolder, read_run_folder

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
        card, recipe = self.model.card, load_recipe(run.recipe, run.implied_settings)
        self._networks: dict[str, dict[str, Network]] = {}
        for modality, part in run.encoders(card.modalities).items():
            saved = {str(epoch): path for epoch, path in part.snapshots().items()}
            saved[FINAL] = part.weights
            aliases = {str(part.record["kept_epoch"]): FINAL}
            for epoch in (aliases.get(str(e), str(e)) for e in epochs or saved):
                if epoch not in saved:
                    raise UsageError(
                        f"{part.path} has no weights of epoch {epoch}. It has: {', '.join(saved)}."
                    )
                with torch.random.fork_rng([]):
                    lesion_map = card.heat_map == "lesion"
                    network = Network(
                        recipe, len(card.classes), lesion_map=lesion_map, pretrained=False
                    )
                network.load_state_dict(load_file(saved[epoch]))
                self._networks.setdefault(modality, {})[epoch] = network

    def views(self, scan: Scan) -> dict[str, list[View]]:
        """For each class, its view at each epoch. The final probabilities are the model file's."""
        card = self.model.card
        film = prepare(scan, card.image_size)
        modality = self.model.reads_as(scan, film)
        found: dict[str, list[View]] = {label: [] for label in card.classes}
        for epoch, network in self._networks[modality].items():
            logits, maps = grad_cams(network, clahe(film.pixels, card.clahe))
            stage, chances = f"epoch {epoch}", softmax(logits)
            if epoch == FINAL:
                stage = FINAL
                chances = card.calibration.probabilities(self.model.run({modality: film})[0])
            for label, chance, cam in zip(found, chances, maps, strict=True):
                found[label].append(
                    View(label, stage, float(chance), GradCam(np.array(cam), film.area))
                )
        return found

    def shown(self, scan: Scan) -> Scan:
        """A film itself, or a series' most suspicious slice."""
        if not scan.slices:
            return scan
        found = self.model.assess(scan, prepare(scan, self.model.card.image_size), force=True)
        return scan.slices[found.slices[0].number]

    def read(self, prediction: Prediction) -> Scan:
        """What to show of a prediction's source, as finely as the network needs."""
        source: Source = Path(str(prediction.path))
        # One of several series in a folder is named by its first file.
        if prediction.slices and isinstance(source, Path) and may_be_ct(source):
            source = next(one for one in series_in(source.parent) if source in one.paths)
        return self.shown(read_scan(source, detail=detail_for(self.model.card.image_size)))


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
    """Draw film, map and overlay side by side, by default for the final model's own call.

    With `grid`, draw the films together instead, by default for every class and saved epoch.
    """
    folder = read_run_folder(Path(run), resume=True) if (Path(run) / "run.json").is_file() else None
    if folder is None or not folder.record.get("finished"):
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
