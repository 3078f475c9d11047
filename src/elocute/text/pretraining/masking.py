"""A chunk of text -> a row with a sentence task and masks, drawn from its own random stream."""

import itertools
import math

import numpy as np

from elocute.text.bert.config import ORDERS
from elocute.text.data.rows import NO_LABEL, Row
from elocute.text.pretraining.corpus import (
    RUNNING_TEXT,
    SENTENCE,
    TYPE_SHIFT,
    WORD,
    Chunk,
    TextCorpus,
)

_SPAN_ODDS = np.cumsum([6, 3]) / 11
_TRIES_FOR_ANOTHER_DOCUMENT = 10
Segment = np.ndarray  # the tokens of one or more sentences of a row, without special ones


def _split_at_sentences(tokens: Segment, most: int, random: np.random.Generator) -> list[Segment]:
    borders = np.flatnonzero(tokens["flags"][1:] & SENTENCE) + 1
    return np.split(tokens, np.sort(random.permutation(borders)[: most - 1]))


class RowMaker:
    def __init__(self, corpus: TextCorpus) -> None:
        self._corpus = corpus
        self._config, self._max_length, self._types = corpus.row_format
        self._vocabulary = vocabulary = corpus.vocabulary
        self._is_special = np.isin(np.arange(len(vocabulary)), vocabulary.specials)
        self._ordinary = np.flatnonzero(~self._is_special)
        self._has_negatives = bool((corpus.column("label") == 1).any())

    def _segments_of(self, chunk: Chunk, most: int, random: np.random.Generator) -> list[Segment]:
        if chunk.label == RUNNING_TEXT:
            return _split_at_sentences(chunk.tokens, most, random)
        ids = chunk.tokens["id"]
        ends = np.flatnonzero(ids == self._vocabulary.separator).tolist() or [len(ids)]
        return [chunk.tokens[start + 1 : end] for start, end in itertools.pairwise([0, *ends])]

    def _random_segment(self, chunk: Chunk, length: int, random: np.random.Generator) -> Segment:
        """A false next sentence. It ends another chunk, just as a true one ends its chunk."""
        for _ in range(_TRIES_FOR_ANOTHER_DOCUMENT):
            other = self._corpus[int(random.integers(len(self._corpus)))]
            if other.document != chunk.document:
                break
        if other.label != RUNNING_TEXT:
            return self._segments_of(other, 2, random)[-1][:length]
        starts = np.flatnonzero(other.tokens["flags"] & SENTENCE)
        start = next((x for x in starts if len(other.tokens) - x <= length), max(starts, default=0))
        return other.tokens[start : start + length]

    def _arrange(self, chunk: Chunk, random: np.random.Generator) -> tuple[list[Segment], int]:
        task = self._config.sentence_task
        if task == "reorder":
            wanted = len(ORDERS[random.integers(len(ORDERS))])
            segments = self._segments_of(chunk, wanted, random)[:4]
            order = tuple(random.permutation(len(segments)).tolist())
            label = NO_LABEL if chunk.label == 1 else ORDERS.index(order)
            return [segments[index] for index in order], label
        segments = self._segments_of(chunk, min(self._types, 2), random)
        if task == "none" or len(segments) < 2:
            return segments, NO_LABEL
        if random.random() < 0.5:
            return segments, 0
        room = self._max_length - 3 - len(segments[0])
        return [segments[0], self._random_segment(chunk, room, random)], 1

    def _choose_masked(
        self, ids: np.ndarray, starts: np.ndarray, unit: str, random: np.random.Generator
    ) -> np.ndarray:
        """Masks whole units in a random order, while that brings the count nearer its target."""
        candidates = np.flatnonzero(~self._is_special[ids])
        if not len(candidates):
            return candidates
        starts = starts[candidates] | (np.diff(candidates, prepend=-2) > 1) | (unit == "token")
        units = starts.cumsum() - 1
        if unit == "span":
            sizes = _SPAN_ODDS.searchsorted(random.random(units[-1] + 1)) + 1
            units = sizes.cumsum().searchsorted(units, "right")
        order = random.permutation(units[-1] + 1)
        sizes = np.bincount(units)
        target_count = self._config.mask_fraction * len(units)
        is_short = sizes[order].cumsum() - sizes[order] / 2 < target_count
        chosen = np.zeros(len(sizes), bool)
        chosen[order[: max(int(is_short.sum()), 1)]] = True
        return candidates[chosen[units]]

    def row(self, seed: int, epoch: int, index: int) -> Row:
        random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1, epoch, index)))
        chunk = self._corpus[index]
        vocabulary = self._vocabulary
        task = self._config.sentence_task
        is_ready = task == "none" or (task == "next_sentence" and self._has_negatives)
        if chunk.label != RUNNING_TEXT and is_ready:
            ids = chunk.tokens["id"].astype(np.int64)
            flags = chunk.tokens["flags"]
            types = flags >> TYPE_SHIFT
            label = NO_LABEL if task == "none" else chunk.label
        else:
            segments, label = self._arrange(chunk, random)
            separated = [np.append(x["id"], vocabulary.separator) for x in segments]
            ids = np.concatenate([[vocabulary.start], *separated])
            flags = np.concatenate([[WORD], *(np.append(x["flags"], WORD) for x in segments)])
            types = np.append(0, np.repeat(np.arange(len(segments)), list(map(len, separated))))
        unit: str = self._config.masking
        if not math.isnan(chunk.word_probability):
            unit = "word" if random.random() < chunk.word_probability else "token"
        masked = self._choose_masked(ids, (flags & WORD).astype(bool), unit, random)
        targets = ids[masked]
        draws = random.random(len(masked))
        random_ids = self._ordinary[random.integers(len(self._ordinary), size=len(masked))]
        without_mask = np.where(draws < 0.9, random_ids, targets)
        ids[masked] = np.where(draws < 0.8, vocabulary.mask, without_mask)
        return Row(ids, types.astype(np.int64), masked, targets, label, self._corpus.name(index))
