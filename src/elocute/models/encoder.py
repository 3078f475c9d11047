"""What the speech encoders have in common."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_MIN_DEVIATION = 1.0  # upsampled audio has bins that hold nothing but rounding noise


def length_mask(lengths: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def branch_output(inputs: int, width: int) -> nn.Linear:
    """Starts at zero, so that each block starts as the identity.

    Otherwise attention's averages drown what tells one frame from the next, and on a small corpus
    the model can sit for thousands of steps without finding any alignment.
    """
    layer = nn.Linear(inputs, width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Normalizer(nn.Module):
    """Brings features to zero mean and unit deviation, and their padding to zero."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, bins: int, mode: str) -> None:
        super().__init__()
        self.mode = mode
        self.register_buffer("mean", torch.zeros(bins))
        self.register_buffer("deviation", torch.ones(bins))

    def fit(self, utterances: list[Tensor]) -> None:
        """Takes the statistics from some utterances' features, each [T, F]."""
        frames = torch.cat([x - x.mean(0) if self.mode == "utterance" else x for x in utterances])
        frames = frames[frames.isfinite().all(1)]
        if len(frames) > 1 and self.mode != "none":
            self.mean.copy_(frames.mean(0))
            self.deviation.copy_(frames.std(0).clamp_min(_MIN_DEVIATION))

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        padding = ~length_mask(lengths, features.shape[1])[:, :, None]

        def own_mean(values: Tensor) -> Tensor:
            total = values.masked_fill(padding, 0).sum(1, keepdim=True)
            means = total / lengths.clamp_min(1)[:, None, None]
            return means.mean(2, keepdim=True) if self.mode == "utterance_all" else means

        if self.mode.startswith("utterance"):
            features = features - own_mean(features)
        if self.mode.startswith("utterance_"):
            features = features / (own_mean(features.square()) + 1e-10).sqrt()
        else:
            features = (features - self.mean) / self.deviation
        return features.masked_fill(padding, 0)


class Chunking(NamedTuple):
    """A streaming encoder takes `window` feature frames at a time, and moves on by `shift`."""

    window: int
    shift: int


class Encoder(nn.Module):
    width: int
    stride: int  # feature frames for each of its own
    chunking: Chunking | None = None

    def __init__(self, bins: int, normalize: str) -> None:
        super().__init__()
        self.normalizer = Normalizer(bins, normalize)

    def forward(
        self, features: Tensor, lengths: Tensor, masked: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """[B, T, F] -> [B, T / stride, width], and its lengths. SpecAugment hides `masked`."""
        features = self.normalizer(features, lengths)
        if masked is not None:
            features = features.masked_fill(masked, 0)
        return self.encode(features, lengths), self.output_lengths(lengths)

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        raise NotImplementedError

    def output_lengths(self, lengths: Tensor) -> Tensor:
        raise NotImplementedError

    def blocks_to_shard(self) -> list[nn.Module]:
        return list(getattr(self, "blocks", []))

    def initial_state(self, batch: int) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def step(self, normalized: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """The frames of one window, or of a shorter last one, followed by the next state."""
        raise NotImplementedError
