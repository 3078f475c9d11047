"""Scores a search's tokens with an n-gram model, whose units are those same tokens, or words."""

import itertools
import math
from collections import Counter
from pathlib import Path

import numpy as np
import regex
import torch
from torch import Tensor

from elocute.data.normalizing import PLAIN
from elocute.data.tokenizers.base import WORD_START, Tokenizer, has_space_token
from elocute.data.words import has_unspaced, is_mostly_unspaced, split_words
from elocute.runtime.errors import ElocuteError, memory_advice
from elocute.speech.search.base import HASH_FACTOR
from elocute.speech.search.fusion import LEAST_LOG_PROB, Scorer, Weights
from elocute.speech.search.ngrams.arpa import read_arpa
from elocute.speech.search.ngrams.model import (
    END,
    SPECIAL_UNITS,
    START,
    UNKNOWN,
    NgramModel,
    Ngrams,
    SummingModel,
    Tables,
    summing_tables_of,
    tables_of,
)
from elocute.speech.search.ngrams.stored import cached_tables

_OTHER_SPACE = "|"  # as wav2vec2's users write it
_MOSTLY = 0.9
_IGNORED = regex.compile(r"[[\p{P} ]--']", regex.V1)
_MOST_UNKNOWN = 0.3  # of the words, where nothing is known of the history
_WORDS_TRIED = 1000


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

    def __init__(self, tables: Tables, tokenizer: Tokenizer, device: torch.device) -> None:
        """Raises ValueError if the model's tokens are another recogniser's."""
        self._model = NgramModel(tables, device)
        pieces, texts = tokenizer.pieces(), tokenizer.token_texts()
        units = _as_pieces(self._model.units[len(SPECIAL_UNITS) :], set(pieces))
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
        self.start = self._model.start
        self._unit_of = torch.tensor(unit_of, device=device)
        self._is_ignored = torch.tensor(is_ignored, device=device)
        self._words = torch.tensor(words, dtype=torch.float32, device=device)
        self._space = None
        if has_space_token(tokenizer) and WORD_START in ids and self._model.order > 1:
            self._space = texts.index(" ")
            breaks = torch.tensor([START, ids[WORD_START]], device=device)
            self._breaks = self._model.advance(self._model.no_history, breaks)[:, 1]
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


def _letters(text: str) -> bytes:
    """Bytes, because a token may be part of a character."""
    plain = _IGNORED.sub("", text.replace("\u2019", "'")).casefold()
    return plain.encode(errors="surrogateescape")


def _wrapped(number: int) -> int:
    """As int64 holds it."""
    return (number + 2**63) % 2**64 - 2**63


def _prefix_hashes(letters: bytes) -> list[int]:
    """From the empty prefix to the whole."""
    hashes = [0]
    for letter in letters:
        hashes.append(_wrapped(hashes[-1] * HASH_FACTOR + letter))
    return hashes


def _prefix_table(sorted_words: list[bytes]) -> np.ndarray:
    """Each prefix's hash, its first word, and the ends of those that equal it and begin with it."""
    rows: dict[int, list[int]] = {}
    for id_, word in enumerate(sorted_words, len(SPECIAL_UNITS)):
        for digest in _prefix_hashes(word):
            row = rows.setdefault(digest, [digest, id_, id_, id_])
            row[3] = id_ + 1
        row[2] = id_ + 1
    return np.array([*sorted(rows.values()), [2**63 - 1, 0, 0, 0]])


def _entropy(words: list[bytes]) -> float:
    shares = np.array(list(Counter(b"".join(words)).values())) / sum(map(len, words))
    return float(-shares @ np.log(shares))


def _word_tables_of(ngrams: Ngrams) -> Tables:
    """The words are sorted by their spelling, so that those with one prefix are a range."""
    specials = len(SPECIAL_UNITS)
    spelt = list(map(_letters, ngrams.units))
    unigrams = ngrams.orders[0]
    log_probs = unigrams.log_probs[unigrams.grams[:, 0].argsort()].tolist()
    by_spelling = sorted(range(specials, len(spelt)), key=lambda i: (spelt[i], -log_probs[i]))
    words = [spelt[id_] for id_ in by_spelling]
    prefixes = torch.from_numpy(_prefix_table(words))
    return summing_tables_of(ngrams.reordered([*range(specials), *by_spelling])) | {
        "prefix_hashes": prefixes[:, 0].contiguous(),
        "prefix_ranges": prefixes[:, 1:].contiguous(),
        "letter_cost": torch.tensor(_entropy(words), dtype=torch.float64),
        "unknown_log_prob": torch.tensor(math.log(10) * log_probs[UNKNOWN], dtype=torch.float64),
    }


def _check_fit(words: list[str], tokenizer: Tokenizer) -> None:
    tried = words[:: 1 + len(words) // _WORDS_TRIED]
    if is_mostly_unspaced(tried):
        raise ValueError("it is a model of words, and the recogniser does not mark where they end")
    foreign = [
        word
        for word in tried
        if not any(all(map(tokenizer.covers, x)) for x in (word, word.lower(), word.upper()))
    ]
    if 2 * len(foreign) >= len(tried):
        raise ValueError("the recogniser cannot write most of its words")


class WordScorer:
    """A state is the hash and the length of the word so far, and then the history before it.

    A word that has begun is worth the probability of all the words that begin so, after the same
    history, and of an unknown one. So each token is judged as it comes, and a whole word's tokens
    add up to its own log-probability. Case and punctuation are ignored.
    """

    def __init__(self, tables: Tables, tokenizer: Tokenizer, device: torch.device) -> None:
        """Raises ValueError if the model is of no use to this recogniser."""
        self._model = SummingModel(tables, device)
        words = self._model.units[len(SPECIAL_UNITS) :]
        _check_fit(words, tokenizer)
        self._hashes = tables["prefix_hashes"].to(device)
        self._ranges = tables["prefix_ranges"].to(device)
        self._letter_cost = float(tables["letter_cost"])
        # <unk> has the probability of one unknown word, and here it stands for them all.
        room = math.log(_MOST_UNKNOWN) - float(tables["unknown_log_prob"])
        self._unknown_words = min(math.log(len(words)), room)

        texts = tokenizer.token_texts()
        self._starts_word = torch.tensor([text.startswith(" ") for text in texts], device=device)
        rows = [
            [_wrapped(pow(HASH_FACTOR, len(x), 2**64)), _prefix_hashes(x)[-1], len(x)]
            for x in map(_letters, texts)
        ]
        self._factor, self._hash, self._length = torch.tensor(rows, device=device).T.contiguous()
        self.start = torch.constant_pad_nd(self._model.start, (2, 0))

    def _words_for(self, states: Tensor) -> Tensor:
        """[..., 3], as in the table of prefixes, or zeros."""
        hashes = states[..., 0].contiguous()
        positions = torch.searchsorted(self._hashes, hashes)
        return self._ranges[positions].where((self._hashes[positions] == hashes)[..., None], 0)

    def _log_prob(self, states: Tensor, is_whole: bool) -> Tensor:
        length, history = states[..., 1], states[..., 2:]
        words = self._words_for(states)
        known = self._model.total(history, words[..., :2] if is_whole else words[..., ::2]).log()
        unknown = self._model.log_probs(history, torch.full_like(length, UNKNOWN)[..., None])
        unknown = (unknown[..., 0] + self._unknown_words).clamp_min(LEAST_LOG_PROB)
        letters = length + 1 if is_whole else length  # the end of a word costs as a letter does
        return known.logaddexp(unknown - self._letter_cost * letters).where(length > 0, 0)

    def _after_word(self, states: Tensor) -> Tensor:
        first, after, _ = self._words_for(states).unbind(-1)
        history = self._model.advance(states[..., 2:], first.where(first < after, UNKNOWN))
        return torch.constant_pad_nd(history, (2, 0)).where(states[..., 1:2] > 0, states)

    def _after(self, states: Tensor, tokens: Tensor) -> Tensor:
        """For several `tokens` [..., C]."""
        ended, going = self._after_word(states)[..., None, :], states[..., None, :]
        after = ended.where(self._starts_word[tokens][..., None], going)
        after[..., 0] = after[..., 0] * self._factor[tokens] + self._hash[tokens]
        after[..., 1] += self._length[tokens]
        return after

    def gains(self, states: Tensor, tokens: Tensor, weights: Weights) -> Tensor:
        ends_word = self._starts_word[tokens] & (states[..., 1:2] > 0)
        log_probs = self._log_prob(self._after(states, tokens), is_whole=False)
        log_probs += self._log_prob(states, is_whole=True)[..., None].where(ends_word, 0)
        log_probs -= self._log_prob(states, is_whole=False)[..., None]
        return weights.of(log_probs, ends_word)

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        return self._after(states, tokens[..., None])[..., 0, :]

    def final(self, states: Tensor, weights: Weights) -> Tensor:
        history = self._after_word(states)[..., 2:]
        end = self._model.log_probs(history, torch.full_like(states[..., :1], END))[..., 0]
        word = self._log_prob(states, is_whole=True) - self._log_prob(states, is_whole=False)
        return weights.of(word + end.clamp_min(LEAST_LOG_PROB), states[..., 1] > 0)


def _read_tables(path: Path) -> Tables:
    ngrams = read_arpa(path)
    return tables_of(ngrams) if is_of_tokens(ngrams) else _word_tables_of(ngrams)


def read_scorer(path: Path, tokenizer: Tokenizer, device: torch.device) -> Scorer:
    with memory_advice(f"reading {path}", "use a language model that is pruned, or of lower order"):
        try:
            tables = cached_tables(path, lambda: _read_tables(path))
            scorer = WordScorer if "prefix_hashes" in tables else TokenScorer
            return scorer(tables, tokenizer, device)
        except ValueError as error:
            raise ElocuteError(
                f"{path} cannot be used: {error}. Build one with `elocute lm TEXT --model MODEL`"
            ) from None
