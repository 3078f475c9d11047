"""What a search adds to a recogniser's own scores: hot words, and a language model's opinion."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.speech.search.hot_words import HotWords

LEAST_LOG_PROB = -20.0  # so that a language model can forbid nothing
# The language model is asked only about so many of the likeliest tokens.
_TRIED_IN_BEAM = 24
_TRIED_GREEDILY = 4
_HOPELESS = 10.0  # nor about one whose log-probability is so far below the best


class Weights(NamedTuple):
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
        self, hot_words: HotWords, scorer: Scorer | None = None, weights: Weights | None = None
    ) -> None:
        self._hot = hot_words
        self._scorer = scorer
        self._weights = weights or Weights(1.0, 0.0)

    def start(self, *shape: int) -> Tensor:
        """The states of hypotheses that have no tokens yet."""
        state = torch.zeros(1, dtype=torch.int64, device=self._hot.owed.device)
        return torch.cat([state, self._scorer.start] if self._scorer else [state]).repeat(*shape, 1)

    def gains(self, states: Tensor, log_probs: Tensor) -> Tensor:
        """What to add to `log_probs` [..., V]. Blank gains nothing."""
        gains = self._hot.gain[states[..., 0], : log_probs.shape[-1]]
        if not self._scorer:
            return gains
        scores, tokens = (log_probs + gains).topk(min(_TRIED_IN_BEAM, gains.shape[-1]))
        is_tried = (scores > scores[..., :1] - _HOPELESS) & (tokens != BLANK)
        tried = is_tried.nonzero(as_tuple=True)
        their_states = states[tried[:-1]][..., 1:].expand(len(tried[0]), -1)
        of_tried = torch.full_like(scores, -math.inf)
        of_tried[tried] = self._scorer.gains(their_states, tokens[tried][:, None], self._weights)[
            :, 0
        ]
        of_all = torch.full_like(gains, -math.inf).scatter_(-1, tokens, of_tried)
        of_all[..., BLANK] = 0
        return gains + of_all

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The states after one more token each, which may be blank."""
        hot_states = states[..., :1]
        if self._hot:
            hot_states = self._hot.following[hot_states, tokens[..., None]]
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
            logits = logits + self._hot.gain[states[:, 0]]
        scores, tokens = logits.topk(min(_TRIED_GREEDILY, logits.shape[1]))
        if self._scorer:
            gains = self._scorer.gains(states[:, 1:], tokens, self._weights)
            scores = scores + (gains if free is None else gains * (tokens != free[:, None]))
        scores = scores.masked_fill((tokens == BLANK) | (tokens == unknown), -math.inf)
        return tokens.gather(1, scores.argmax(1, keepdim=True))[:, 0]
