"""The first thing that an encoder does to its features."""

import torch
from torch import Tensor, nn

from elocute.nn.layers import length_mask

_MIN_DEVIATION = 1.0  # upsampled audio has bins that hold nothing but rounding noise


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

        def utterance_mean(values: Tensor) -> Tensor:
            total = values.masked_fill(padding, 0).sum(1, keepdim=True)
            means = total / lengths.clamp_min(1)[:, None, None]
            return means.mean(2, keepdim=True) if self.mode == "utterance_all" else means

        if self.mode.startswith("utterance"):
            features = features - utterance_mean(features)
        if self.mode.startswith("utterance_"):
            features = features / (utterance_mean(features.square()) + 1e-10).sqrt()
        else:
            features = self.by_training_set(features)
        return features.masked_fill(padding, 0)

    def by_training_set(self, features: Tensor) -> Tensor:
        """For a stream, which has no statistics of its own yet."""
        return (features - self.mean) / self.deviation


def unfitted_statistics(bins: int) -> dict[str, Tensor]:
    """The tensors that every encoder has, for an imported one that does not use them."""
    return Normalizer(bins, "none").state_dict(prefix="encoder.normalizer.")
