"""Speed perturbation and SpecAugment, drawn for each example from its own random stream."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.config.task import AugmentConfig


class Augmentation(NamedTuple):
    speed: float
    draws: np.ndarray  # [masks, 2] in [0, 1): each mask's width and place, frequency masks first


def draw_augmentation(config: AugmentConfig, seed: int, epoch: int, index: int) -> Augmentation:
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1, epoch, index)))
    speeds = config.speeds or [1.0]
    masks = config.frequency_masks + config.time_masks
    return Augmentation(
        speeds[generator.integers(len(speeds))], generator.random((masks, 2), np.float32)
    )


def _covered(draws: Tensor, widest: Tensor, extent: Tensor, size: int) -> Tensor:
    """bool [B, size]: the positions under any mask. Masks lie within each row's `extent`."""
    width = (draws[..., 0] * (widest.minimum(extent) + 1)).floor()
    start = (draws[..., 1] * (extent - width + 1)).floor()
    positions = torch.arange(size, device=draws.device)
    return ((positions >= start[..., None]) & (positions < (start + width)[..., None])).any(1)


def spec_augment_mask(
    shape: torch.Size, lengths: Tensor, draws: Tensor, config: AugmentConfig
) -> Tensor:
    """bool [B, T, F]: the bands and spans to hide. `draws` is [B, masks, 2]."""
    _, frames, bins = shape
    for_bins, for_frames = draws.split([config.frequency_masks, config.time_masks], 1)
    extent = lengths[:, None].float()
    widest_band, all_bins = (torch.full_like(extent, x) for x in (config.frequency_width, bins))
    bands = _covered(for_bins, widest_band, all_bins, bins)
    spans = _covered(for_frames, (extent * config.time_share).floor(), extent, frames)
    return bands[:, None, :] | spans[:, :, None]
