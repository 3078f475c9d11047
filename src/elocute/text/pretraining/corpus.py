"""A pretraining corpus, tokenised once and then read from disk."""

import copy
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from elocute.data.cache import cache_path, stamp
from elocute.data.splitting import held_out
from elocute.data.text.sources import (
    Phrases,
    ReadyRow,
    Sentence,
    TextFile,
    read_text_file,
    text_files,
)
from elocute.data.text.wordpiece import Vocabulary
from elocute.errors import ElocuteError
from elocute.files import appearing_whole
from elocute.messages import log
from elocute.text.pretraining.config import PretrainingConfig

_VERSION = 1
# A token's flags: what it starts, and then its type.
WORD = 1
SENTENCE = 2
TYPE_SHIFT = 2
RUNNING_TEXT = -1
_TOKEN = np.dtype([("id", "<i4"), ("flags", "u1")])
_ROW = np.dtype([("start", "<i8"), ("length", "<i4"), ("document", "<i4"), ("label", "i1")])


class Chunk(NamedTuple):
    ids: np.ndarray
    flags: np.ndarray
    label: int  # a ready row's: 1 if its second sentence is a random one
    document: tuple[int, int]  # its number, and its file's
    word_probability: float


def _tokens(ids: list[int], flags: np.ndarray) -> np.ndarray:
    tokens = np.empty(len(ids), _TOKEN)
    tokens["id"] = ids
    tokens["flags"] = flags
    return tokens


def _chunks(
    items: Iterable[Sentence | ReadyRow], room: int
) -> Iterator[tuple[np.ndarray, int, int]]:
    """Tokens, document and label. Sentences are gathered while they fit, and cut if none does."""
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
        document += item.starts_document
        if len(flags):
            *full, last = np.array_split(_tokens(item.ids, flags), -(-len(flags) // room))
            yield from ((part, document, RUNNING_TEXT) for part in full)
            held.append(last)
    if held:
        yield np.concatenate(held), document, RUNNING_TEXT


def _write(path: Path, chunks: Iterable[tuple[np.ndarray, int, int]], max_length: int) -> None:
    """The tokens, the rows, a line of JSON about them, and that line's length."""
    summary: dict[str, Any] = {"tokens": 0, "rows": 0, "too_long": 0}
    digest = hashlib.sha256()
    with appearing_whole(path) as file, tempfile.TemporaryFile() as rows:
        for tokens, document, label in chunks:
            if len(tokens) > max_length:
                summary["too_long"] += 1
                continue
            rows.write(np.array((summary["tokens"], len(tokens), document, label), _ROW).tobytes())
            file.write(tokens.tobytes())
            digest.update(tokens.tobytes())
            summary["tokens"] += len(tokens)
            summary["rows"] += 1
        rows.seek(0)
        shutil.copyfileobj(rows, file)
        ending = json.dumps(summary | {"digest": digest.hexdigest()}).encode()
        file.write(ending + len(ending).to_bytes(4, "little"))


class _Stored:
    def __init__(self, file: TextFile, config: PretrainingConfig, vocabulary: Vocabulary) -> None:
        length = config.data.max_length
        objective = config.pretrain
        self.file = file
        room = length - (5 if objective.sentence_task == "reorder" else 3)
        types = min(config.model.bert.types, 256 >> TYPE_SHIFT)
        words = hashlib.sha256(vocabulary.to_bytes()).hexdigest(), vocabulary.lowercase
        sources = stamp(file.path), objective.phrases and stamp(objective.phrases)
        path = cache_path("text", _VERSION, sources, words, length, room, types)
        if not path.exists():
            log.info("Tokenising %s.", file.path)
            items = read_text_file(file, vocabulary, Phrases(objective.phrases, vocabulary), types)
            _write(path, _chunks(items, room), length)
        data = np.asarray(np.memmap(path, mode="r"))
        summary_size = int.from_bytes(data[-4:].tobytes(), "little")
        self.summary = json.loads(data[-4 - summary_size : -4].tobytes())
        self.tokens = np.frombuffer(data, _TOKEN, self.summary["tokens"])
        self.rows = np.frombuffer(data, _ROW, self.summary["rows"], self.tokens.nbytes)
        if self.summary["too_long"]:
            log.warning(
                "%s: %s row(s) are left out, being longer than data.max_length (%d)",
                *(file.path, f"{self.summary['too_long']:,}", length),
            )


class TextCorpus:
    def __init__(
        self, files: list[TextFile], config: PretrainingConfig, vocabulary: Vocabulary
    ) -> None:
        self._stored = [_Stored(file, config, vocabulary) for file in files]
        self._ends = np.cumsum([len(stored.rows) for stored in self._stored])
        if not files or not self._ends[-1]:
            names = ", ".join(str(file.path) for file in files[:3]) or "the data"
            raise ElocuteError(f"{names}: there is no text that can be used")
        self._indices = np.arange(self._ends[-1])

    def __len__(self) -> int:
        return len(self._indices)

    def __str__(self) -> str:
        return f"{len(self):,} rows, {int(self.column('length').sum()):,} tokens"

    def _place(self, index: int) -> tuple[int, int]:
        number = int(self._ends.searchsorted(self._indices[index], "right"))
        return number, int(self._indices[index] - (self._ends[number - 1] if number else 0))

    def __getitem__(self, index: int) -> Chunk:
        number, row = self._place(index)
        stored = self._stored[number]
        start, length, document, label = stored.rows[row].item()
        tokens = stored.tokens[start : start + length]
        return Chunk(
            tokens["id"], tokens["flags"], label, (document, number), stored.file.word_probability
        )

    def name(self, index: int) -> str:
        number, row = self._place(index)
        return f"{self._stored[number].file.path}: row {row + 1}"

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([stored.rows[name] for stored in self._stored])[self._indices]

    def select(self, chosen: np.ndarray) -> "TextCorpus":
        subset = copy.copy(self)
        subset._indices = self._indices[chosen]
        return subset

    def split(self, fraction: float) -> tuple["TextCorpus", "TextCorpus"]:
        """The rest, and about `fraction` held out: as whole documents where there are enough."""
        files = self._ends.searchsorted(self._indices, "right")
        documents = files << 32 | self.column("document")
        chosen = held_out(documents, fraction)
        return self.select(~chosen), self.select(chosen)

    def fingerprint(self) -> str:
        contents = len(self), [stored.summary for stored in self._stored]
        return hashlib.sha256(ascii(contents).encode()).hexdigest()


def corpus_files(config: PretrainingConfig) -> tuple[list[TextFile], list[TextFile]]:
    """The training and the validation files. A validation file is not trained on too."""
    train = text_files(config.data.training_paths())
    valid = text_files(config.data.valid)
    valid_paths = {file.path for file in valid}
    return [file for file in train if file.path not in valid_paths] or train, valid


def read_corpora(
    config: PretrainingConfig, vocabulary: Vocabulary
) -> tuple[TextCorpus, TextCorpus]:
    train, valid = corpus_files(config)
    corpus = TextCorpus(train, config, vocabulary)
    if valid:
        return corpus, TextCorpus(valid, config, vocabulary)
    return corpus.split(config.data.valid_fraction)
