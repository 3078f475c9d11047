"""Beam search for a whole batch at once.

At each turn every hypothesis takes one symbol, from its own frame. With one symbol per frame that
is sherpa-onnx's "modified" beam search; with more, it is alignment-length synchronous decoding.
"""

import math
import sys

import torch
from torch import Tensor

from elocute.config.task import DecodeConfig
from elocute.data.tokenizers import BLANK
from elocute.models.greedy import Hypothesis
from elocute.models.hot_words import HotWords
from elocute.models.transducer import Transducer

_HASH_FACTOR = 6364136223846793005  # int64 wraps around


def _merged(scores: Tensor, digest: Tensor, frame: Tensor) -> Tensor:
    """Of candidates with the same tokens at the same frame, the first takes their whole sum."""
    same = (digest[:, :, None] == digest[:, None]) & (frame[:, :, None] == frame[:, None])
    totals = scores[:, None].masked_fill(~same, -math.inf).logsumexp(2)
    return totals.masked_fill(same.tril(-1).any(2), -math.inf)


def _trace_back(turns: list[Tensor], scores: Tensor) -> list[list[Hypothesis]]:
    """Each turn is [3, B, K]: a hypothesis's parent, its token and the frame."""
    scores, place = scores.sort(dim=1, descending=True, stable=True)
    path = [place.new_full((2, *place.shape), BLANK)]
    for turn in reversed(turns):
        own = turn.gather(2, place.expand(3, -1, -1))
        place = own[0]
        path.append(own[1:])
    tokens, frames = torch.stack(path[::-1], 3).cpu().numpy()
    return [
        [
            Hypothesis(own[own != BLANK].tolist(), at[own != BLANK].tolist(), score)
            for own, at, score in zip(*row, strict=True)
            if score > -math.inf
        ]
        or [Hypothesis([], [], -math.inf)]
        for row in zip(tokens, frames, scores.tolist(), strict=True)
    ]


@torch.no_grad()
def beam_search(
    model: Transducer, config: DecodeConfig, hot: HotWords, encoded: Tensor, lengths: Tensor
) -> list[list[Hypothesis]]:
    """Each utterance's hypotheses, the best first."""
    batch = len(encoded)
    beam = config.beam
    classes = len(model.tokenizer)
    enc = model.joiner.from_encoder(encoded)
    rows = torch.arange(batch, device=encoded.device)[:, None]
    predicted, state = model.predictor.step(lengths.new_full((batch * beam,), BLANK), None)
    pred = model.joiner.from_predictor(predicted)
    scores = enc.new_full((batch, beam), -math.inf, dtype=torch.float32)
    scores[:, 0] = 0
    # For each hypothesis: its frame, tokens at that frame, all tokens, their hash, the hot state.
    facts = lengths.new_zeros(5, batch, beam)
    turns = []
    while (going := (facts[0] < lengths[:, None]) & (scores > -math.inf)).any():
        logits = model.joiner(
            enc[rows, facts[0].clamp_max(enc.shape[1] - 1)], pred.view(batch, beam, -1)
        )
        steps = logits.float().log_softmax(2) + hot.gain[facts[4]]
        blank = steps[..., BLANK].where(going, 0)
        steps[~going | (facts[2] >= (config.max_tokens or sys.maxsize))] = -math.inf
        steps[..., model.tokenizer.unknown] = -math.inf
        steps[..., BLANK] = blank

        # Twice the beam, since each candidate may have a twin.
        scores, chosen = (scores[..., None] + steps).flatten(1).topk(2 * beam)
        parent = chosen // classes
        token = chosen % classes
        frame, repeats, count, digest, hot_state = facts[:, rows, parent]
        is_label = token != BLANK
        repeats = (repeats + 1) % config.max_symbols_per_frame * is_label
        digest = torch.where(is_label, digest * _HASH_FACTOR + token, digest)
        moved = (frame + (repeats == 0)).minimum(lengths[:, None])
        scores, kept = _merged(scores, digest, moved).topk(beam)
        facts = torch.stack(
            [moved, repeats, count + is_label, digest, hot.following[hot_state, token]]
        )
        facts = facts[:, rows, kept]
        turn = torch.stack([parent, token, frame])[:, rows, kept]
        turns.append(turn)

        order = (rows * beam + turn[0]).flatten()
        token = turn[1].flatten()
        state = state[order]
        pred = pred[order]
        if len(fed := (token != BLANK).nonzero()[:, 0]):
            predicted, state[fed] = model.predictor.step(token[fed], state[fed])
            pred[fed] = model.joiner.from_predictor(predicted)
    return _trace_back(turns, scores - hot.owed[facts[4]])
