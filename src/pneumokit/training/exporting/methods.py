"""How a model was trained, as sentences for a paper. They travel in the model file."""

from collections.abc import Iterator, Sequence

from pneumokit.datasets.summary import Share
from pneumokit.imaging.scan import CT
from pneumokit.inference.outputs.table import KINDS
from pneumokit.training.fitting.loop import Fitted
from pneumokit.training.preparing.prepared import Prepared
from pneumokit.training.preparing.splitting import is_leaky
from pneumokit.training.recipe import Recipe

_OPTIMISERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD with momentum 0.9"}


def describe(
    recipe: Recipe, data: Sequence[Share], encoder: Fitted, prepared: Prepared, model_labelled: int
) -> str:
    """The network, its data, preprocessing, training and choice of epoch."""
    later = _later_stages(recipe, prepared, model_labelled)
    fitting = _fitting(recipe, encoder, {share["data_set"] for share in data})
    return " ".join([*_data(recipe, data, prepared), *fitting, *later])


def _data(recipe: Recipe, data: Sequence[Share], prepared: Prepared) -> Iterator[str]:
    start = "a weights file" if recipe.weights else "ImageNet weights"
    network = [recipe.backbone, f"from {start if recipe.pretrained else 'random weights'}"]
    if recipe.freeze:
        network.append(f"{recipe.freeze:.0%} of it frozen")
    if recipe.frozen_epochs:
        network.append(f"frozen for the first {recipe.frozen_epochs} epochs")
    if recipe.head not in ("plain", "own"):
        network.append(f"under a {recipe.head} head")
    if recipe.join:
        network.append(f"joined with {recipe.join}")
    yield (
        f"The network ({', '.join(network)}) was trained on {_counted(data, 'train')} and "
        f"validated on {_counted(data, 'val')}."
    )
    if not is_leaky(recipe):
        yield "The splits shared no known patient and no exact or near copy of a film."
    if recipe.top_up or recipe.leak == "copies-before-split":
        yield "Smaller classes were oversampled with augmented copies, which those counts include."
    if CT in prepared.modalities:
        yield "CT in Hounsfield units was shown in a lung window (level -600, width 1500)."
    if max(prepared.slices.values()) > 1:
        yield "A series was sampled about every 5 mm through the lungs, each slice trained on"
        yield "under the series' label, and the slices' logits pooled."
    yield "Films were converted to grey, trimmed of their borders, contrast-stretched, resized to"
    yield f"{recipe.image_size} by {recipe.image_size} pixels,"
    if recipe.clahe:
        yield "equalised by CLAHE,"
    by_film = recipe.normalisation == "film"
    yield "and standardised one by one." if by_film else "and normalised as ImageNet is."


def _fitting(recipe: Recipe, encoder: Fitted, data_sets: set[str]) -> Iterator[str]:
    cut = f"multiplied by {recipe.decay:g}"
    schedule = {
        "cosine": "at its peak, with warm-up and cosine decay",
        "constant": "throughout",
        "step": f"at first, {cut} every {recipe.decay_epochs} epochs",
        "plateau": f"at first, {cut} after {recipe.decay_epochs} epochs without gain",
    }[recipe.schedule]
    kinds = encoder.network.trained_kinds
    losses = ["cross-entropy with IPEF class weights" if recipe.loss == "ipef" else "cross-entropy"]
    losses += [KINDS[kind].methods for kind in kinds]
    yield f"Training minimised {' plus '.join(losses)} with {_OPTIMISERS[recipe.optimiser]}"
    yield f"(learning rate {recipe.learning_rate:g} {schedule}; batches of {recipe.batch_size};"
    yield f"seed {recipe.seed}) for {len(encoder.history)} epochs, with the recipe's augmentation."
    if (teacher := recipe.teacher).backbone:
        yield f"{teacher.share:.0%} of the loss was distillation from {teacher.backbone}, itself"
        yield f"first trained on the same films for up to {teacher.epochs} epochs."
    if only_masks := [name for name in recipe.masks_only if name in data_sets]:
        yield f"The labels of {' and '.join(only_masks)} were not used, only the masks."
    if recipe.balance:
        power = f"in proportion to their counts to the power of {1 - recipe.class_balance:g}"
        yield "Data sets were sampled equally often, and the classes inside each"
        yield "likewise." if recipe.class_balance == 1 else f"{power}."
        if recipe.balance_by:
            yield f"Each class had the same mix of any given {' and '.join(recipe.balance_by)}."
    if "lesions" in kinds and recipe.lesion_vote:
        yield f"The maps gave {recipe.lesion_vote:.0%} of each film's log-odds."
    yield "The model is an EMA of the weights" if recipe.averaging else "The model is the weights"
    if recipe.keep == "best":
        yield f"at epoch {encoder.kept_epoch}, of lowest validation loss."
    else:
        yield "at the last epoch."


def _later_stages(recipe: Recipe, prepared: Prepared, model_labelled: int) -> Iterator[str]:
    if len(prepared.modalities) > 1:
        yield f"One such network was trained for each of {' and '.join(prepared.modalities)},"
        yield "and they were fused"
        yield "in the cascade." if recipe.cascade.layers else "by the mean of their logits."
    elif not recipe.cascade.layers:
        yield "No ensemble was used."
    if model_labelled:
        yield f"Training then went on with {model_labelled} model-labelled films (pseudo-labels of"
        yield f"at least {recipe.pseudo.threshold:g} confidence), added in rounds while validation"
        yield "loss fell."
    if recipe.cascade.layers:
        yield "Its normalised features went through multi-grained scanning and a cascade forest"
        yield f"(four forests of {recipe.cascade.trees} trees a layer, out of fold by patient,"
        yield "grown while validation loss fell) into a dense layer."


def _counted(data: Sequence[Share], split: str) -> str:
    shares = [share for share in data if share["split"] == split]
    films, patients = sum(s["films"] for s in shares), sum(s["patients"] for s in shares)
    return f"{films} films of {patients} patient ids ({', '.join(s['data_set'] for s in shares)})"
