"""What a search adds to a recogniser's own scores: hot words, and a language model's opinion."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.speech.search.hot_words import HotWords, HotWordsByRow

LEAST_LOG_PROB = -20.0  # so that a language model can forbid nothing
# The language model is asked only about so many of the likeliest tokens.
_TRIED_IN_BEAM = 24
_TRIED_GREEDILY = 4
_HOPELESS = 10.0  # nor about one whose log-probability is so far below the best


class Weights(NamedTuple):
    """Its repr is part of the keys in `label`'s journals and in `rescoring.json`."""

    weight: float
    """Multiplies the language model's log-probability."""
    bonus: float
    """Is added for each word, since every word lowers that."""

    def of(self, log_probs: Tensor, words: Tensor) -> Tensor:
        return torch.add(self.weight * log_probs, words, alpha=self.bonus)


class Scorer(Protocol):
    """A language model. Its states are int64 [..., S], and it never sees blank."""

    start: Tensor

    def gains(self, states: Tensor, tokens: Tensor, weights: Weights) -> Tensor:
        """Of several `tokens` [..., C] from each state."""

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor: ...

    def final(self, states: Tensor, weights: Weights) -> Tensor: ...


class Fusion:
    """Scores the tokens of many hypotheses at once. Each has a state, of int64 [S]."""

    def __init__(
        self,
        hot_words: HotWords | HotWordsByRow,
        scorer: Scorer | None = None,
        weights: Weights | None = None,
    ) -> None:
        self._hot = hot_words
        self._scorer = scorer
        self._weights = weights or Weights(1.0, 0.0)

    @property
    def is_empty(self) -> bool:
        """Whether all its gains are zero, as in a plain beam search."""
        return not (self._hot or self._scorer)

    def start(self, *shape: int) -> Tensor:
        """The states of hypotheses that have no tokens yet. The first axis is the batch."""
        parts = [self._hot.start(*shape)[..., None]]
        if self._scorer:
            parts.append(self._scorer.start.expand(*shape, -1))
        return torch.cat(parts, -1)

    def gains(self, states: Tensor, log_probs: Tensor) -> Tensor:
        """What to add to `log_probs` [..., V]. Blank gains nothing."""
        gains = self._hot.gains(states[..., 0])[..., : log_probs.shape[-1]]
        if not self._scorer:
            return gains
        scores, tokens = (log_probs + gains).topk(min(_TRIED_IN_BEAM, gains.shape[-1]))
        is_tried = (scores > scores[..., :1] - _HOPELESS) & (tokens != BLANK)
        tried = is_tried.nonzero(as_tuple=True)
        lm_states = states[tried[:-1]][..., 1:].expand(len(tried[0]), -1)
        answers = self._scorer.gains(lm_states, tokens[tried][:, None], self._weights)
        top_gains = torch.full_like(scores, -math.inf)
        top_gains[tried] = answers[:, 0]
        lm_gains = torch.full_like(gains, -math.inf).scatter_(-1, tokens, top_gains)
        lm_gains[..., BLANK] = 0
        return gains + lm_gains

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The states after one more token each, which may be blank."""
        hot_states = self._hot.advance(states[..., :1], tokens[..., None])
        if not self._scorer:
            return hot_states
        advanced = torch.cat([hot_states, self._scorer.advance(states[..., 1:], tokens)], -1)
        return advanced.where(tokens[..., None] != BLANK, states)

    def final(self, states: Tensor) -> Tensor:
        """What to add to the score of a hypothesis that ends here."""
        gain = self._scorer.final(states[..., 1:], self._weights) if self._scorer else 0
        return gain - self._hot.owed[states[..., 0]]

    def best_labels(
        self, states: Tensor, logits: Tensor, unknown: int, free: Tensor | None = None
    ) -> Tensor:
        """For a greedy search, in which the recogniser alone has ruled out blank.

        Each row's `free` token adds nothing to the text, and so gains nothing.
        """
        if self._hot:
            logits = logits + self._hot.gains(states[:, 0])
        scores, tokens = logits.topk(min(_TRIED_GREEDILY, logits.shape[1]))
        if self._scorer:
            gains = self._scorer.gains(states[:, 1:], tokens, self._weights)
            if free is not None:
                gains = gains.masked_fill(tokens == free[:, None], 0)
            scores = scores + gains
        scores = scores.masked_fill((tokens == BLANK) | (tokens == unknown), -math.inf)
        return tokens.gather(1, scores.argmax(1, keepdim=True))[:, 0]
