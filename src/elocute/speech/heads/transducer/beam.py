"""Beam search for a whole batch at once.

At each turn every hypothesis takes one symbol, from its own frame. With one symbol per frame that
is sherpa-onnx's "modified" beam search; with more, it is alignment-length synchronous decoding.
TDT's hypotheses jump, and those that are ahead wait for the rest, so that equal ones can merge.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.speech.heads.transducer.networks import Networks
from elocute.speech.search.base import Hypothesis, extended_digest
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig


class _Beam(NamedTuple):
    """Where each hypothesis stands. Each field is [B, K]."""

    frame: Tensor
    repeats: Tensor  # tokens emitted at that frame
    length: Tensor  # tokens emitted in all
    digest: Tensor  # a hash of those

    def select(self, chosen: Tensor) -> "_Beam":
        return _Beam._make(field.gather(1, chosen) for field in self)


class _Turn(NamedTuple):
    """What each hypothesis did at one turn. Each field is [B, K]."""

    parent: Tensor
    token: Tensor
    frame: Tensor
    duration: Tensor  # TDT's; otherwise 0


def _extended(beam: _Beam, turn: _Turn, moves: Tensor, lengths: Tensor, limit: int) -> _Beam:
    token, is_label = turn.token, turn.token != BLANK
    stays = is_label & (turn.duration == 0)
    repeats = torch.where(stays, (beam.repeats + 1) % limit, 0)
    jump = torch.where(moves & (repeats == 0), turn.duration.clamp_min(1), 0)
    return _Beam(
        frame=(beam.frame + jump).minimum(lengths[:, None]),
        repeats=repeats,
        length=beam.length + is_label,
        digest=torch.where(is_label, extended_digest(beam.digest, token), beam.digest),
    )


def _merged(scores: Tensor, digest: Tensor, frame: Tensor) -> Tensor:
    """Of candidates with the same tokens at the same frame, the first takes their whole sum."""
    same = (digest[:, :, None] == digest[:, None]) & (frame[:, :, None] == frame[:, None])
    totals = scores[:, None].masked_fill(~same, -math.inf).logsumexp(2)
    return totals.masked_fill(same.tril(-1).any(2), -math.inf)


def _candidates(
    model: Networks, totals: Tensor, logits: Tensor, beam: _Beam, going: Tensor
) -> tuple[Tensor, _Turn]:
    """The best ways on, twice as many as the beam holds, since two may merge into one.

    `totals` [B, K, V] are the hypotheses' scores after each token, and `logits` the durations'.
    """
    count = 2 * totals.shape[1]
    if not model.durations:
        scores, chosen = totals.flatten(1).topk(count)
        duration = torch.zeros_like(chosen)
    else:
        durations = going.new_tensor(model.durations, dtype=torch.int64)
        stays = torch.where(durations == durations[-1], 0, -math.inf)  # one way, at no cost
        jumps = logits.log_softmax(2).where(going[..., None], stays)
        chosen = (totals + jumps.amax(2, keepdim=True)).flatten(1).topk(count).indices
        scores = totals.flatten(1).gather(1, chosen)[..., None]
        scores = scores + jumps.take_along_dim(chosen[..., None] // model.classes, 1)
        is_stuck = (chosen % model.classes == BLANK)[..., None] & (durations == 0)
        scores, pairs = scores.masked_fill(is_stuck, -math.inf).flatten(1).topk(count)
        chosen = chosen.gather(1, pairs // len(durations))
        duration = durations[pairs % len(durations)]
    parent = chosen // model.classes
    return scores, _Turn(parent, chosen % model.classes, beam.frame.gather(1, parent), duration)


def _trace_back(turns: list[_Turn], scores: Tensor, has_ends: bool) -> list[list[Hypothesis]]:
    scores, index = scores.sort(dim=1, descending=True, stable=True)
    steps = [torch.full_like(index, BLANK).expand(3, -1, -1)]  # so that there is something to stack
    for turn in reversed(turns):
        taken = turn.token, turn.frame, turn.frame + turn.duration
        steps.append(torch.stack([x.gather(1, index) for x in taken]))
        index = turn.parent.gather(1, index)

    def hypothesis(path: np.ndarray, score: float) -> Hypothesis:
        tokens, frames, ends = path[:, path[0] != BLANK].tolist()
        return Hypothesis(tokens, frames, score, ends=ends if has_ends else ())

    paths = torch.stack(steps[::-1], 3).movedim(0, 2).cpu().numpy()
    return [
        [hypothesis(path, score) for path, score in zip(*beam, strict=True) if score > -math.inf]
        or [Hypothesis([], [], -math.inf)]
        for beam in zip(paths, scores.tolist(), strict=True)
    ]


@torch.no_grad()
def beam_search(
    model: Networks, config: DecodeConfig, fusion: Fusion, encoded: Tensor, lengths: Tensor
) -> list[list[Hypothesis]]:
    """Each utterance's hypotheses, the best first."""
    batch = len(encoded)
    size = config.beam
    enc = model.joiner.from_encoder(encoded)
    rows = torch.arange(batch, device=encoded.device)[:, None]
    pred, state = model.step(lengths.new_full((batch * size,), BLANK), None)
    scores = enc.new_full((batch, size), -math.inf, dtype=torch.float32)
    scores[:, 0] = 0
    beam = _Beam._make(lengths.new_zeros(len(_Beam._fields), batch, size))
    fused = fusion.start(batch, size)
    turns = []
    while (going := (beam.frame < lengths[:, None]) & (scores > -math.inf)).any():
        if model.durations:
            going &= beam.frame == beam.frame.where(going, sys.maxsize).amin(1, keepdim=True)
        frames = enc[rows, beam.frame.clamp_max(enc.shape[1] - 1)]
        logits = model.joiner(frames, pred.view(batch, size, -1)).float()
        logits, of_durations = logits.tensor_split([model.classes], 2)
        steps = logits.log_softmax(2)
        steps += fusion.gains(fused, steps)
        blank = steps[..., BLANK].where(going, 0)
        steps[~going | (beam.length >= (config.max_tokens or sys.maxsize))] = -math.inf
        steps[..., model.unknown] = -math.inf
        steps[..., BLANK] = blank

        scores, turn = _candidates(model, scores[..., None] + steps, of_durations, beam, going)
        moves, limit = going.gather(1, turn.parent), model.max_symbols_per_frame
        candidates = _extended(beam.select(turn.parent), turn, moves, lengths, limit)
        scores, kept = _merged(scores, candidates.digest, candidates.frame).topk(size)
        beam = candidates.select(kept)
        turn = _Turn._make(x.gather(1, kept) for x in turn)
        turns.append(turn)
        fused = fusion.advance(fused[rows, turn.parent], turn.token)

        order = (rows * size + turn.parent).flatten()
        token = turn.token.flatten()
        state = state[order]
        pred = pred[order]
        fed = (token != BLANK).nonzero()[:, 0]
        if len(fed):
            pred[fed], state[fed] = model.step(token[fed], state[fed])
    return _trace_back(turns, scores + fusion.final(fused), bool(model.durations))
