"""BERT's vocabulary: reading one, training one, and cutting text with it."""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers

from elocute.data.tokenizers.base import WORD_START
from elocute.errors import ElocuteError
from elocute.files import read_lines

VOCABULARY_FILE = "vocab.txt"
_SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_MOST_TOKENS = 2**22


def _normalizer(lowercase: bool) -> tokenizers.normalizers.Normalizer:
    return tokenizers.normalizers.BertNormalizer(lowercase=lowercase)


class Vocabulary:
    """SentencePiece's pieces, which ERNIE's may have, are matched as WordPiece's are."""

    def __init__(
        self, tokens: Sequence[str], lowercase: bool, origin: str = VOCABULARY_FILE
    ) -> None:
        self.tokens = list(tokens)
        self.lowercase = lowercase
        ids = {token: id_ for id_, token in enumerate(self.tokens)}
        specials = [ids.get(name, ids.get(f"<{name[1:-1].lower()}>")) for name in _SPECIALS]
        specials[1] = specials[0] if specials[1] is None else specials[1]
        if lacking := [name for name, id_ in zip(_SPECIALS, specials, strict=True) if id_ is None]:
            raise ElocuteError(f"{origin} lacks {', '.join(lacking)}; it is no BERT vocabulary")
        self.specials = [id_ or 0 for id_ in specials]
        self.pad, self.unknown, self.start, self.separator, self.mask = self.specials

        spelt = self.tokens
        if sum(token.startswith(WORD_START) for token in spelt) > sum("##" in x for x in spelt):
            spelt = [x[1:] if x.startswith(WORD_START) else f"##{x}" for x in self.tokens]
            ids = {x: id_ for id_, x in enumerate(self.tokens) if len(x) == 1 or id_ in specials}
            ids |= {token: id_ for id_, token in enumerate(spelt) if token}
        self.continues = np.array([token.startswith("##") for token in spelt])
        self.continues[self.specials] = False
        model = tokenizers.models.WordPiece(ids, unk_token=self.tokens[self.unknown])
        self.tokenizer = tokenizers.Tokenizer(model)
        self.tokenizer.normalizer = _normalizer(lowercase)
        self.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> list[int]:
        """With no special tokens: `[MASK]` in the text is text."""
        return self.tokenizer.encode(text.encode(errors="replace").decode()).ids

    def row(self, text: str, max_length: int) -> list[int]:
        return [self.start, *self.encode(text)[: max_length - 2], self.separator]

    def to_bytes(self) -> bytes:
        return "".join(f"{token}\n" for token in self.tokens).encode()


def read_tokens(path: Path) -> list[str]:
    """A token to a line, perhaps with a tab and its id."""
    lines = [line for _, line in read_lines(path)]
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines or not re.fullmatch(r".*\t\d+\s*", lines[0]):
        return [line.strip(" \t") for line in lines]
    by_id: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"(.*)\t(\d{1,9})\s*", line)
        if not match or int(match[2]) in by_id or int(match[2]) >= _MOST_TOKENS:
            raise ElocuteError(f"{path}:{number}: write a token, a tab and an id of its own")
        by_id[int(match[2])] = match[1].strip(" ") or match[1]
    return [by_id.get(id_, f"[absent{id_}]") for id_ in range(max(by_id) + 1)]


def read_vocabulary(path: Path, lowercase: bool) -> Vocabulary:
    return Vocabulary(read_tokens(path), lowercase, str(path))


def _merges(words: Counter[str], size: int) -> list[str]:
    """By SentencePiece's BPE, which unlike the `tokenizers` trainer gives the same each time."""
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as table:
        table.writelines(f"{word}\t{count}\n" for word, count in sorted(words.items()))
        table.flush()
        sentencepiece.SentencePieceTrainer.train(
            input=[table.name],
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = (trained.id_to_piece(id_) for id_ in range(1, len(trained)))
    return [x[1:] if x.startswith(WORD_START) else f"##{x}" for x in pieces if len(x) > 1]


def train_vocabulary(texts: Iterable[str], size: int, lowercase: bool) -> Vocabulary:
    """`size` is an upper limit."""
    normalizer = _normalizer(lowercase)
    splitter = tokenizers.pre_tokenizers.BertPreTokenizer()
    spaced: Counter[str] = Counter()
    for text in texts:
        spaced.update(normalizer.normalize_str(text).split())
    words: Counter[str] = Counter()
    for run, count in spaced.items():
        for word, _ in splitter.pre_tokenize_str(run):
            words[word] += count
    if not words:
        raise ElocuteError("the training text is empty; there is nothing to learn")
    letters = {letter for word in words for letter in word}
    tokens = [*_SPECIALS, *sorted(letters), *sorted({f"##{x}" for word in words for x in word[1:]})]
    if size < len(tokens):
        raise ElocuteError(f"the text's characters need tokenizer.vocab_size={len(tokens)} or more")
    return Vocabulary(list(dict.fromkeys([*tokens, *_merges(words, size)]))[:size], lowercase)
