"""AlexNet and GoogLeNet, which timm lacks, from torchvision with its names for their weights."""

from torch import Tensor, nn
from torchvision import models

from pneumokit.training.networks.pooling import pool_to_grid


class AlexNet(models.AlexNet):  # type: ignore[misc]
    """AlexNet up to its last dense layer."""

    imagenet = models.AlexNet_Weights.IMAGENET1K_V1

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.features[0] = nn.Conv2d(channels, 64, 11, stride=4, padding=2)
        del self.classifier[-1]

    def forward_features(self, films: Tensor) -> Tensor:
        """(n, 256, about size / 32, the same)."""
        features: Tensor = self.features(films)
        return features


class GoogLeNet(models.GoogLeNet):  # type: ignore[misc]
    """GoogLeNet without its classifier. Training leaves its side heads' logits in `auxiliary`."""

    imagenet = models.GoogLeNet_Weights.IMAGENET1K_V1

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__(classes, transform_input=channels == 3, init_weights=True)
        self.conv1.conv = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        del self.fc
        self.auxiliary: list[Tensor] = []

    def forward_features(self, films: Tensor) -> Tensor:
        """(n, 1024, size / 32, size / 32)."""
        features: Tensor = self._transform_input(films)
        self.auxiliary = []
        side_heads = {"inception4a": self.aux1, "inception4d": self.aux2}
        for name, layer in self.named_children():
            features = layer(features)
            if self.training and name in side_heads:
                self.auxiliary.append(side_heads[name](pool_to_grid(features, 4)))
            if name == "inception5b":
                break
        return features
