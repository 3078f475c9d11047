"""Beam search for a whole batch at once.

At each turn every hypothesis takes one symbol, from its own frame. With one symbol per frame that
is sherpa-onnx's "modified" beam search; with more, it is alignment-length synchronous decoding.
"""

import math
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.speech.heads.transducer.greedy import Networks
from elocute.speech.hot_words import HotWords
from elocute.speech.search import DecodeConfig, Hypothesis, extended_digest


class _Beam(NamedTuple):
    """Where each hypothesis stands. Each field is [B, K]."""

    frame: Tensor
    repeats: Tensor  # tokens emitted at that frame
    length: Tensor  # tokens emitted in all
    digest: Tensor  # a hash of those
    hot_state: Tensor

    def select(self, chosen: Tensor) -> "_Beam":
        return _Beam._make(field.gather(1, chosen) for field in self)


class _Turn(NamedTuple):
    """What each hypothesis did at one turn. Each field is [B, K]."""

    parent: Tensor
    token: Tensor
    frame: Tensor


def _extended(beam: _Beam, token: Tensor, lengths: Tensor, limit: int, hot: HotWords) -> _Beam:
    is_label = token != BLANK
    repeats = (beam.repeats + 1) % limit * is_label
    return _Beam(
        frame=(beam.frame + (repeats == 0)).minimum(lengths[:, None]),
        repeats=repeats,
        length=beam.length + is_label,
        digest=torch.where(is_label, extended_digest(beam.digest, token), beam.digest),
        hot_state=hot.following[beam.hot_state, token],
    )


def _merged(scores: Tensor, digest: Tensor, frame: Tensor) -> Tensor:
    """Of candidates with the same tokens at the same frame, the first takes their whole sum."""
    same = (digest[:, :, None] == digest[:, None]) & (frame[:, :, None] == frame[:, None])
    totals = scores[:, None].masked_fill(~same, -math.inf).logsumexp(2)
    return totals.masked_fill(same.tril(-1).any(2), -math.inf)


def _trace_back(turns: list[_Turn], scores: Tensor) -> list[list[Hypothesis]]:
    scores, place = scores.sort(dim=1, descending=True, stable=True)
    tokens = [torch.full_like(place, BLANK)]  # so that there is something to stack
    frames = [torch.zeros_like(place)]
    for turn in reversed(turns):
        tokens.append(turn.token.gather(1, place))
        frames.append(turn.frame.gather(1, place))
        place = turn.parent.gather(1, place)
    paths = (torch.stack(steps[::-1], 2).cpu().numpy() for steps in (tokens, frames))
    return [
        [
            Hypothesis(symbols[symbols != BLANK].tolist(), times[symbols != BLANK].tolist(), score)
            for symbols, times, score in zip(*utterance, strict=True)
            if score > -math.inf
        ]
        or [Hypothesis([], [], -math.inf)]
        for utterance in zip(*paths, scores.tolist(), strict=True)
    ]


@torch.no_grad()
def beam_search(
    model: Networks, config: DecodeConfig, hot: HotWords, encoded: Tensor, lengths: Tensor
) -> list[list[Hypothesis]]:
    """Each utterance's hypotheses, the best first."""
    batch = len(encoded)
    size = config.beam
    classes = model.joiner.output.out_features
    enc = model.joiner.from_encoder(encoded)
    rows = torch.arange(batch, device=encoded.device)[:, None]
    predicted, state = model.predictor.step(lengths.new_full((batch * size,), BLANK), None)
    pred = model.joiner.from_predictor(predicted)
    scores = enc.new_full((batch, size), -math.inf, dtype=torch.float32)
    scores[:, 0] = 0
    beam = _Beam._make(lengths.new_zeros(len(_Beam._fields), batch, size))
    turns = []
    while (going := (beam.frame < lengths[:, None]) & (scores > -math.inf)).any():
        frames = enc[rows, beam.frame.clamp_max(enc.shape[1] - 1)]
        logits = model.joiner(frames, pred.view(batch, size, -1))
        steps = logits.float().log_softmax(2) + hot.gain[beam.hot_state]
        blank = steps[..., BLANK].where(going, 0)
        steps[~going | (beam.length >= (config.max_tokens or sys.maxsize))] = -math.inf
        steps[..., model.unknown] = -math.inf
        steps[..., BLANK] = blank

        # Twice the beam is kept here, since two candidates may merge into one.
        scores, chosen = (scores[..., None] + steps).flatten(1).topk(2 * size)
        parent = chosen // classes
        token = chosen % classes
        parents = beam.select(parent)
        candidates = _extended(parents, token, lengths, model.max_symbols_per_frame, hot)
        scores, kept = _merged(scores, candidates.digest, candidates.frame).topk(size)
        beam = candidates.select(kept)
        turn = _Turn._make(x.gather(1, kept) for x in (parent, token, parents.frame))
        turns.append(turn)

        order = (rows * size + turn.parent).flatten()
        token = turn.token.flatten()
        state = state[order]
        pred = pred[order]
        if len(fed := (token != BLANK).nonzero()[:, 0]):
            predicted, state[fed] = model.predictor.step(token[fed], state[fed])
            pred[fed] = model.joiner.from_predictor(predicted)
    return _trace_back(turns, scores - hot.owed[beam.hot_state])
