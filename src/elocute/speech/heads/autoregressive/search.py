"""Greedy and beam search over a batch. Tokens are the network's rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from elocute.speech.heads.autoregressive.decoder import Decoding, Network
from elocute.speech.heads.autoregressive.prompt import Framing
from elocute.speech.search.fusion import Fusion

_LOOK_FOR_LOOPS_EVERY = 16  # tokens
_IDLE_SHARE = 0.25  # of a batch that may have ended before it is worth copying the rest's cache


class Path(NamedTuple):
    tokens: list[int]
    score: float
    has_ended: bool  # by itself, and not at a limit


@dataclass
class Searcher:
    network: Network
    framing: Framing
    max_tokens: int
    is_stuck: Callable[[list[int]], bool]
    """Whether an unfinished transcript should be given up."""
    suppressed: Tensor
    """The rows that are never written."""
    suppressed_first: Tensor
    """More rows, that no transcript starts with."""

    def _log_probs(self, decoding: Decoding, tokens: Tensor, is_first: bool) -> Tensor:
        logits = self.network.logits(decoding.advance(tokens), slice(self.framing.written_rows))
        logits.index_fill_(1, self.suppressed, -math.inf)
        if is_first:
            logits.index_fill_(1, self.suppressed_first, -math.inf)
        return logits.log_softmax(1)

    def _gives_up(self, tokens: list[int]) -> bool:
        is_due = len(tokens) % _LOOK_FOR_LOOPS_EVERY == 0
        return len(tokens) >= self.max_tokens or (is_due and self.is_stuck(tokens))

    def greedy(self, decoding: Decoding, prefixes: Tensor) -> list[Path]:
        texts: list[list[int]] = [[] for _ in prefixes]
        scores = [0.0] * len(texts)
        paths: dict[int, Path] = {}
        utterances = list(range(len(texts)))  # by row of the batch
        tokens = prefixes
        while len(paths) < len(texts):
            log_probs = self._log_probs(decoding, tokens, is_first=tokens is prefixes)
            tokens = log_probs.argmax(1, keepdim=True)
            gains = log_probs.gather(1, tokens)[:, 0].tolist()
            for index, token, gain in zip(utterances, tokens[:, 0].tolist(), gains, strict=True):
                if index in paths:
                    continue
                scores[index] += gain
                has_ended = token == self.framing.end
                if not has_ended:
                    texts[index].append(token)
                if has_ended or self._gives_up(texts[index]):
                    paths[index] = Path(texts[index], scores[index], has_ended)
            busy = [row for row, index in enumerate(utterances) if index not in paths]
            if 0 < len(busy) <= (1 - _IDLE_SHARE) * len(utterances):
                rows = torch.tensor(busy, device=tokens.device)
                decoding.keep_utterances(rows)
                decoding.keep_hypotheses(rows)
                tokens = tokens[rows]
                utterances = [utterances[row] for row in busy]
        return [paths[index] for index in range(len(texts))]

    def beam(
        self, decoding: Decoding, prefixes: Tensor, width: int, fusion: Fusion
    ) -> list[list[Path]]:
        """Each utterance's paths, the likeliest first."""
        offset = self.framing.offset
        beams = [_Beam(width) for _ in prefixes]
        busy = beams
        tokens = prefixes
        scores = torch.zeros(len(beams), 1, device=tokens.device)
        fused = fusion.start(*scores.shape)
        while busy:
            log_probs = self._log_probs(decoding, tokens, is_first=tokens is prefixes)
            held = scores.shape[1]
            totals = scores[..., None] + log_probs.unflatten(0, scores.shape)
            endings = totals[..., self.framing.end] + fusion.final(fused)
            by_token = functional.pad(totals, (offset, 0), value=-math.inf)
            totals += fusion.gains(fused, by_token)[..., offset:]
            totals[..., self.framing.end] = -math.inf
            scores, best = totals.flatten(1).topk(min(width, totals[0].numel()))
            parents, tokens = best // totals.shape[2], best % totals.shape[2]
            fused = fusion.advance(fused.take_along_dim(parents[..., None], 1), tokens + offset)
            steps = (x.tolist() for x in (endings, parents, tokens, scores))
            for beam, *step in zip(busy, *steps, strict=True):
                beam.extend(*step, self._gives_up)
            kept = [row for row, beam in enumerate(busy) if not beam.is_done]
            rows = torch.tensor(kept, dtype=torch.int64, device=tokens.device)
            if len(kept) < len(busy):
                decoding.keep_utterances(rows)
            decoding.keep_hypotheses((rows[:, None] * held + parents[rows]).flatten())
            tokens, scores, fused = tokens[rows].reshape(-1, 1), scores[rows], fused[rows]
            busy = [busy[row] for row in kept]
        return [beam.finished for beam in beams]


class _Beam:
    """One utterance's transcripts. It is done when no open one scores above the finished ones."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._open: list[list[int]] = [[]]
        self.finished: list[Path] = []
        self.is_done = False

    def extend(
        self,
        endings: list[float],
        parents: list[int],
        tokens: list[int],
        scores: list[float],
        gives_up: Callable[[list[int]], bool],
    ) -> None:
        # An ending competes for a place in the beam like any other token.
        paths = [
            Path(text, score, has_ended=True)
            for text, score in zip(self._open, endings, strict=True)
            if score > scores[-1]
        ]
        self._open = [[*self._open[x], token] for x, token in zip(parents, tokens, strict=True)]
        if gives_up(self._open[0]):
            paths.append(Path(self._open[0], scores[0], has_ended=False))
            self.is_done = True
        self.finished = sorted(self.finished + paths, key=lambda x: -x.score)[: self._width]
        self.is_done |= len(self.finished) == self._width and scores[0] <= self.finished[-1].score
