"""The alignments of given tokens with log-probabilities: the best one, and the sum of all."""

import math
import operator
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.tokenizers.base import BLANK
from elocute.nn.layers import length_mask
from elocute.nn.static_shapes import needs_static_shapes
from elocute.runtime.devices import upload

_IMPOSSIBLE = -1e30  # infinities would make NaN


def shortest_path(tokens: Sequence[int]) -> int:
    """In frames: one for each token, and a blank between two that are equal."""
    return len(tokens) + sum(map(operator.eq, tokens, tokens[1:]))


def unknown_as_blank(log_probs: Tensor, unknown: int) -> Tensor:
    """A copy."""
    log_probs = log_probs.to(torch.promote_types(log_probs.dtype, torch.float32), copy=True)
    if unknown != BLANK:
        log_probs[..., BLANK] = log_probs[..., BLANK].logaddexp(log_probs[..., unknown])
        log_probs[..., unknown] = -math.inf
    return log_probs


def first_frames(log_probs: np.ndarray, tokens: list[int]) -> list[int]:
    """Where each token starts in the likeliest alignment."""
    symbols = np.full(2 * len(tokens) + 1, BLANK)
    symbols[1::2] = tokens
    skipping_blank = np.where(symbols[2:] != symbols[:-2], 0, -np.inf)
    arrivals = np.full((3, len(symbols)), -np.inf)  # by how many symbols back they come from
    best = np.append(0, arrivals[0, 1:])
    steps = []
    for frame in log_probs[:, symbols]:
        arrivals[0], arrivals[1, 1:], arrivals[2, 2:] = best, best[:-1], best[:-2] + skipping_blank
        steps.append(arrivals.argmax(0))
        best = arrivals.max(0) + frame
    state = len(symbols) - 2 + int(best[-2:].argmax())
    firsts = [0] * len(symbols)
    for index in reversed(range(len(steps))):
        firsts[state] = index
        state -= int(steps[index][state])
    return firsts[1::2]


def _staying(entering: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    """Sums the paths that enter a symbol before some frame and stay in it; [T + 1] -> [T + 1]."""
    totals = log_probs.cumsum()
    return np.append(-np.inf, totals + np.logaddexp.accumulate(entering[:-1] + log_probs - totals))


def token_log_probs(log_probs: np.ndarray, tokens: list[int]) -> list[float]:
    """Of each token after those before it, and of the end, summed over all alignments."""
    blanks = log_probs[:, BLANK]
    in_blank = np.append(0, blanks.cumsum())
    in_label = np.full_like(in_blank, -np.inf)
    prefixes = [0.0]
    for last, token in zip([BLANK, *tokens], tokens, strict=False):
        entering = in_blank if token == last else np.logaddexp(in_blank, in_label)
        prefixes.append(np.logaddexp.reduce(entering[:-1] + log_probs[:, token]))
        in_label = _staying(entering, log_probs[:, token])
        in_blank = _staying(in_label, blanks)
    return np.diff([*prefixes, np.logaddexp(in_blank[-1], in_label[-1])]).clip(max=0).tolist()


def ctc_loss(log_probs: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor) -> Tensor:
    """Each utterance's loss, from [B, T, V] and [B, U]."""
    if needs_static_shapes(log_probs.device):
        return static_ctc_loss(log_probs, lengths, tokens, token_lengths)
    log_probs = log_probs.transpose(0, 1)
    # CUDA's CTC gradient is not repeatable, and other devices have no CTC at all.
    if not log_probs.is_cuda or torch.are_deterministic_algorithms_enabled():
        log_probs = log_probs.cpu()
    # ctc_loss refuses a tensor with no columns, which a batch of empty texts would give.
    tokens = upload(functional.pad(tokens, (0, 1)), log_probs.device)
    return functional.ctc_loss(
        log_probs, tokens, lengths.cpu(), token_lengths.cpu(), BLANK, reduction="none"
    )


def static_ctc_loss(
    log_probs: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
) -> Tensor:
    """In plain operations of fixed shapes, for XLA, which has no CTC of its own."""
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
