"""A BERT's vocabulary: a list of word pieces, read or trained, or a checkpoint's tokenizer."""

import io
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tokenizers

from elocute.data.tokenizers.base import WORD_START
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.messages import log
from elocute.runtime.workers import map_on_all_cores
from elocute.text.data.rows import Row, plain_row
from elocute.text.data.vocabulary import (
    VOCABULARY_FILE,
    TextVocabulary,
    read_keeps_marks,
    read_tokens,
    tokens_in_order,
)

# BERT's special tokens, and other models' spellings of each.
_SPECIALS = {
    "[PAD]": ("<pad>",),
    "[UNK]": ("<unk>",),
    "[CLS]": ("<cls>", "<s>"),
    "[SEP]": ("<sep>", "</s>"),
    "[MASK]": ("<mask>",),
}
_CHUNK_CHARACTERS = 2**19
TOKENIZER_FILE = "tokenizer.pretrained.json"
_BYTE_SPACE = "\u0120"


def _normalizer(lowercase: bool, keeps_marks: bool) -> tokenizers.normalizers.Normalizer:
    """BERT's own rule is to strip marks wherever it lower-cases."""
    strip_accents = False if keeps_marks else None
    return tokenizers.normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)


def special_ids(ids: Mapping[str, int], origin: str) -> list[int]:
    """Of padding, the unknown token, a row's start, the separator and the mask."""
    found = {}
    for special, spellings in _SPECIALS.items():
        if known := [ids[name] for name in (special, *spellings) if name in ids]:
            found[special] = known[0]
    if "[PAD]" in found:
        found.setdefault("[UNK]", found["[PAD]"])
    if lacking := [special for special in _SPECIALS if special not in found]:
        raise ElocuteError(f"{origin} lacks {', '.join(lacking)}; it is no BERT vocabulary")
    return [found[special] for special in _SPECIALS]


def _as_wordpiece(piece: str) -> str:
    """SentencePiece marks a piece that starts a word, and WordPiece one that continues it."""
    return piece[1:] if piece.startswith(WORD_START) else f"##{piece}"


class Vocabulary(TextVocabulary):
    """A BERT's. SentencePiece's pieces, which ERNIE's may have, are matched as WordPiece's are."""

    separators = 1  # between the two texts of a pair
    second_type = 1  # the sentence type of the second

    def __init__(
        self,
        tokens: Sequence[str],
        lowercase: bool,
        origin: str = VOCABULARY_FILE,
        keeps_marks: bool = False,
    ) -> None:
        super().__init__(tokens, lowercase, keeps_marks)
        ids = {token: id_ for id_, token in enumerate(self.tokens)}
        self.specials = special_ids(ids, origin)
        self.pad, self.unknown, self.start, self.separator, self.mask = self.specials

        spelt = self.tokens
        if sum(token.startswith(WORD_START) for token in spelt) > sum("##" in x for x in spelt):
            spelt = [_as_wordpiece(token) for token in self.tokens]
            ids = {
                x: id_ for id_, x in enumerate(self.tokens) if len(x) == 1 or id_ in self.specials
            }
            ids |= {token: id_ for id_, token in enumerate(spelt) if token}
        self.continues = np.array([token.startswith("##") for token in spelt])
        self.continues[self.specials] = False
        model = tokenizers.models.WordPiece(ids, unk_token=self.tokens[self.unknown])
        self.tokenizer = tokenizers.Tokenizer(model)
        self.tokenizer.normalizer = _normalizer(lowercase, keeps_marks)
        self.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()

    def encoding(self, text: str) -> tokenizers.Encoding:
        """Its ids and their offsets, with no special tokens around them."""
        whole = text.encode(errors="replace").decode()
        return self.tokenizer.encode(whole, add_special_tokens=False)

    def encode(self, text: str) -> list[int]:
        return self.encoding(text).ids

    def spelling(self, id_: int) -> str:
        """A token as people would read it."""
        if self.is_wordpiece:
            return self.tokens[id_]
        return self.tokenizer.decode([id_], skip_special_tokens=False).strip()

    def row(self, text: str, max_length: int) -> list[int]:
        return [self.start, *self.encode(text)[: max_length - 2], self.separator]

    @property
    def pair_overhead(self) -> int:
        """The special tokens in a row of two texts."""
        return 2 + self.separators

    def join_pair(self, first: Sequence[int], second: Sequence[int]) -> Row:
        opening = [self.start, *first] + [self.separator] * self.separators
        row = plain_row([*opening, *second, self.separator])
        row.types[len(opening) :] = self.second_type
        return row

    def pair_row(self, first: str, second: str, max_length: int) -> Row:
        """The longer text is cut first."""
        first_ids, second_ids = self.encode(first), self.encode(second)
        room = max_length - self.pair_overhead
        shorter = min(len(first_ids), len(second_ids), room // 2)
        kept = shorter if len(first_ids) <= len(second_ids) else room - shorter
        return self.join_pair(first_ids[:kept], second_ids[: room - kept])

    def standalone(self) -> tokenizers.Tokenizer:
        """For other programs: it adds the special tokens itself."""
        tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.post_processor = tokenizers.processors.BertProcessing(
            (self.tokens[self.separator], self.separator), (self.tokens[self.start], self.start)
        )
        tokenizer.decoder = tokenizers.decoders.WordPiece()
        tokenizer.add_special_tokens([self.tokens[id_] for id_ in self.specials])
        return tokenizer

    def export(self, folder: Path) -> dict[str, Any]:
        if self.is_wordpiece:
            (folder / VOCABULARY_FILE).write_bytes(self.to_bytes())
        self.standalone().save(str(folder / "tokenizer.json"))
        return {"strip_accents": self.lowercase and not self.keeps_marks}

    @property
    def is_wordpiece(self) -> bool:
        return isinstance(self.tokenizer.model, tokenizers.models.WordPiece)


def read_vocabulary(path: Path, lowercase: bool) -> Vocabulary:
    return Vocabulary(read_tokens(path), lowercase, str(path), read_keeps_marks(path))


def in_chunks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Groups lines, so that each group is enough work to hand to another process."""
    chunk = []
    characters = 0
    for line in lines:
        chunk.append(line)
        characters += len(line)
        if characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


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
    return [_as_wordpiece(piece) for piece in pieces if len(piece) > 1]


def train_vocabulary(
    texts: Iterable[str], size: int, lowercase: bool, may_grow: bool = False
) -> Vocabulary:
    """`size` is an upper limit, unless it `may_grow` to hold every character."""
    normalizer = _normalizer(lowercase, keeps_marks=True)
    splitter = tokenizers.pre_tokenizers.BertPreTokenizer()

    def tally(lines: list[str]) -> Counter[str]:
        return Counter(normalizer.normalize_str(" ".join(lines)).split())

    spaced: Counter[str] = Counter()
    for counts in map_on_all_cores(tally, in_chunks(texts)):
        spaced.update(counts)
    words: Counter[str] = Counter()
    for run, count in spaced.items():
        for word, _ in splitter.pre_tokenize_str(run):
            words[word] += count
    if not words:
        raise ElocuteError("the training text is empty; there is nothing to learn")
    letters = {letter for word in words for letter in word}
    inner_letters = {f"##{letter}" for word in words for letter in word[1:]}
    tokens = [*_SPECIALS, *sorted(letters), *sorted(inner_letters)]
    if size < len(tokens) and may_grow:
        size = len(tokens)
        log.info("The vocabulary grows to %s tokens, to hold every character.", f"{size:,}")
    if size < len(tokens):
        raise ElocuteError(f"the text's characters need tokenizer.vocab_size={len(tokens)} or more")
    tokens = list(dict.fromkeys([*tokens, *_merges(words, size)]))[:size]
    return Vocabulary(tokens, lowercase, keeps_marks=True)


def read_tokenizer(path: Path) -> tokenizers.Tokenizer:
    text = read_text(path)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the library has no class of its own
        raise ElocuteError(f"{path} is not a whole tokenizer ({gist(error)}); restore it") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def lowercases(tokenizer: tokenizers.Tokenizer) -> bool:
    return bool(tokenizer.normalizer) and "A" not in tokenizer.normalizer.normalize_str("A")


class PretrainedVocabulary(Vocabulary):
    def __init__(self, tokenizer: tokenizers.Tokenizer, lowercase: bool, origin: str) -> None:
        normalizer = tokenizer.normalizer
        if isinstance(normalizer, tokenizers.normalizers.BertNormalizer):
            normalizer.lowercase = lowercase
        elif lowercase != lowercases(tokenizer):
            raise ElocuteError(f"{origin} decides on casing itself; leave tokenizer.lowercase out")
        self.tokenizer = tokenizer
        self.lowercase = lowercase
        self.keeps_marks = getattr(normalizer, "strip_accents", False) is False
        ids = tokenizer.get_vocab()
        self.tokens = tokens_in_order({id_: token for token, id_ in ids.items()})
        self.specials = special_ids(ids, origin)
        self._learn_pair_format(origin)
        self.pad, self.unknown, self.start, self.separator, self.mask = self.specials
        self.continues = np.array([self._continues(token) for token in self.tokens])
        self.continues[self.specials] = False

    def _learn_pair_format(self, origin: str) -> None:
        """Finds which special tokens the tokenizer puts around and between two texts."""
        pair = self.tokenizer.encode("a", "a")
        added = [id_ for id_, text in zip(pair.ids, pair.sequence_ids, strict=True) if text is None]
        if len(added) < 3 or pair.sequence_ids[0] is not None or len(set(added[1:])) > 1:
            raise ElocuteError(f"{origin} does not frame texts as a BERT's or a RoBERTa's does")
        self.specials[2:4] = added[:2]
        self.separators = len(added) - 2
        self.second_type = pair.type_ids[-1]

    def _continues(self, token: str) -> bool:
        if self.is_wordpiece:
            return token.startswith("##")
        return token[:1].isalnum() and not token.startswith((WORD_START, _BYTE_SPACE))

    def standalone(self) -> tokenizers.Tokenizer:
        return self.tokenizer

    def identity(self) -> object:
        return self.to_bytes() if self.is_wordpiece else self.tokenizer.to_str()

    def files(self) -> dict[str, bytes]:
        files = {VOCABULARY_FILE: self.to_bytes()} if self.is_wordpiece else {}
        return files | {TOKENIZER_FILE: self.tokenizer.to_str().encode()}


def saved_vocabulary(folder: Path, lowercase: bool) -> Vocabulary:
    """That of a run."""
    if (path := folder / TOKENIZER_FILE).exists():
        return PretrainedVocabulary(read_tokenizer(path), lowercase, str(path))
    return read_vocabulary(folder / VOCABULARY_FILE, lowercase)
