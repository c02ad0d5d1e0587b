"""The two small networks that papers train from scratch. Their feature maps are flattened."""

from torch import Tensor, nn


class SmallNetwork(nn.Sequential):
    """Layers in a row, under the name by which timm's backbones give their feature map."""

    def forward_features(self, films: Tensor) -> Tensor:
        """(n, channels, size / 8, size / 8)."""
        features: Tensor = self(films)
        return features


def narrow(channels: int) -> SmallNetwork:
    """The custom network of "Deep Learning Solutions for Pneumonia Detection"."""
    layers: list[nn.Module] = []
    for widths, dropout in (((16,), 0.2), ((32,), 0.2), ((64, 64), 0.4)):
        for width in widths:
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        layers += [nn.BatchNorm2d(channels), nn.MaxPool2d(2), nn.Dropout(dropout)]
    return SmallNetwork(*layers)


def wide(channels: int) -> SmallNetwork:
    """The network of "Pneumonia Classification from X-ray Images with Inception-V3 and CNN"."""
    layers: list[nn.Module] = []
    for width in (256, 64, 16):
        # Pooling before the ReLU gives the same numbers for a quarter of the work.
        layers += [
            nn.Conv2d(channels, width, 3, padding=1),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ReLU(),
        ]
        layers.append(nn.BatchNorm2d(width))
        channels = width
    return SmallNetwork(*layers)
