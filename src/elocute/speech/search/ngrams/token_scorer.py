"""Scores a search's tokens with a model whose units are those same tokens."""

import itertools
from collections import Counter

import torch
from torch import Tensor

from elocute.data.normalizing import PLAIN
from elocute.data.tokenizers.base import WORD_START, Tokenizer, has_space_token
from elocute.data.words import has_unspaced, split_words
from elocute.speech.search.fusion import LEAST_LOG_PROB, Weights
from elocute.speech.search.ngrams.model import (
    END,
    SPECIAL_UNITS,
    START,
    UNKNOWN,
    NgramModel,
    Ngrams,
)

_OTHER_SPACE = "|"  # as wav2vec2's users write it
_MOSTLY = 0.9


def _as_pieces(units: list[str], pieces: set[str]) -> list[str]:
    """In whichever case the recogniser has them."""
    if WORD_START not in units and _OTHER_SPACE not in pieces:
        units = [WORD_START if unit == _OTHER_SPACE else unit for unit in units]
    cases = [units, [unit.lower() for unit in units], [unit.upper() for unit in units]]
    return max(cases, key=lambda spelt: len(pieces.intersection(spelt)))


def is_of_tokens(ngrams: Ngrams) -> bool:
    """As against words. In a script without spaces, a character is taken for a token."""
    units = ngrams.units[len(SPECIAL_UNITS) :]
    lengths = Counter(len(unit) for unit in units)
    has_spaces = _OTHER_SPACE in units or any(map(has_unspaced, units))
    are_characters = has_spaces and lengths[1] >= _MOSTLY * len(units)
    return are_characters or any(WORD_START in unit for unit in units)


class TokenScorer:
    """A state is the model's history."""

    def __init__(self, ngrams: Ngrams, tokenizer: Tokenizer, device: torch.device) -> None:
        """Raises ValueError if the model's tokens are another recogniser's."""
        pieces, texts = tokenizer.pieces(), tokenizer.token_texts()
        units = _as_pieces(ngrams.units[len(SPECIAL_UNITS) :], set(pieces))
        foreign = set(units).difference(pieces)
        if sum(len(unit) > 1 for unit in foreign) > (1 - _MOSTLY) * len(units):
            raise ValueError(f"it has tokens that the recogniser lacks, such as {min(foreign)!r}")
        ids = {unit: id_ for id_, unit in enumerate(units, len(SPECIAL_UNITS))}
        unit_of = [ids.get(piece) or ids.get(piece.lower(), UNKNOWN) for piece in pieces]
        # Text without punctuation says nothing of where it belongs.
        is_ignored = [
            unit == UNKNOWN and not PLAIN(text).strip()
            for unit, text in zip(unit_of, texts, strict=True)
        ]
        words = [
            len(split_words(text)) if has_unspaced(text) else text.startswith(" ") for text in texts
        ]
        self._model = NgramModel(ngrams, device)
        self.start = self._model.start
        self._unit_of = torch.tensor(unit_of, device=device)
        self._is_ignored = torch.tensor(is_ignored, device=device)
        self._words = torch.tensor(words, dtype=torch.float32, device=device)
        self._space = texts.index(" ") if has_space_token(tokenizer) and WORD_START in ids else None
        if self._space is not None and self._model.order > 1:
            breaks = torch.tensor([START, ids[WORD_START]], device=device)
            self._breaks = self._model.advance(self._model.no_history, breaks)[:, 1]
        else:
            self._space = None
        self._counts_all = self._space is None and not any(itertools.compress(texts, is_ignored))

    def _counts(self, states: Tensor, tokens: Tensor) -> Tensor:
        """A space does not, if it is not the first after a word."""
        is_ignored = self._is_ignored[tokens]
        if self._space is not None:
            is_ignored |= (tokens == self._space) & torch.isin(states[..., 1:2], self._breaks)
        return ~is_ignored

    def gains(self, states: Tensor, tokens: Tensor, weights: Weights) -> Tensor:
        log_probs = self._model.log_probs(states, self._unit_of[tokens])
        gains = weights.of(log_probs.clamp_min(LEAST_LOG_PROB), self._words[tokens])
        return gains if self._counts_all else gains.where(self._counts(states, tokens), 0)

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        advanced = self._model.advance(states, self._unit_of[tokens])
        if self._counts_all:
            return advanced
        return advanced.where(self._counts(states, tokens[..., None]), states)

    def final(self, states: Tensor, weights: Weights) -> Tensor:
        """Some recognisers end with a space and others do not, so one is always added."""
        gain = torch.zeros_like(states[..., :1], dtype=torch.float32)
        if self._space is not None:
            spaces = torch.full_like(states[..., :1], self._space)
            gain = self.gains(states, spaces, weights)
            states = self.advance(states, spaces[..., 0])
        end = self._model.log_probs(states, torch.full_like(states[..., :1], END))
        return (gain + weights.weight * end.clamp_min(LEAST_LOG_PROB))[..., 0]
