"""Greedy and beam search over a batch. Tokens are the decoder's rows."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from elocute.runtime.devices import upload
from elocute.speech.heads.autoregressive import loops
from elocute.speech.heads.autoregressive.decoder import DecoderState, PromptFormat, StepDecoder
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig

_LOOK_FOR_LOOPS_EVERY = 16  # tokens
_IDLE_SHARE = 0.25  # of a batch that may have ended before it is worth copying the rest's cache


class Candidate(NamedTuple):
    """A transcript that a search has finished."""

    tokens: list[int]
    score: float
    has_ended: bool  # by itself, and not at a limit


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
        logits.index_fill_(1, self._suppressed, -math.inf)
        if tokens is None:
            logits.index_fill_(1, self._suppressed_first, -math.inf)
        return logits.log_softmax(1)

    def _gives_up(self, prompt: list[int], tokens: list[int]) -> bool:
        room = self.prompt_format.positions - len(prompt)
        if len(tokens) >= min(self.config.max_tokens or room, room):
            return True
        is_due = self.config.guards and len(tokens) % _LOOK_FOR_LOOPS_EVERY == 0
        return is_due and loops.is_stuck(self.prompt_format.text_of(tokens))

    def greedy(self) -> list[Candidate]:
        texts: list[list[int]] = [[] for _ in self.prompts]
        scores = [0.0] * len(texts)
        found: dict[int, Candidate] = {}
        utterances = list(range(len(texts)))  # by row of the batch
        tokens = None
        while len(found) < len(texts):
            log_probs = self._log_probs(tokens)
            tokens = log_probs.argmax(1, keepdim=True)
            gains = log_probs.gather(1, tokens)[:, 0].tolist()
            for index, token, gain in zip(utterances, tokens[:, 0].tolist(), gains, strict=True):
                if index in found:
                    continue
                scores[index] += gain
                has_ended = token == self.prompt_format.end
                if not has_ended:
                    texts[index].append(token)
                if has_ended or self._gives_up(self.prompts[index], texts[index]):
                    found[index] = Candidate(texts[index], scores[index], has_ended)
            busy = [row for row, index in enumerate(utterances) if index not in found]
            if 0 < len(busy) <= (1 - _IDLE_SHARE) * len(utterances):
                rows = torch.tensor(busy, device=tokens.device)
                self.state.reorder(rows, rows)
                tokens = tokens[rows]
                utterances = [utterances[row] for row in busy]
        return [found[index] for index in range(len(texts))]

    def beam(self, fusion: Fusion) -> list[list[Candidate]]:
        """Each utterance's candidates, the likeliest first."""
        width, offset, end = self.config.beam, self.prompt_format.offset, self.prompt_format.end
        beams = [_Beam(width, functools.partial(self._gives_up, x)) for x in self.prompts]
        busy = beams
        tokens = None
        scores = torch.zeros(len(beams), 1, device=self.device)
        fused = fusion.start(*scores.shape)
        while busy:
            held = scores.shape[1]
            totals = scores[..., None] + self._log_probs(tokens).unflatten(0, scores.shape)
            endings = totals[..., end] + fusion.final(fused)
            by_token = functional.pad(totals, (offset, 0), value=-math.inf)
            totals += fusion.gains(fused, by_token)[..., offset:]
            totals[..., end] = -math.inf
            scores, best = totals.flatten(1).topk(min(width, totals[0].numel()))
            parents, tokens = best // totals.shape[2], best % totals.shape[2]
            fused = fusion.advance(fused.take_along_dim(parents[..., None], 1), tokens + offset)
            steps = (x.tolist() for x in (endings, parents, tokens, scores))
            for beam, *step in zip(busy, *steps, strict=True):
                beam.extend(*step)
            kept = [row for row, beam in enumerate(busy) if not beam.is_done]
            rows = torch.tensor(kept, dtype=torch.int64, device=tokens.device)
            hypotheses = (rows[:, None] * held + parents[rows]).flatten()
            self.state.reorder(hypotheses, rows if len(kept) < len(busy) else None)
            tokens, scores, fused = tokens[rows].reshape(-1, 1), scores[rows], fused[rows]
            busy = [busy[row] for row in kept]
        return [beam.finished for beam in beams]


class _Beam:
    """One utterance's transcripts. It is done when no open one scores above the finished ones."""

    def __init__(self, width: int, gives_up: Callable[[list[int]], bool]) -> None:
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
