"""A BERT with a linear layer on the first token of each word."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
import torch
from torch import Tensor, nn

from elocute.data.loader.sampler import plain_batches
from elocute.data.words import word_spans
from elocute.nn.layers import Dropout
from elocute.task.graph import Function, Graph
from elocute.text.bert.config import BertModelConfig
from elocute.text.bert.model import BertModel, TransformersHead
from elocute.text.data.rows import Row, TokenBatch, pack, plain_row
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.model import ROW_AXES, ROW_INPUTS, as_list
from elocute.text.tagging.spans import TagScheme

# As corpora are split: a mark at either end of a word is a word, and so is a possessive ending.
_WORD = regex.compile(r"[@#]?\w(?:\S*?\w)??(?=(?:['\u2019][sS])?\W*$)|['\u2019][sS]\b|\X")


class Entity(NamedTuple):
    """A span of a text that a tagger has marked."""

    text: str
    """As it is written."""
    label: str
    """Its tag, without a prefix such as `B-`."""
    start: int
    """In characters."""
    end: int
    """One past its last character."""
    score: float
    """The mean probability of its words' tags."""


class WordWindow(NamedTuple):
    """As much of a text as fits in one row."""

    words: range  # that it holds
    owned: range  # those that get their tags from it


def word_windows(lengths: Sequence[int], room: int, overlap: int) -> list[WordWindow]:
    """`lengths` are the words', in tokens; none is over `room`. An overlap is shared equally."""
    edges = np.cumsum([0, *lengths])
    runs = []
    start = end = 0
    while end < len(lengths):
        end = int(edges.searchsorted(edges[start] + room, "right")) - 1
        runs.append(range(start, end))
        # The next one must have room for a new word.
        first_token = max(edges[end] - overlap, edges[min(end + 1, len(lengths))] - room)
        start = max(int(edges.searchsorted(first_token)), start + 1)
    borders = [0, *((a.stop + b.start) // 2 for a, b in itertools.pairwise(runs)), len(lengths)]
    return [WordWindow(run, range(borders[i], borders[i + 1])) for i, run in enumerate(runs)]


def _word_offsets(text: str) -> list[tuple[int, int]]:
    return [x.span() for start, end in word_spans(text) for x in _WORD.finditer(text, start, end)]


class Tagger(BertModel):
    """Gives each word of a text one of its `labels`. A long text is read in windows."""

    labels: list[str]
    """The tags, in the order of the logits."""
    pools = False

    def __init__(
        self, config: BertModelConfig, vocabulary: Vocabulary, labels: list[str], max_length: int
    ) -> None:
        super().__init__(config.bert, vocabulary, max_length, config.dropout)
        self.labels = labels
        self.scheme = TagScheme(labels)
        self.dropout = Dropout(config.dropout)
        self.tag_head = nn.Linear(config.bert.width, len(labels))
        self.initialize_heads()

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Padded rows [B, L] -> logits [B, L, tags]. A word's are at its first token."""
        return self.tag_head(self(input_ids, None, attention_mask).sequence_output)

    def batch_logits(self, batch: TokenBatch) -> Tensor:
        return self.tag_head(self.dropout(self.selected_outputs(batch)[: len(batch.targets)]))

    def rows_of(
        self, texts: Iterable[Sequence[str]], overlap: int
    ) -> Iterator[tuple[int, WordWindow, Row]]:
        """Each window, with its text's index. The row has a target for each word that it owns."""
        vocabulary, room = self.vocabulary, self.max_length - 2

        @functools.cache
        def encode(word: str) -> list[int]:
            return vocabulary.encode(f" {word}")[:room] or [vocabulary.unknown]

        for owner, text in enumerate(texts):
            pieces = [encode(word) for word in text]
            lengths = [len(ids) for ids in pieces]
            edges = np.cumsum([0, *lengths])
            for window in word_windows(lengths, room, overlap):
                ids = itertools.chain.from_iterable(pieces[word] for word in window.words)
                row = plain_row([vocabulary.start, *ids, vocabulary.separator])
                positions = edges[window.owned] - edges[window.words.start] + 1
                yield owner, window, row.predicting(positions)

    @torch.no_grad()
    def word_logits(
        self, texts: Sequence[Sequence[str]], batch_size: int | None = None
    ) -> list[Tensor]:
        """For each text, [words, tags]."""
        rows = [row for *_, row in self.rows_of(texts, overlap=self.max_length // 4)]
        logits = [torch.zeros(0, len(self.labels))]
        for indices in plain_batches(len(rows), batch_size):
            batch = pack([rows[index] for index in indices], self.device)
            logits.append(self.batch_logits(batch).float().cpu())
        return list(torch.cat(logits).split([len(text) for text in texts])) if texts else []

    def tag_words(self, texts: Iterable[Sequence[str]]) -> list[list[str]]:
        """For texts that are lists of words, each word's tag."""
        logits = self.word_logits([as_list(words) for words in as_list(texts)])
        return [self.best_tags(x) for x in logits]

    def best_tags(self, logits: Tensor) -> list[str]:
        return [self.labels[id_] for id_ in logits.argmax(1).tolist()]

    def tag(self, texts: Iterable[str]) -> list[list[Entity]]:
        """The entities in each text."""
        texts = as_list(texts)
        offsets = [_word_offsets(text) for text in texts]
        words = [[text[a:b] for a, b in spans] for text, spans in zip(texts, offsets, strict=True)]
        return list(map(self._entities, texts, offsets, self.word_logits(words)))

    def _entities(self, text: str, offsets: list[tuple[int, int]], logits: Tensor) -> list[Entity]:
        scores = logits.softmax(1).amax(1)
        entities = []
        for label, first, after in self.scheme.spans(self.best_tags(logits)):
            start, end = offsets[first][0], offsets[after - 1][1]
            score = scores[first:after].mean().item()
            entities.append(Entity(text[start:end], label, start, end, score))
        return entities

    def graph(self) -> Graph:
        function = Function(self, lambda model, *inputs: model.logits(*inputs).softmax(2))
        return Graph("model", function, ROW_INPUTS, {"scores": ROW_AXES}, self.sample_rows)

    def transformers_head(self) -> TransformersHead:
        head = self.tag_head.state_dict(prefix="classifier.")
        return TransformersHead(
            "ForTokenClassification", head, lambda x: self.tag_head(x.sequence_output)
        )
