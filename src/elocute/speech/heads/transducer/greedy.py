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
        model = self._model
        enc = model.joiner.from_encoder(encoded)
        ahead = torch.arange(_LOOK_AHEAD.get(enc.device.type, 4), device=enc.device)
        frame = torch.zeros_like(lengths)
        repeats = torch.zeros_like(lengths)
        emitted = []
        while len(rows := ((frame < lengths) & (self._room > 0)).nonzero()[:, 0]):
            tried = frame[rows, None] + ahead
            window = enc[rows[:, None], tried.clamp_max(enc.shape[1] - 1)]
            best = model.joiner(window, self._pred[rows, None]).argmax(2)
            is_label = (best != BLANK) & (best != model.unknown)
            blanks = (~is_label | (tried >= lengths[rows, None])).cumprod(1).sum(1)
            frame[rows] += blanks
            repeats[rows] *= blanks == 0
            emitting = (blanks < len(ahead)).nonzero()[:, 0]
            if len(emitting):
                rows = rows[emitting]
                token = best[emitting, blanks[emitting]]
                emitted.append(torch.stack([rows, token, frame[rows] + self._frames_done], 1))
                predicted, self._state[rows] = model.predictor.step(token, self._state[rows])
                self._pred[rows] = model.joiner.from_predictor(predicted)
                self._room[rows] -= 1
                repeats[rows] = (repeats[rows] + 1) % model.max_symbols_per_frame
                frame[rows] += repeats[rows] == 0
        for row, token, at in torch.cat(emitted).tolist() if emitted else ():
            self.hypotheses[row].tokens.append(token)
            self.hypotheses[row].frames.append(at)
        self._frames_done += encoded.shape[1]
        return self.hypotheses
