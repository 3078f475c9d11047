"""The Conformer encoder (Gulati et al., 2020), with rotary positions and no batch statistics.

An utterance's output does not depend on what is padded beside it: the subsampling never looks past
the last frame, and attention and the depthwise convolution are masked.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.task import EncoderConfig

_MIN_DEVIATION = 1.0  # upsampled audio has bins that hold nothing but rounding noise
_RECEPTIVE_FIELD = 7


def length_mask(lengths: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def subsampled_lengths(lengths: Tensor) -> Tensor:
    return ((lengths - 3) // 4).clamp_min(0)


class Normalizer(nn.Module):
    """Brings log-mel features to zero mean and unit deviation, and their padding to zero."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, bins: int, per_utterance: bool) -> None:
        super().__init__()
        self.per_utterance = per_utterance
        self.register_buffer("mean", torch.zeros(bins))
        self.register_buffer("deviation", torch.ones(bins))

    def fit(self, utterances: list[Tensor]) -> None:
        """Takes the statistics from some utterances' features, each [T, F]."""
        frames = torch.cat([x - x.mean(0) if self.per_utterance else x for x in utterances])
        frames = frames[frames.isfinite().all(1)]
        if len(frames) > 1:
            self.mean.copy_(frames.mean(0))
            self.deviation.copy_(frames.std(0).clamp_min(_MIN_DEVIATION))

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        padding = ~length_mask(lengths, features.shape[1])[:, :, None]
        if self.per_utterance:
            total = features.masked_fill(padding, 0).sum(1, keepdim=True)
            features = features - total / lengths.clamp_min(1)[:, None, None]
        return ((features - self.mean) / self.deviation).masked_fill(padding, 0)


class Subsampling(nn.Module):
    """Two unpadded convolutions of stride 2: a frame every 40 ms."""

    def __init__(self, bins: int, channels: int, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, channels, 3, stride=2)
        self.second = nn.Conv2d(channels, channels, 3, stride=2)
        self.output = nn.Linear(channels * ((bins - 3) // 4), width)
        self.norm = nn.LayerNorm(width)
        for layer in (self.first, self.second, self.output):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        # The last bias stays random. With none, a masked frame would reach every LayerNorm as
        # zeros, and each would multiply its gradient by 300.
        for convolution in (self.first, self.second):
            nn.init.zeros_(cast(Tensor, convolution.bias))

    def forward(self, features: Tensor) -> Tensor:
        shortfall = max(_RECEPTIVE_FIELD - features.shape[1], 0)
        image = functional.pad(features, (0, 0, 0, shortfall))[..., None].permute(0, 3, 1, 2)
        image = self.second(self.first(image).relu_()).relu_()  # channels stay last in memory
        return self.norm(self.output(image.permute(0, 2, 3, 1).flatten(2)))


def _branch_output(inputs: int, width: int) -> nn.Linear:
    """Starts at zero, so that each block starts as the identity.

    Otherwise attention's averages drown what tells one frame from the next, and on a small corpus
    the model can sit for thousands of steps without finding any alignment.
    """
    layer = nn.Linear(inputs, width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _feed_forward(width: int, expansion: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, expansion * width),
        nn.SiLU(),
        _branch_output(expansion * width, width),
    )


def _rotation(frames: int, head_width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Cosines and signed sines, [T, 1, 1, head_width], for pairs half a head apart."""
    rates = 10_000 ** -(torch.arange(0, head_width, 2, device=device) / head_width)
    angles = torch.arange(frames, device=device)[:, None, None, None] * rates
    return torch.cat([angles.cos()] * 2, 3), torch.cat([-angles.sin(), angles.sin()], 3)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_width = width // heads
        self.norm = nn.LayerNorm(width)
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.output = _branch_output(width, width)

    def forward(self, x: Tensor, visible: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
        x = self.norm(x)
        value = self.value(x).unflatten(2, (-1, self.head_width)).transpose(1, 2)
        both = self.query_key(x).unflatten(2, (2, -1, self.head_width))
        both = torch.addcmul(both * rotation[0], both.roll(self.head_width // 2, 4), rotation[1])
        query, key = both.to(value.dtype).permute(2, 0, 3, 1, 4).unbind(0)
        attended = functional.scaled_dot_product_attention(query, key, value, visible)
        return self.output(attended.transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gated = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(
            width, width, (1, kernel_size), padding=(0, kernel_size // 2), groups=width
        )
        self.depthwise_norm = nn.LayerNorm(width)
        self.output = _branch_output(width, width)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        x = functional.glu(self.gated(self.norm(x))).masked_fill(padding, 0)
        # As an image with channels last, [B, T, C] needs no copy in either direction.
        mixed = self.depthwise(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        return self.output(functional.silu(self.depthwise_norm(mixed[:, : x.shape[1]])))


class ConformerBlock(nn.Module):
    def __init__(self, config: EncoderConfig, dropout: float) -> None:
        super().__init__()
        self.first_feed_forward = _feed_forward(config.width, config.expansion)
        self.attention = SelfAttention(config.width, config.heads)
        self.convolution = Convolution(config.width, config.kernel_size)
        self.second_feed_forward = _feed_forward(config.width, config.expansion)
        self.norm = nn.LayerNorm(config.width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, x: Tensor, padding: Tensor, visible: Tensor, rotation: tuple[Tensor, Tensor]
    ) -> Tensor:
        x = x.add(self.dropout(self.first_feed_forward(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, visible, rotation))
        x = x + self.dropout(self.convolution(x, padding))
        x = x.add(self.dropout(self.second_feed_forward(x)), alpha=0.5)
        return self.norm(x)


class ConformerEncoder(nn.Module):
    def __init__(self, config: EncoderConfig, bins: int, dropout: float) -> None:
        super().__init__()
        self.head_width = config.width // config.heads
        self.normalizer = Normalizer(bins, config.normalize == "utterance")
        self.subsampling = Subsampling(bins, config.subsampling_channels, config.width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(ConformerBlock(config, dropout) for _ in range(config.blocks))

    def forward(
        self, features: Tensor, lengths: Tensor, masked: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """[B, T, F] -> [B, T / 4, width], and its lengths. `masked` is what SpecAugment hides."""
        features = self.normalizer(features, lengths)
        if masked is not None:
            features = features.masked_fill(masked, 0)
        x, lengths = self.dropout(self.subsampling(features)), subsampled_lengths(lengths)
        real = length_mask(lengths.clamp_min(1), x.shape[1])  # attention needs one key at least
        padding, visible = ~real[:, :, None], real[:, None, None, :]
        rotation = _rotation(x.shape[1], self.head_width, x.device)
        for block in self.blocks:
            x = block(x, padding, visible, rotation)
        return x, lengths
