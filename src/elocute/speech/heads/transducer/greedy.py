"""Greedy search: the likeliest symbol at each turn."""

import sys
from typing import cast

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.runtime.devices import upload
from elocute.speech.heads.transducer.networks import Networks
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig

_LOOK_AHEAD = {"cpu": 4, "cuda": 16}
_TURNS_PER_WAIT = {"cuda": 16}  # in between, utterances that have ended idle along


class _Search:
    """For a batch, whole or chunk by chunk."""

    @torch.no_grad()
    def __init__(
        self, model: Networks, config: DecodeConfig, batch: int, fusion: Fusion | None
    ) -> None:
        self._model = model
        self._fusion = fusion
        self._fused = fusion.start(batch) if fusion else torch.empty(0)
        self._frames_done = 0
        blanks = torch.full((batch,), BLANK, device=model.joiner.output.weight.device)
        self._pred, self._state = model.step(blanks, None)
        self._room = torch.full_like(blanks, config.max_tokens or sys.maxsize)
        self._frame = torch.zeros_like(blanks)  # within the chunk
        self._repeats = torch.zeros_like(blanks)  # tokens emitted at that frame
        self.hypotheses = [
            Hypothesis([], [], ends=[] if model.durations else ()) for _ in range(batch)
        ]

    @torch.no_grad()
    def advance(self, encoded: Tensor, lengths: Tensor) -> list[Hypothesis]:
        enc = self._model.joiner.from_encoder(encoded)
        turns_per_wait = _TURNS_PER_WAIT.get(enc.device.type, 1)
        turns = []
        while len(rows := ((self._frame < lengths) & (self._room > 0)).nonzero()[:, 0]):
            turns += [self._turn(enc, lengths, rows) for _ in range(turns_per_wait)]
        emitted = torch.cat(turns).tolist() if turns else []
        for row, token, frame, *end in emitted:
            if token != BLANK:
                hypothesis = self.hypotheses[row]
                hypothesis.tokens.append(token)
                hypothesis.frames.append(self._frames_done + frame)
                if end:
                    cast(list[int], hypothesis.ends).append(self._frames_done + end[0])
        self._frames_done += encoded.shape[1]
        return self.hypotheses

    def _turn(self, enc: Tensor, lengths: Tensor, rows: Tensor) -> Tensor:
        """Returns side by side the rows, their tokens, and the frames where those start and end.

        The ends are left out if they are not known.
        """
        raise NotImplementedError

    def _with_fusion(self, rows: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        """Those of the tokens that are not blank are chosen again."""
        if not self._fusion or (tokens.is_cpu and not tokens.any()):
            return tokens
        with torch.inference_mode():  # its many small operations start sooner so
            states = self._fused.index_select(0, rows)
            labels = self._fusion.best_labels(states, logits, self._model.unknown)
            tokens = tokens.where((tokens == BLANK) | (tokens == self._model.unknown), labels)
            self._fused.index_copy_(0, rows, self._fusion.advance(states, tokens))
        return tokens

    def _feed(self, rows: Tensor, tokens: Tensor) -> None:
        """Gives the predictor those that are not blank."""
        is_label = tokens != BLANK
        if rows.is_cpu:  # where finding them costs no wait
            if len(found := is_label.nonzero()[:, 0]):
                rows, tokens = rows[found], tokens[found]
                self._pred[rows], self._state[rows] = self._model.step(tokens, self._state[rows])
                self._room[rows] -= 1
            return
        renewed = self._model.step(tokens, self._state[rows])
        for held, new in zip((self._pred, self._state), renewed, strict=True):
            held[rows] = new.where(is_label.view(-1, *[1] * (new.dim() - 1)), held[rows])
        self._room[rows] -= is_label.long()


class GreedySearch(_Search):
    """A transducer's. The unknown token counts as blank, as in sherpa-onnx.

    A turn tries several frames at once and jumps to the first label, so the number of turns
    follows the labels, and not the frames.
    """

    def advance(self, encoded: Tensor, lengths: Tensor) -> list[Hypothesis]:
        self._frame = torch.zeros_like(self._frame)
        return super().advance(encoded, lengths)

    def _turn(self, enc: Tensor, lengths: Tensor, rows: Tensor) -> Tensor:
        model = self._model
        ahead = torch.arange(_LOOK_AHEAD.get(enc.device.type, 4), device=enc.device)
        tried = self._frame[rows, None] + ahead
        window = enc[rows[:, None], tried.clamp_max(enc.shape[1] - 1)]
        logits = model.joiner(window, self._pred[rows, None])
        best = logits.argmax(2)
        has_ended = (tried >= lengths[rows, None]) | (self._room[rows, None] <= 0)
        best = best.masked_fill((best == model.unknown) | has_ended, BLANK)
        blanks = (best == BLANK).cumprod(1).sum(1)
        stop = blanks.clamp_max(len(ahead) - 1)[:, None]
        tokens = best.gather(1, stop)[:, 0]
        if self._fusion:
            at_stop = logits[torch.arange(len(rows), device=rows.device), stop[:, 0]]
            tokens = self._with_fusion(rows, tokens, at_stop)
        frames = tried[:, 0] + blanks
        is_label = tokens != BLANK
        earlier = self._repeats[rows].masked_fill_(blanks > 0, 0)  # at the frame that is reached
        repeats = (earlier + is_label) % model.max_symbols_per_frame
        self._repeats[rows] = repeats
        self._frame[rows] = frames + (is_label & (repeats == 0))
        self._feed(rows, tokens)
        return torch.stack([rows, tokens, frames], 1)


class JumpingSearch(_Search):
    """TDT's: each symbol, blank too, moves on by its likeliest duration."""

    def __init__(
        self, model: Networks, config: DecodeConfig, batch: int, fusion: Fusion | None
    ) -> None:
        super().__init__(model, config, batch, fusion)
        self._durations = upload(torch.tensor(model.durations), self._frame.device)

    def advance(self, encoded: Tensor, lengths: Tensor) -> list[Hypothesis]:
        hypotheses = super().advance(encoded, lengths)
        self._frame = (self._frame - lengths).clamp_min(0)  # a jump may land in a later chunk
        return hypotheses

    def _turn(self, enc: Tensor, lengths: Tensor, rows: Tensor) -> Tensor:
        model = self._model
        frames = self._frame[rows]
        logits = model.joiner(enc[rows, frames.clamp_max(enc.shape[1] - 1)], self._pred[rows])
        tokens, choices = (x.argmax(1) for x in logits.tensor_split([model.classes], 1))
        durations = self._durations[choices]
        is_going = (frames < lengths[rows]) & (self._room[rows] > 0)
        tokens = self._with_fusion(rows, tokens.where(is_going, BLANK), logits[:, : model.classes])
        stays = (tokens != BLANK) & (durations == 0)
        repeats = torch.where(stays, (self._repeats[rows] + 1) % model.max_symbols_per_frame, 0)
        self._repeats[rows] = repeats
        moves = is_going & (repeats == 0)
        self._frame[rows] = torch.where(moves, frames + durations.clamp_min(1), frames)
        self._feed(rows, tokens)
        return torch.stack([rows, tokens, frames, frames + durations], 1)
