"""A pretraining corpus, tokenised once for the section `pretrain` and then read from disk."""

import copy
import hashlib
import math
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from elocute.config.marks import FIXED, among
from elocute.config.section import Location, Section
from elocute.data.cache.folder import cache_path
from elocute.data.cache.keys import cache_key, fresh_stamp
from elocute.data.corpus.splitting import held_out
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.workers import map_on_all_cores
from elocute.text.data.sources import Phrases, ReadyRow, Sentence, TextFile, read_text_file
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.pretraining.token_files import TOKEN, VERSION, Chunks, TokenFile

# A token's flags: what it starts, and then its type.
WORD = 1
SENTENCE = 2
TYPE_SHIFT = 2
RUNNING_TEXT = -1
_MANY_FILES = 8


class ObjectiveConfig(Section):
    masking: Literal["token", "word", "span"] = "word"
    """What is masked together. A span is one, two or three words, with odds of 6 : 3 : 2."""
    mask_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The fraction of a row's tokens that is predicted."""
    phrases: Annotated[Location | None, among("masking", "word", "span")] = None
    """Phrases and entities, one to a line, each of which counts as one word in plain text."""
    sentence_task: Annotated[Literal["none", "next_sentence", "reorder"], FIXED] = "next_sentence"
    """BERT's two-way task, or ERNIE's 33-way one."""


class RowFormat(NamedTuple):
    """All that decides how text becomes rows, but for the vocabulary."""

    objective: ObjectiveConfig
    max_length: int
    types: int  # how many sentence types the model has


class Chunk(NamedTuple):
    tokens: np.ndarray  # of the dtype `TOKEN`
    label: int  # a ready row's: 1 if its second sentence is a random one
    document: tuple[int, int]  # its number, and its file's
    word_probability: float


def _tokens(ids: list[int], flags: np.ndarray) -> np.ndarray:
    tokens = np.empty(len(ids), TOKEN)
    tokens["id"] = ids
    tokens["flags"] = flags
    return tokens


def _chunks(items: Iterable[Sentence | ReadyRow], room: int) -> Chunks:
    """Sentences are gathered while they fit, and cut if none does."""
    held: list[np.ndarray] = []
    document = 0
    for item in items:
        flags = np.array(item.starts_word, np.uint8)
        if isinstance(item, ReadyRow):
            document += 1
            types = np.array(item.types, np.uint8) << TYPE_SHIFT
            yield _tokens(item.ids, flags | types), document, item.is_random
            continue
        flags[:1] = WORD | SENTENCE
        if held and (item.starts_document or sum(map(len, held)) + len(flags) > room):
            yield np.concatenate(held), document, RUNNING_TEXT
            held = []
        if item.starts_document:
            document += 1
        if len(flags):
            *full, last = np.array_split(_tokens(item.ids, flags), math.ceil(len(flags) / room))
            yield from ((part, document, RUNNING_TEXT) for part in full)
            held.append(last)
    if held:
        yield np.concatenate(held), document, RUNNING_TEXT


def _token_file(file: TextFile, row_format: RowFormat, vocabulary: Vocabulary) -> TokenFile:
    objective, length, types = row_format
    room = length - (5 if objective.sentence_task == "reorder" else 3)
    types = min(types, 256 >> TYPE_SHIFT)
    words = cache_key(
        type(vocabulary).__name__,
        vocabulary.identity(),
        vocabulary.lowercase,
        vocabulary.keeps_marks,
    )
    sources = fresh_stamp(str(file.path)), objective.phrases and fresh_stamp(str(objective.phrases))

    def tokenise() -> Chunks:
        log.info("Tokenising %s.", file.path)
        phrases = Phrases(objective.phrases, vocabulary)
        return _chunks(read_text_file(file, vocabulary, phrases, types), room)

    path = cache_path("text", VERSION, sources, words, length, room, types)
    return TokenFile(path, tokenise, length)


def _token_files(
    files: list[TextFile], row_format: RowFormat, vocabulary: Vocabulary
) -> list[TokenFile]:
    """Many files are tokenised side by side. Of a few, each is shared out between the cores."""
    every = [_token_file(file, row_format, vocabulary) for file in files]
    missing = [number for number, stored in enumerate(every) if not stored.path.exists()]
    if len(missing) >= _MANY_FILES:
        list(map_on_all_cores(lambda number: every[number].open(), missing))
    for file, stored in zip(files, every, strict=True):
        stored.open()
        if too_long := stored.summary["too_long"]:
            message = "%s: %s row(s) are left out, being longer than data.max_length (%d)"
            log.warning(message, file.path, f"{too_long:,}", row_format.max_length)
    return every


class TextCorpus:
    def __init__(
        self, files: list[TextFile], row_format: RowFormat, vocabulary: Vocabulary
    ) -> None:
        self.row_format = row_format
        self.vocabulary = vocabulary
        self._files = files
        self._stored = _token_files(files, row_format, vocabulary)
        self._ends = np.cumsum([len(stored.rows) for stored in self._stored])
        if not files or not self._ends[-1]:
            names = ", ".join(str(file.path) for file in files[:3]) or "the data"
            raise ElocuteError(f"{names}: there is no text that can be used")
        self._indices = np.arange(self._ends[-1])

    def __len__(self) -> int:
        return len(self._indices)

    def __str__(self) -> str:
        return f"{len(self):,} rows, {int(self.column('length').sum()):,} tokens"

    def _locate(self, index: int) -> tuple[int, int]:
        number = int(self._ends.searchsorted(self._indices[index], "right"))
        return number, int(self._indices[index] - (self._ends[number - 1] if number else 0))

    def __getitem__(self, index: int) -> Chunk:
        number, row = self._locate(index)
        stored = self._stored[number]
        _, _, document, label, _ = stored.rows[row].item()
        word_probability = self._files[number].word_probability
        return Chunk(stored.tokens(row), label, (document, number), word_probability)

    def name(self, index: int) -> str:
        number, row = self._locate(index)
        return f"{self._files[number].path}: row {row + 1}"

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([stored.rows[name] for stored in self._stored])[self._indices]

    def select(self, chosen: np.ndarray) -> "TextCorpus":
        subset = copy.copy(self)
        subset._indices = self._indices[chosen]
        return subset

    def split(self, fraction: float, most: int | None = None) -> tuple["TextCorpus", "TextCorpus"]:
        """The rest, and about `fraction` held out: as whole documents where there are enough."""
        files = self._ends.searchsorted(self._indices, "right")
        documents = files << 32 | self.column("document")
        chosen = held_out(documents, fraction, most)
        return self.select(~chosen), self.select(chosen)

    def fingerprint(self) -> str:
        contents = len(self), [stored.summary for stored in self._stored]
        return hashlib.sha256(ascii(contents).encode()).hexdigest()
