"""The CTC loss in plain operations of fixed shapes, for XLA, which has none of its own."""

import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.tokenizers.base import BLANK
from elocute.nn.layers import length_mask

_IMPOSSIBLE = -1e30  # infinities would make NaN


def static_ctc_loss(
    log_probs: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
) -> Tensor:
    """Each utterance's loss, from [B, T, V] and [B, U]."""
    from elocute.loss._recurrence import scan  # transcribing does without it

    # Blank, the first token, blank, the second, ..., blank.
    woven = torch.stack([torch.full_like(tokens, BLANK), tokens], 2).flatten(1)
    states = functional.pad(woven, (0, 1), value=BLANK)
    may_skip = (states != BLANK) & (states != _shifted(states, 2, BLANK))
    emissions = log_probs.gather(2, states[:, None].expand(-1, log_probs.shape[1], -1))
    is_heard = length_mask(lengths, log_probs.shape[1])
    positions = torch.arange(states.shape[1], device=states.device)
    short_of_end = 2 * token_lengths[:, None] - positions

    frames = emissions.detach(), may_skip[:, None].expand_as(emissions), is_heard
    certain = torch.zeros_like(emissions[:, 0])
    start = certain.masked_fill(positions > 0, _IMPOSSIBLE)
    end = certain.masked_fill((short_of_end < 0) | (short_of_end > 1), _IMPOSSIBLE)
    alpha = scan(_advance, start, *frames)[:, 1:]
    beta = scan(_retreat, end, *(x.flip(1) for x in frames)).flip(1)[:, 1:]
    total = (alpha[:, -1] + end).logsumexp(1)
    occupancy = (alpha + beta - total[:, None, None]).clamp_max(0).exp()
    carrier = (occupancy * emissions).masked_fill(~is_heard[:, :, None], 0).sum((1, 2))
    return -total - (carrier - carrier.detach())  # the carrier has the total's gradient


def _shifted(values: Tensor, shift: int, filler: float = _IMPOSSIBLE) -> Tensor:
    """To the right, or to the left if `shift` is negative."""
    if shift < 0:
        return functional.pad(values, (0, -shift), value=filler)[:, -shift:]
    return functional.pad(values, (shift, 0), value=filler)[:, :-shift]


def _advance(alpha: Tensor, emission: Tensor, may_skip: Tensor, is_heard: Tensor) -> Tensor:
    skips = _shifted(alpha, 2).masked_fill(~may_skip, _IMPOSSIBLE)
    ways = torch.stack([alpha, _shifted(alpha, 1), skips])
    return torch.where(is_heard[:, None], ways.logsumexp(0) + emission, alpha)


def _retreat(beta: Tensor, emission: Tensor, may_skip: Tensor, is_heard: Tensor) -> Tensor:
    ahead = beta + emission
    skips = _shifted(ahead.masked_fill(~may_skip, _IMPOSSIBLE), -2)
    ways = torch.stack([ahead, _shifted(ahead, -1), skips])
    return torch.where(is_heard[:, None], ways.logsumexp(0), beta)
