"""Greedy search: the likeliest symbol at each turn."""

import sys
from typing import NamedTuple

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.speech.heads.transducer.joiner import Joiner
from elocute.speech.heads.transducer.predictors import Predictor
from elocute.speech.search import DecodeConfig, Hypothesis

_LOOK_AHEAD = {"cpu": 4, "cuda": 16}
_TURNS_PER_WAIT = {"cuda": 16}  # in between, utterances that have ended idle along


class Networks(NamedTuple):
    """What the searches need of a transducer."""

    predictor: Predictor
    joiner: Joiner
    unknown: int
    max_symbols_per_frame: int


class GreedySearch:
    """For a batch, whole or chunk by chunk. The unknown token counts as blank, as in sherpa-onnx.

    A turn tries several frames at once and jumps to the first label, so the number of turns
    follows the labels, and not the frames.
    """

    @torch.no_grad()
    def __init__(self, model: Networks, config: DecodeConfig, batch: int) -> None:
        self._model = model
        self._frames_done = 0
        blanks = torch.full((batch,), BLANK, device=model.joiner.output.weight.device)
        predicted, self._state = model.predictor.step(blanks, None)
        self._pred = model.joiner.from_predictor(predicted)
        self._room = torch.full_like(blanks, config.max_tokens or sys.maxsize)
        self.hypotheses = [Hypothesis([], []) for _ in range(batch)]

    @torch.no_grad()
    def advance(self, encoded: Tensor, lengths: Tensor) -> list[Hypothesis]:
        enc = self._model.joiner.from_encoder(encoded)
        self._frame = torch.zeros_like(lengths)
        self._repeats = torch.zeros_like(lengths)
        turns = []
        while len(rows := ((self._frame < lengths) & (self._room > 0)).nonzero()[:, 0]):
            for _ in range(_TURNS_PER_WAIT.get(enc.device.type, 1)):
                tokens = self._next_labels(enc, lengths, rows)
                # A CPU loses nothing by asking which have found one.
                found = (tokens != BLANK).nonzero()[:, 0] if enc.is_cpu else slice(None)
                if len(tokens := tokens[found]):
                    turns.append(self._emit(rows[found], tokens))
        for row, token, frame in torch.cat(turns).tolist() if turns else ():
            if token != BLANK:
                self.hypotheses[row].tokens.append(token)
                self.hypotheses[row].frames.append(self._frames_done + frame)
        self._frames_done += encoded.shape[1]
        return self.hypotheses

    def _next_labels(self, enc: Tensor, lengths: Tensor, rows: Tensor) -> Tensor:
        """Moves each row on to its next label, if that is near. Otherwise it gives blank."""
        model = self._model
        ahead = torch.arange(_LOOK_AHEAD.get(enc.device.type, 4), device=enc.device)
        tried = self._frame[rows, None] + ahead
        window = enc[rows[:, None], tried.clamp_max(enc.shape[1] - 1)]
        best = model.joiner(window, self._pred[rows, None]).argmax(2)
        has_ended = (tried >= lengths[rows, None]) | (self._room[rows, None] <= 0)
        best = best.masked_fill((best == model.unknown) | has_ended, BLANK)
        blanks = (best == BLANK).cumprod(1).sum(1)
        self._frame[rows] += blanks
        self._repeats[rows] *= blanks == 0
        return best.gather(1, blanks.clamp_max(len(ahead) - 1)[:, None])[:, 0]

    def _emit(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """Returns the rows, tokens and frames side by side. A blank changes nothing."""
        model = self._model
        turn = torch.stack([rows, tokens, self._frame[rows]], 1)
        is_label = tokens != BLANK
        predicted, state = model.predictor.step(tokens, self._state[rows])
        for held, new in (self._state, state), (self._pred, model.joiner.from_predictor(predicted)):
            held[rows] = new.where(is_label.view(-1, *[1] * (new.dim() - 1)), held[rows])
        repeats = (self._repeats[rows] + is_label) % model.max_symbols_per_frame
        self._repeats[rows] = repeats
        self._frame[rows] += is_label & (repeats == 0)
        self._room[rows] -= is_label.long()
        return turn
