"""A new kind of output is one class and one line in the table, from training to the report."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from making import PLAIN_LOOK, QUICK, texture
from torch import nn

import pneumokit
from pneumokit.inference.outputs.kind import OutputKind
from pneumokit.inference.outputs.table import KINDS


class SpotCount(OutputKind):
    name, weight, methods = "spots", "lesion_weight", "a squared error of the spot count"
    columns = ("spots",)
    metrics: ClassVar = {"spots_right": "Spots counted right"}

    def classes(self, cases, classes):
        return ("count",)

    def labels(self, cases, classes):
        return np.array([[len(case.boxes)] for case in cases])

    def head(self, channels, output):
        return nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Conv2d(channels, 1, 1))

    def loss(self, values, masks, labels):
        return (values.flatten() - labels[:, 0]).square().mean()

    def decode(self, output, image, found):
        count = round(image.values[output.name].item())
        return replace(found, measurements={**found.measurements, "spots": count})

    def score(self, case, found):
        return {"spots_right": found.spots == len(case.boxes)}


def test_it_is_trained_exported_decoded_and_evaluated(spotted, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "spot_count", SpotCount())
    settings = QUICK | PLAIN_LOOK | {"backbone": "resnet10t", "image_size": 48, "epochs": 8}
    run = pneumokit.train(spotted, tmp_path / "run", settings=settings | {"augment.graft": 0})
    assert run.metrics["outputs"]["spots_right"]["value"] > 0.85
    assert "Spots counted right" in run.report.read_text()
    model = pneumokit.load_model(run.model)
    assert [output.name for output in model.card.outputs] == ["logits", "maps", "spots"]
    assert model.predict(texture(999, spot=(50, 40))).to_dict()["spots"] == 1
    assert pneumokit.load_model().predict(texture(999), force=True).spots is None
