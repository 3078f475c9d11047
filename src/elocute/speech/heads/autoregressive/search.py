"""Greedy and beam search over a batch. Tokens are the decoder's rows."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.top_k import top_k
from elocute.runtime.devices import upload
from elocute.speech.heads.autoregressive import loops
from elocute.speech.heads.autoregressive.decoder import DecoderState, PromptFormat, StepDecoder
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig

_LOOK_FOR_LOOPS_EVERY = 16  # tokens
_IDLE_SHARE = 0.25  # of a batch that may have ended before it is worth copying the rest's cache
_STEPS_BETWEEN_READS = 8
_Limit = Callable[[list[int]], bool]  # whether to give up on a transcript that has not ended


class Candidate(NamedTuple):
    """A transcript that a search has finished."""

    tokens: list[int]
    score: float
    has_ended: bool  # by itself, and not at a limit


class _BeamStep(NamedTuple):
    """Each is [utterances, hypotheses]."""

    endings: Tensor  # the earlier hypotheses' scores, if they were to end here
    parents: Tensor
    tokens: Tensor
    scores: Tensor


def _endings(totals: Tensor, end: int) -> Tensor:
    """Only where the end is the likeliest token. Else it would win by sparing the words after."""
    return totals[..., end].where(totals[..., end] == totals.amax(2), -math.inf)


@dataclass
class Searcher:
    decoder: StepDecoder
    state: DecoderState
    prompt_format: PromptFormat
    prompts: Sequence[list[int]]
    config: DecodeConfig
    device: torch.device

    def __post_init__(self) -> None:
        never = self.prompt_format.suppressed_despite(self.config.hot_words)
        at_first = self.prompt_format.suppressed_first
        self._suppressed = upload(torch.tensor(never, dtype=torch.int64), self.device)
        self._suppressed_first = upload(torch.tensor(at_first, dtype=torch.int64), self.device)

    def _log_probs(self, tokens: Tensor | None) -> Tensor:
        """Of what follows one more token for each hypothesis, or at first the prompts."""
        states = self.state.prefill(self.prompts) if tokens is None else self.state.step(tokens)
        logits = self.decoder.logits(states, self.prompt_format.written_rows)
        end = self.prompt_format.end
        for other in self.prompt_format.other_ends:
            logits[:, end] = logits[:, end].maximum(logits[:, other])
        logits.index_fill_(1, self._suppressed, -math.inf)
        if tokens is None:
            logits.index_fill_(1, self._suppressed_first, -math.inf)
        return torch.log_softmax(logits, 1, out=logits)

    def _limit(self, prompt: list[int]) -> _Limit:
        return functools.partial(self._gives_up, prompt)

    def _gives_up(self, prompt: list[int], tokens: list[int]) -> bool:
        room = self.prompt_format.room_after(prompt)
        if len(tokens) >= min(self.config.max_tokens or room, room):
            return True
        is_due = self.config.guards and len(tokens) % _LOOK_FOR_LOOPS_EVERY == 0
        return is_due and loops.is_stuck(self.prompt_format.text_of(tokens))

    def _is_time_to_read(self, unread: int) -> bool:
        """Reading makes the host wait for a GPU, so there it takes several steps at once."""
        return self.device.type == "cpu" or unread == _STEPS_BETWEEN_READS

    def _greedy_steps(self, tokens: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's next tokens, and their log-probabilities: both [rows, steps]."""
        gains: list[Tensor] = []
        written = []
        while not (gains and self._is_time_to_read(len(gains))):
            gain, tokens = top_k(self._log_probs(tokens), 1)
            gains.append(gain)
            written.append(tokens)
        return torch.cat(written, 1), torch.cat(gains, 1)

    def greedy(self) -> list[Candidate]:
        paths = [_Path(self.prompt_format.end, self._limit(prompt)) for prompt in self.prompts]
        busy = paths
        tokens = None
        while not all(path.is_done for path in busy):
            written, gains = self._greedy_steps(tokens)
            for path, *steps in zip(busy, written.tolist(), gains.tolist(), strict=True):
                path.extend(*steps)
            tokens = written[:, -1:]
            kept = [row for row, path in enumerate(busy) if not path.is_done]
            if 0 < len(kept) <= (1 - _IDLE_SHARE) * len(busy):
                rows = upload(torch.tensor(kept), self.device)
                self.state.reorder(rows, rows)
                tokens = tokens[rows]
                busy = [busy[row] for row in kept]
        return [Candidate(path.tokens, path.score, path.has_ended) for path in paths]

    def _beam_step(self, totals: Tensor, fusion: Fusion, fused: Tensor) -> _BeamStep:
        """`totals` [utterances, hypotheses, rows] score each hypothesis with each next token."""
        offset, end = self.prompt_format.offset, self.prompt_format.end
        endings = _endings(totals, end) + fusion.final(fused)
        if not fusion.is_empty:
            by_token = functional.pad(totals, (offset, 0), value=-math.inf)
            totals += fusion.gains(fused, by_token)[..., offset:]
        totals[..., end] = -math.inf
        scores, best = top_k(totals.flatten(1), min(self.config.beam, totals[0].numel()))
        return _BeamStep(endings, best // totals.shape[2], best % totals.shape[2], scores)

    def beam(self, fusion: Fusion) -> list[list[Candidate]]:
        """Each utterance's candidates, the likeliest first."""
        beams = [_Beam(self.config.beam, self._limit(prompt)) for prompt in self.prompts]
        busy = beams
        tokens = None
        scores = torch.zeros(len(beams), 1, device=self.device)
        fused = fusion.start(*scores.shape)
        unread: list[_BeamStep] = []
        while True:
            totals = self._log_probs(tokens).unflatten(0, scores.shape).add_(scores[..., None])
            unread.append(self._beam_step(totals, fusion, fused))
            _, parents, tokens, scores = unread[-1]
            fused = fused.take_along_dim(parents[..., None], 1)
            fused = fusion.advance(fused, tokens + self.prompt_format.offset)
            firsts = totals.shape[1] * torch.arange(len(busy), device=self.device)
            hypotheses = firsts[:, None] + parents
            rows = None
            if self._is_time_to_read(len(unread)):
                _extend_beams(busy, unread)
                unread = []
                kept = [row for row, beam in enumerate(busy) if not beam.is_done]
                if not kept:
                    return [beam.finished for beam in beams]
                if len(kept) < len(busy):
                    rows = upload(torch.tensor(kept, dtype=torch.int64), self.device)
                    hypotheses, tokens = hypotheses[rows], tokens[rows]
                    scores, fused = scores[rows], fused[rows]
                    busy = [busy[row] for row in kept]
            self.state.reorder(hypotheses.flatten(), rows)
            tokens = tokens.reshape(-1, 1)


class _Path:
    """One utterance's transcript in a greedy search."""

    def __init__(self, end: int, gives_up: _Limit) -> None:
        self._end = end
        self._gives_up = gives_up
        self.tokens: list[int] = []
        self.score = 0.0
        self.has_ended = self.is_done = False

    def extend(self, tokens: list[int], gains: list[float]) -> None:
        for token, gain in zip(tokens, gains, strict=True):
            if self.is_done:
                return
            self.score += gain
            self.has_ended = token == self._end
            if not self.has_ended:
                self.tokens.append(token)
            self.is_done = self.has_ended or self._gives_up(self.tokens)


class _Beam:
    """One utterance's transcripts. It is done when no open one scores above the finished ones."""

    def __init__(self, width: int, gives_up: _Limit) -> None:
        self._width = width
        self._gives_up = gives_up
        self._open: list[list[int]] = [[]]
        self.finished: list[Candidate] = []
        self.is_done = False

    def extend(
        self, endings: list[float], parents: list[int], tokens: list[int], scores: list[float]
    ) -> None:
        # An ending competes for a place in the beam like any other token.
        new = [
            Candidate(text, score, has_ended=True)
            for text, score in zip(self._open, endings, strict=True)
            if score > scores[-1]
        ]
        self._open = [[*self._open[x], token] for x, token in zip(parents, tokens, strict=True)]
        if self._gives_up(self._open[0]):
            new.append(Candidate(self._open[0], scores[0], has_ended=False))
            self.is_done = True
        self.finished = sorted(self.finished + new, key=lambda x: -x.score)[: self._width]
        self.is_done |= len(self.finished) == self._width and scores[0] <= self.finished[-1].score


def _extend_beams(beams: Sequence[_Beam], steps: Sequence[_BeamStep]) -> None:
    for step in steps:
        for beam, *of_beam in zip(beams, *(x.tolist() for x in step), strict=True):
            if not beam.is_done:
                beam.extend(*of_beam)
