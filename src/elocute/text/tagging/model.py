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
from elocute.text.config import BertModelConfig
from elocute.text.data.rows import Packed, Row, pack, plain_row
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.graphs import ROW_AXES, ROW_INPUTS, sample_rows
from elocute.text.language import LanguageModel, Port, listed
from elocute.text.tagging.spans import Scheme
from elocute.text.tagging.windows import Window, windows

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


def _word_places(text: str) -> list[tuple[int, int]]:
    return [x.span() for run in word_spans(text) for x in _WORD.finditer(text, *run)]


class Tagger(LanguageModel):
    """Gives each word of a text one of its `labels`. A long text is read in windows."""

    labels: list[str]
    """The tags, in the order of the logits."""
    pools = False

    def __init__(
        self, config: BertModelConfig, vocabulary: Vocabulary, labels: list[str], max_length: int
    ) -> None:
        super().__init__(config.bert, vocabulary, max_length, config.dropout)
        self.labels = labels
        self.scheme = Scheme(labels)
        self.dropout = Dropout(config.dropout)
        self.tag_head = nn.Linear(config.bert.width, len(labels))
        self.initialize_heads()

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Padded rows [B, L] -> logits [B, L, tags]. A word's are at its first token."""
        return self.tag_head(self(input_ids, None, attention_mask).sequence_output)

    def packed_logits(self, packed: Packed) -> Tensor:
        return self.tag_head(self.dropout(self.wanted_outputs(packed)[: len(packed.targets)]))

    def rows_of(
        self, texts: Iterable[Sequence[str]], overlap: int
    ) -> Iterator[tuple[int, Window, Row]]:
        # Each window, with the place of its text. The row's places are those of its own words.
        words, room = self.vocabulary, self.max_length - 2

        @functools.cache
        def encoded(word: str) -> list[int]:
            return words.encode(f" {word}")[:room] or [words.unknown]

        for owner, text in enumerate(texts):
            pieces = list(map(encoded, text))
            edges = np.cumsum([0, *map(len, pieces)])
            for window in windows(list(map(len, pieces)), room, overlap):
                ids = itertools.chain.from_iterable(pieces[word] for word in window.words)
                row = plain_row("", [words.start, *ids, words.separator])
                places = edges[window.owned] - edges[window.words.start] + 1
                yield owner, window, row._replace(places=places, targets=places)

    @torch.no_grad()
    def word_logits(
        self, texts: Sequence[Sequence[str]], batch_size: int | None = None
    ) -> list[Tensor]:
        # For each text, [words, tags].
        rows = [row for *_, row in self.rows_of(texts, overlap=self.max_length // 4)]
        logits = [torch.zeros(0, len(self.labels))]
        for indices in plain_batches(len(rows), batch_size):
            packed = pack([rows[index] for index in indices]).to(self.device)
            logits.append(self.packed_logits(packed).float().cpu())
        return list(torch.cat(logits).split([len(text) for text in texts])) if texts else []

    def tag_words(self, texts: Iterable[Sequence[str]]) -> list[list[str]]:
        """For texts that are lists of words, each word's tag."""
        logits = self.word_logits([listed(words) for words in listed(texts)])
        return [[self.labels[id_] for id_ in x.argmax(1).tolist()] for x in logits]

    def tag(self, texts: Iterable[str]) -> list[list[Entity]]:
        """The entities in each text."""
        texts = listed(texts)
        places = list(map(_word_places, texts))
        words = [[text[a:b] for a, b in spans] for text, spans in zip(texts, places, strict=True)]
        return list(map(self._entities, texts, places, self.word_logits(words)))

    def _entities(self, text: str, places: list[tuple[int, int]], logits: Tensor) -> list[Entity]:
        scores, ids = logits.softmax(1).max(1)
        entities = []
        for label, first, after in self.scheme.spans([self.labels[id_] for id_ in ids.tolist()]):
            start, end = places[first][0], places[after - 1][1]
            entities.append(
                Entity(text[start:end], label, start, end, scores[first:after].mean().item())
            )
        return entities

    def graph(self) -> Graph:
        function = Function(self, lambda model, *inputs: model.logits(*inputs).softmax(2))
        sample = functools.partial(sample_rows, self)
        return Graph("model", function, ROW_INPUTS, {"scores": ROW_AXES}, sample)

    def port(self) -> Port:
        head = {f"classifier.{name}": x for name, x in self.tag_head.state_dict().items()}
        return Port("ForTokenClassification", head, lambda x: self.tag_head(x.sequence_output))
