"""The CTC loss in plain operations of fixed shapes, for XLA, which has none of its own."""

import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.tokenizers.base import BLANK

_IMPOSSIBLE = -1e30  # infinity would make the gradient NaN


def _shifted(values: Tensor, places: int, filler: float) -> Tensor:
    return functional.pad(values, (places, 0), value=filler)[:, :-places]


def static_ctc_loss(
    log_probs: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
) -> Tensor:
    """Each utterance's loss, from [B, T, V] and [B, U]."""
    # Blank, the first token, blank, the second, ..., blank.
    woven = torch.stack([torch.full_like(tokens, BLANK), tokens], 2).flatten(1)
    states = functional.pad(woven, (0, 1), value=BLANK)
    may_skip = (states != BLANK) & (states != _shifted(states, 2, BLANK))
    emissions = log_probs.gather(2, states[:, None].expand(-1, log_probs.shape[1], -1))
    is_heard = torch.arange(log_probs.shape[1], device=lengths.device) < lengths[:, None]
    places = torch.arange(states.shape[1], device=states.device)
    alpha = torch.zeros_like(emissions[:, 0]).masked_fill(places > 0, _IMPOSSIBLE)
    for emission, is_real in zip(emissions.unbind(1), is_heard.unbind(1), strict=True):
        skips = _shifted(alpha, 2, _IMPOSSIBLE).masked_fill(~may_skip, _IMPOSSIBLE)
        ways = torch.stack([alpha, _shifted(alpha, 1, _IMPOSSIBLE), skips])
        alpha = torch.where(is_real[:, None], _log_sum(ways, 0) + emission, alpha)
    short_of_end = 2 * token_lengths[:, None] - places
    return -_log_sum(alpha.masked_fill((short_of_end < 0) | (short_of_end > 1), _IMPOSSIBLE), 1)


def _log_sum(values: Tensor, dim: int) -> Tensor:
    top = values.detach().amax(dim, keepdim=True)
    return (values - top).exp().sum(dim).log() + top.squeeze(dim)
