"""How a model was trained, as sentences for a paper. They travel in the model file."""

from collections.abc import Sequence

from pneumokit.datasets.summary import Share
from pneumokit.imaging.scan import CT
from pneumokit.training.fitting.schedule import History, epochs_since_best
from pneumokit.training.recipe import Recipe

_OPTIMISERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD with momentum 0.9"}


def describe(
    recipe: Recipe,
    data: Sequence[Share],
    history: History,
    modalities: Sequence[str],
    *,
    lesion_map: bool,
    series: bool,
    model_labelled: int,
) -> str:
    """The network, its data, preprocessing, training and choice of epoch."""
    start = "a weights file" if recipe.weights else "ImageNet weights"
    network = [recipe.backbone, f"from {start if recipe.pretrained else 'random weights'}"]
    network += [f"{recipe.freeze:.0%} of it frozen"] * (recipe.freeze > 0)
    network += [f"frozen for the first {recipe.frozen_epochs} epochs"] * (recipe.frozen_epochs > 0)
    network += [f"under a {recipe.head} head"] * (recipe.head not in ("plain", "own"))
    network += [f"joined with {recipe.join}"] * bool(recipe.join)
    cut = f"multiplied by {recipe.decay:g}"
    schedule = {
        "cosine": "at its peak, with warm-up and cosine decay",
        "constant": "throughout",
        "step": f"at first, {cut} every {recipe.decay_epochs} epochs",
        "plateau": f"at first, {cut} after {recipe.decay_epochs} epochs without gain",
    }[recipe.schedule]
    loss = "cross-entropy" + " with IPEF class weights" * (recipe.loss == "ipef")
    loss += " and a lesion-map loss supervised by boxes" * lesion_map
    kept = "the last epoch"
    if recipe.keep == "best":
        kept = f"epoch {len(history) - epochs_since_best(history)}, of lowest validation loss"
    sentences = [
        f"The network ({', '.join(network)}) was trained on {_counted(data, 'train')} and "
        f"validated on {_counted(data, 'val')}.",
        "The splits shared no known patient and no exact or near copy of a film."
        * (recipe.leak == "none"),
        "The smaller classes were topped up with altered copies, which those counts include."
        * (recipe.top_up or recipe.leak == "copies-before-split"),
        f"Films were converted to grey, trimmed of flat borders, resized to {recipe.image_size} by "
        f"{recipe.image_size} pixels, contrast-stretched"
        f"{', equalised by CLAHE' * (recipe.clahe > 0)} and "
        + (
            "standardised one by one."
            if recipe.normalisation == "film"
            else "normalised as ImageNet is."
        ),
        f"Training minimised {loss} with {_OPTIMISERS[recipe.optimiser]} (learning rate "
        f"{recipe.learning_rate:g} {schedule}; batches of {recipe.batch_size}; seed {recipe.seed}) "
        f"for {len(history)} epochs, with the augmentation that the recipe lists.",
        f"{recipe.teacher.share:.0%} of the loss came from imitating {recipe.teacher.backbone}, "
        f"itself first trained on the same films for up to {recipe.teacher.epochs} epochs."
        * bool(recipe.teacher.backbone),
        _balance(recipe) * recipe.balance,
        f"The lesion map gave {recipe.lesion_vote:.0%} of each film's log-odds."
        * (lesion_map and recipe.lesion_vote > 0),
        f"The model is {'the running average of ' * (recipe.averaging > 0)}the weights at {kept}"
        + ("." if recipe.cascade.layers or len(modalities) > 1 else "; no ensemble was used."),
        "CT in Hounsfield units was shown in a lung window (level -600, width 1500)."
        * (CT in modalities),
        "A series was sampled about every 5 mm through the lungs, each slice trained on under the "
        "series' label, and the slices' logits pooled." * series,
        f"One such network was trained for each of {' and '.join(modalities)}, and they were fused "
        f"{'in the cascade' if recipe.cascade.layers else 'by the mean of their logits'}."
        * (len(modalities) > 1),
        f"Training then went on with {model_labelled} model-labelled films (pseudo-labels of at "
        f"least {recipe.pseudo.threshold:g} confidence), added in rounds while "
        "validation loss fell." * (model_labelled > 0),
        "Its normalised features went through multi-grained scanning and a cascade forest (four "
        f"forests of {recipe.cascade.trees} trees a layer, out of fold by patient, grown while "
        "validation loss fell) into a dense layer." * (recipe.cascade.layers > 0),
    ]
    return " ".join(filter(None, sentences))


def _balance(recipe: Recipe) -> str:
    classes = f"in proportion to their counts to the power of {1 - recipe.class_balance:g}"
    return (
        "Data sets were drawn equally often, and the classes inside each "
        + ("likewise" if recipe.class_balance == 1 else classes)
        + f", with the same mix of any given {' and '.join(recipe.balance_by)}"
        * bool(recipe.balance_by)
        + "."
    )


def _counted(data: Sequence[Share], split: str) -> str:
    shares = [share for share in data if share["split"] == split]
    films, patients = sum(s["films"] for s in shares), sum(s["patients"] for s in shares)
    return f"{films} films of {patients} patient ids ({', '.join(s['data_set'] for s in shares)})"
