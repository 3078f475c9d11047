"""Prefix beam search over CTC log-probabilities. The unknown token counts as blank."""

import math
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.nn.layers import length_mask
from elocute.speech.heads.ctc.paths import unknown_as_blank
from elocute.speech.search.base import Hypothesis, extended_digest
from elocute.speech.search.fusion import Fusion

_VACANT = -1  # the digest of a place in the beam that holds no prefix


class _Prefixes(NamedTuple):
    """Each field is [B, K]. A prefix has two states: its alignment ends in blank, or in `last`."""

    digest: Tensor
    parent_digest: Tensor  # of the prefix without its last token
    last: Tensor
    length: Tensor
    bonus: Tensor  # from the fusion
    fused: Tensor  # [B, K, S]: its state

    def take(self, indices: Tensor) -> "_Prefixes":
        fused = self.fused.take_along_dim(indices[..., None], 1)
        return _Prefixes._make([*(field.gather(1, indices) for field in self[:-1]), fused])


def _candidates(
    prefixes: _Prefixes, summed: Tensor, frame: Tensor, fusion: Fusion, max_tokens: int
) -> _Prefixes:
    """The beam's K prefixes, then the K best extensions that it does not hold already."""
    rows = torch.arange(len(frame), device=frame.device)[:, None]
    bonus = prefixes.bonus.masked_fill(prefixes.length >= max_tokens, -math.inf)
    scores = (summed.logsumexp(1) + bonus)[..., None] + frame[:, None]
    repeated = summed[:, 0] + bonus + frame.gather(1, prefixes.last)  # needs a blank between
    scores.scatter_(2, prefixes.last[..., None], repeated[..., None])
    gains = fusion.gains(prefixes.fused, frame[:, None].expand_as(scores))
    scores += gains
    has_parent, parent = (prefixes.parent_digest[..., None] == prefixes.digest[:, None]).max(2)
    scores[rows, parent, prefixes.last.where(has_parent, BLANK)] = -math.inf
    scores[..., BLANK] = -math.inf

    best, chosen = scores.flatten(1).topk(scores.shape[1])
    parents = prefixes.take(chosen // frame.shape[1])
    token = chosen % frame.shape[1]
    extensions = _Prefixes(
        digest=extended_digest(parents.digest, token).where(best > -math.inf, _VACANT),
        parent_digest=parents.digest.where(best > -math.inf, _VACANT),
        last=token,
        length=parents.length + 1,
        bonus=parents.bonus + gains.flatten(1).gather(1, chosen),
        fused=fusion.advance(parents.fused, token),
    )
    return _Prefixes(*(torch.cat(pair, 1) for pair in zip(prefixes, extensions, strict=True)))


def _symbols(prefixes: _Prefixes) -> Tensor:
    """[B, 2K]: what each state emits."""
    return torch.cat([torch.full_like(prefixes.last, BLANK), prefixes.last], 1)


def _transitions(old: _Prefixes, new: _Prefixes, frame: Tensor) -> Tensor:
    """[B, new states, old states]: the log-probability of each move at this frame."""
    stays = new.digest[..., None] == old.digest[:, None]
    grows = new.parent_digest[..., None] == old.digest[:, None]
    differs = new.last[..., None] != old.last[:, None]
    to_blank = torch.cat([stays, stays], 2)
    to_label = torch.cat([grows, stays | (grows & differs)], 2)
    emitted = frame.gather(1, _symbols(new))
    return emitted[..., None].where(torch.cat([to_blank, to_label], 1), -math.inf)


def _trace_back(steps: list[tuple[Tensor, Tensor]], state: Tensor) -> Tensor:
    """[B, K, T] alignments, from each frame's symbols and backpointers."""
    alignments = state.new_empty(*state.shape, len(steps))
    for index, (symbols, origins) in reversed(list(enumerate(steps))):
        alignments[..., index] = symbols.gather(1, state)
        state = origins.gather(1, state)
    return alignments.cpu()


def _collapsed(alignment: Tensor, score: float) -> Hypothesis:
    starts = (alignment != BLANK) & (alignment.diff(prepend=torch.tensor([BLANK])) != 0)
    return Hypothesis(alignment[starts].tolist(), starts.nonzero()[:, 0].tolist(), score)


@torch.no_grad()
def prefix_beam_search(
    log_probs: Tensor,
    lengths: Tensor,
    beam: int,
    fusion: Fusion,
    unknown: int,
    max_tokens: int | None,
) -> list[list[Hypothesis]]:
    """Each utterance's hypotheses, the best first.

    A score sums over alignments. The frames are those of the likeliest one, since a prefix often
    enters the beam well before its last token is spoken.
    """
    log_probs = unknown_as_blank(log_probs, unknown)
    # A certain blank changes no score, so an utterance that has ended needs no other care.
    padding = ~length_mask(lengths.to(log_probs.device), log_probs.shape[1])
    log_probs.masked_fill_(padding[..., None], -math.inf)
    log_probs[..., BLANK].masked_fill_(padding, 0)

    zeros = log_probs.new_zeros(len(log_probs), beam, dtype=torch.int64)
    vacant = torch.full_like(zeros, _VACANT)
    bonus, fused = zeros.to(log_probs.dtype), fusion.start(*zeros.shape)
    prefixes = _Prefixes(vacant.clone(), vacant, zeros, zeros, bonus, fused)
    prefixes.digest[:, 0] = 0
    summed = log_probs.new_full((len(log_probs), 2, beam), -math.inf)
    summed[:, 0, 0] = 0
    likeliest = summed.flatten(1)
    steps = []
    for frame in log_probs.unbind(1):
        candidates = _candidates(prefixes, summed, frame, fusion, max_tokens or sys.maxsize)
        moves = _transitions(prefixes, candidates, frame)
        summed = (moves + summed.flatten(1)[:, None]).logsumexp(2).unflatten(1, (2, -1))
        likeliest, origins = (moves + likeliest[:, None]).max(2)
        kept = (summed.logsumexp(1) + candidates.bonus).topk(beam).indices
        kept_states = torch.cat([kept, kept + 2 * beam], 1)
        prefixes = candidates.take(kept)
        summed = summed.flatten(1).gather(1, kept_states).unflatten(1, (2, -1))
        likeliest = likeliest.gather(1, kept_states)
        steps.append((_symbols(prefixes), origins.gather(1, kept_states)))

    scores = summed.logsumexp(1) + prefixes.bonus + fusion.final(prefixes.fused)
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    ends_in_label = likeliest[:, beam:] > likeliest[:, :beam]
    last_states = torch.where(ends_in_label.gather(1, order), order + beam, order)
    alignments = _trace_back(steps, last_states)
    return [
        [_collapsed(path, score) for path, score in zip(*row, strict=True) if score > -math.inf]
        or [Hypothesis([], [], -math.inf)]
        for row in zip(alignments, scores.tolist(), strict=True)
    ]
