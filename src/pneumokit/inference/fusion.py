"""One result from a patient's X-ray and CT, for a model that was trained on both."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from pneumokit.errors import UsageError
from pneumokit.imaging.preprocessing.pipeline import Preprocessed
from pneumokit.imaging.scan import Scan
from pneumokit.inference.outputs.classification import with_call
from pneumokit.inference.pooling import key_image, slices_that_count
from pneumokit.inference.prediction import Prediction

if TYPE_CHECKING:
    from pneumokit.inference.model import Model


def fuse(model: "Model", scans: Sequence[Scan], parts: Sequence[Prediction]) -> Prediction:
    """Join the assessed scans of one patient. Of a series, its most suspicious slices count."""
    inputs: dict[str, list[Preprocessed]] = {}
    for scan, part in zip(scans, parts, strict=True):
        ranks = range(slices_that_count(len(part.slices), model.classes) or 1)
        own = [model.preprocessing.apply(key_image(scan, part, rank))[0] for rank in ranks]
        if inputs.setdefault(modality := model.reads_as(scan, own[0]), own) is not own:
            raise UsageError(f"Both inputs are {modality}. Give one X-ray and one CT.")
    pairs = (dict(zip(inputs, pair, strict=True)) for pair in product(*inputs.values()))
    logits = np.mean([model.run(pair)["logits"] for pair in pairs], axis=0)
    overridden = "; ".join(part.overridden for part in parts if part.overridden) or None
    fused = with_call(parts[0], logits, model.card)
    return replace(fused, slices=(), parts=tuple(parts), overridden=overridden)
