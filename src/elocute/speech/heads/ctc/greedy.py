"""Greedy search over CTC log-probabilities. The unknown token counts as blank."""

import sys

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion


class GreedySearch:
    """The likeliest symbol of each frame, for a batch, whole or chunk by chunk."""

    def __init__(
        self, batch_size: int, unknown: int, max_tokens: int | None, fusion: Fusion | None = None
    ) -> None:
        self._unknown = unknown
        self._max_tokens = max_tokens or sys.maxsize
        self._previous = torch.full((batch_size, 1), BLANK)
        self._frames_done = torch.zeros(batch_size, 1, dtype=torch.int64)
        self._fusion = fusion
        if fusion:
            self._fused = fusion.start(batch_size)
            self._last = self._fused.new_full((batch_size,), BLANK)
        self.hypotheses = [Hypothesis([], []) for _ in range(batch_size)]

    def advance(self, log_probs: Tensor, lengths: Tensor) -> list[Hypothesis]:
        symbols = log_probs.argmax(2).cpu()
        symbols[symbols == self._unknown] = BLANK
        ends = lengths.cpu().long()[:, None]
        frames = torch.arange(symbols.shape[1])
        joined = torch.cat([self._previous, symbols], 1)
        starts = (symbols != BLANK) & (symbols != joined[:, :-1]) & (frames < ends)
        if self._fusion:
            symbols = self._choose_again(self._fusion, log_probs, starts, joined[:, :-1] != BLANK)
            starts &= symbols != BLANK
        rows = zip(self.hypotheses, symbols, self._frames_done + frames, starts, strict=True)
        for hypothesis, tokens, token_frames, emitted in rows:
            room = self._max_tokens - len(hypothesis.tokens)
            hypothesis.tokens.extend(tokens[emitted].tolist()[:room])
            hypothesis.frames.extend(token_frames[emitted].tolist()[:room])
        self._previous = joined.gather(1, ends)
        self._frames_done += ends
        return self.hypotheses

    def _choose_again(
        self, fusion: Fusion, log_probs: Tensor, starts: Tensor, follows_label: Tensor
    ) -> Tensor:
        """[B, T]: the token that starts at each frame, or blank. All first tokens go first."""
        turns = int(starts.sum(1).max())
        frames = (~starts).byte().argsort(dim=1, stable=True)[:, :turns]
        device = log_probs.device
        at_starts = log_probs.take_along_dim(frames[..., None].to(device), 1)
        masks = (mask.gather(1, frames).T.to(device) for mask in (starts, follows_label))
        chosen = torch.empty_like(frames, device=device)
        for turn, (is_real, may_repeat) in enumerate(zip(*masks, strict=True)):
            repeat = self._last.where(may_repeat, BLANK)  # with no blank between, it is one token
            best = fusion.best_labels(self._fused, at_starts[:, turn], self._unknown, repeat)
            chosen[:, turn] = tokens = best.where(is_real & (best != repeat), BLANK)
            self._last = best.where(is_real, self._last)
            self._fused = fusion.advance(self._fused, tokens)
        return torch.full(starts.shape, BLANK).scatter_(1, frames, chosen.cpu())
