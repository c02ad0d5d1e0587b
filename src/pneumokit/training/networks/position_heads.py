"""Heads that read a feature map's positions as a sequence, row by row, and give a map again."""

from timm.models.vision_transformer import Block
from torch import Tensor, nn

_WIDTH = 128


class _OverPositions(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(channels, _WIDTH, 1)
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.norm(self.placed(self.embed(features)).flatten(2).transpose(1, 2))
        return self.mix(tokens).transpose(1, 2).unflatten(2, features.shape[2:])  # type: ignore[no-any-return]

    def placed(self, embedded: Tensor) -> Tensor:
        return embedded

    def mix(self, tokens: Tensor) -> Tensor:
        """(n, positions, width) to the same shape."""
        raise NotImplementedError


class Recurrent(_OverPositions):
    """Read both ways, so that neither lung comes first. The skip keeps heat where it arose."""

    def __init__(self, kind: type[nn.RNN | nn.LSTM | nn.GRU], channels: int) -> None:
        super().__init__(channels)
        self.layer = kind(_WIDTH, _WIDTH // 2, batch_first=True, bidirectional=True)

    def mix(self, tokens: Tensor) -> Tensor:
        mixed: Tensor = tokens + self.layer(tokens.float())[0]
        return mixed


class Attention(_OverPositions):
    """Weights each position, so that the map's mean is attention pooling."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.score = nn.Sequential(nn.Linear(_WIDTH, 64), nn.Tanh(), nn.Linear(64, 1))

    def mix(self, tokens: Tensor) -> Tensor:
        weighted: Tensor = tokens * self.score(tokens).softmax(dim=1) * tokens.shape[1]
        return weighted


class Transformer(_OverPositions):
    """Two encoder blocks. A depthwise convolution tells positions apart, at any image size."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.position = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, groups=_WIDTH)
        self.blocks = nn.Sequential(Block(_WIDTH, 4, mlp_ratio=2), Block(_WIDTH, 4, mlp_ratio=2))

    def placed(self, embedded: Tensor) -> Tensor:
        placed: Tensor = embedded + self.position(embedded)
        return placed

    def mix(self, tokens: Tensor) -> Tensor:
        mixed: Tensor = self.blocks(tokens)
        return mixed
