"""The network: a timm backbone, a pooled linear head, and a map."""

import timm
import torch
from torch import Tensor, nn

from pneumokit.errors import PneumokitError, UsageError, suggestion
from pneumokit.training.recipe import Recipe


class Network(nn.Module):
    """Films (n, 1, size, size; 0 to 255) to logits (n, classes) and map logits.

    With `lesion_map` the map is (n, 1, h, w) and learns from boxes. Without, it is the class
    activation map (n, classes, h, w), whose mean over positions is the logits.
    """

    def __init__(self, recipe: Recipe, classes: int, *, lesion_map: bool, pretrained: bool) -> None:
        super().__init__()
        self.backbone = _backbone(recipe, pretrained=pretrained)
        with torch.no_grad():
            probe = torch.zeros(1, 1, recipe.image_size, recipe.image_size)
            channels = self.eval().features(probe).shape[1]
        self.dropout = nn.Dropout(recipe.dropout)
        self.classifier = nn.Linear(channels, classes)
        nn.init.zeros_(self.classifier.weight)
        self.lesions = _lesion_head(channels) if lesion_map else None

    def features(self, films: Tensor) -> Tensor:
        """The backbone's last feature map, (n, channels, h, w)."""
        centred = films - films.mean(dim=(2, 3), keepdim=True)
        spread = (centred.square().mean(dim=(2, 3), keepdim=True) + 1).sqrt()
        features: Tensor = self.backbone.forward_features(centred / spread)  # type: ignore[operator]
        return features

    def forward(self, films: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(films)
        logits = self.classifier(self.dropout(features.mean(dim=(2, 3))))
        if self.lesions is not None:
            return logits, self.lesions(features)
        return logits, self.classifier(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _backbone(recipe: Recipe, *, pretrained: bool) -> nn.Module:
    name = recipe.backbone
    if not timm.is_model(name):
        raise UsageError(f"timm has no backbone {name!r}. {suggestion(name, timm.list_models())}")
    try:
        return timm.create_model(
            name,
            pretrained=pretrained,
            in_chans=1,
            num_classes=0,
            drop_path_rate=recipe.drop_path or None,
        )
    except (OSError, RuntimeError) as error:
        raise PneumokitError(
            f"Could not get the pretrained weights of {name}: {error} Connect to the Hugging Face "
            "hub once, or start from random weights with --set pretrained=false."
        ) from error


def _lesion_head(channels: int) -> nn.Module:
    """A map at twice the feature map's resolution."""
    last = nn.Conv2d(32, 1, 3, padding=1)
    assert last.bias is not None
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, -2)  # Boxes cover about an eighth of a film.
    return nn.Sequential(
        nn.Conv2d(channels, 64, 1, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.ReLU(),
        last,
    )
