"""BERT's vocabulary: reading one, training one, and cutting text with it."""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers

from elocute.data.tokenizers.base import WORD_START
from elocute.io.files import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.workers import map_on_all_cores
from elocute.text.data import rules
from elocute.text.data.rows import Row, plain_row

VOCABULARY_FILE = "vocab.txt"
_SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_SPELLINGS = (
    ("[PAD]", "<pad>"),
    ("[UNK]", "<unk>"),
    ("[CLS]", "<cls>", "<s>"),
    ("[SEP]", "<sep>", "</s>"),
    ("[MASK]", "<mask>"),
)
_MOST_TOKENS = 2**22
_RUN_CHARACTERS = 2**19


def _normalizer(lowercase: bool, keeps_marks: bool) -> tokenizers.normalizers.Normalizer:
    """BERT's own rule is to strip marks wherever it lower-cases."""
    strip_accents = False if keeps_marks else None
    return tokenizers.normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)


def special_ids(ids: Mapping[str, int], origin: str) -> list[int]:
    """Of padding, the unknown token, a row's start, the separator and the mask."""
    found = [next((ids[name] for name in names if name in ids), None) for names in _SPELLINGS]
    found[1] = found[0] if found[1] is None else found[1]
    if lacking := [name for name, id_ in zip(_SPECIALS, found, strict=True) if id_ is None]:
        raise ElocuteError(f"{origin} lacks {', '.join(lacking)}; it is no BERT vocabulary")
    return [id_ or 0 for id_ in found]


class Vocabulary:
    """SentencePiece's pieces, which ERNIE's may have, are matched as WordPiece's are."""

    separators = 1  # between the two texts of a pair
    second_type = 1  # the sentence type of the second

    def __init__(
        self,
        tokens: Sequence[str],
        lowercase: bool,
        origin: str = VOCABULARY_FILE,
        keeps_marks: bool = False,
    ) -> None:
        self.tokens = list(tokens)
        self.lowercase = lowercase
        self.keeps_marks = keeps_marks
        ids = {token: id_ for id_, token in enumerate(self.tokens)}
        self.specials = special_ids(ids, origin)
        self.pad, self.unknown, self.start, self.separator, self.mask = self.specials

        spelt = self.tokens
        if sum(token.startswith(WORD_START) for token in spelt) > sum("##" in x for x in spelt):
            spelt = [x[1:] if x.startswith(WORD_START) else f"##{x}" for x in self.tokens]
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

    def __len__(self) -> int:
        return len(self.tokens)

    def encoding(self, text: str) -> tokenizers.Encoding:
        """Its ids and their offsets, with no special tokens around them."""
        whole = text.encode(errors="replace").decode()
        return self.tokenizer.encode(whole, add_special_tokens=False)

    def encode(self, text: str) -> list[int]:
        return self.encoding(text).ids

    def spelling(self, id_: int) -> str:
        """A token as people would read it."""
        return (
            self.tokens[id_] if self.is_wordpiece else self.tokenizer.decode([id_], False).strip()
        )

    def row(self, text: str, max_length: int) -> list[int]:
        return [self.start, *self.encode(text)[: max_length - 2], self.separator]

    @property
    def pair_overhead(self) -> int:
        """The special tokens in a row of two texts."""
        return 2 + self.separators

    def paired(self, first: Sequence[int], second: Sequence[int]) -> Row:
        opening = [self.start, *first, *[self.separator] * self.separators]
        row = plain_row("", [*opening, *second, self.separator])
        row.types[len(opening) :] = self.second_type
        return row

    def pair_row(self, first: str, second: str, max_length: int) -> Row:
        """The longer text is cut first."""
        ids = self.encode(first), self.encode(second)
        room = max_length - self.pair_overhead
        shorter = min(*map(len, ids), room // 2)
        kept = shorter if len(ids[0]) <= len(ids[1]) else room - shorter
        return self.paired(ids[0][:kept], ids[1][: room - kept])

    def to_bytes(self) -> bytes:
        return "".join(f"{token}\n" for token in self.tokens).encode()

    def standalone(self) -> tokenizers.Tokenizer:
        """For other programs: it adds the special tokens itself."""
        tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer.to_str())
        ends = ((self.tokens[id_], id_) for id_ in (self.separator, self.start))
        tokenizer.post_processor = tokenizers.processors.BertProcessing(*ends)
        tokenizer.decoder = tokenizers.decoders.WordPiece()
        tokenizer.add_special_tokens([self.tokens[id_] for id_ in self.specials])
        return tokenizer

    def identity(self) -> object:
        """What decides how a text is cut."""
        return self.to_bytes()

    @property
    def is_wordpiece(self) -> bool:
        return isinstance(self.tokenizer.model, tokenizers.models.WordPiece)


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
    return Vocabulary(read_tokens(path), lowercase, str(path), rules.keeps_marks(path))


def in_runs(lines: Iterable[str]) -> Iterator[list[str]]:
    """Each is enough work to hand to another process."""
    run = []
    characters = 0
    for line in lines:
        run.append(line)
        characters += len(line)
        if characters > _RUN_CHARACTERS:
            yield run
            run, characters = [], 0
    if run:
        yield run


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


def train_vocabulary(
    texts: Iterable[str], size: int, lowercase: bool, may_grow: bool = False
) -> Vocabulary:
    """`size` is an upper limit, unless it `may_grow` to hold every character."""
    normalizer = _normalizer(lowercase, keeps_marks=True)
    splitter = tokenizers.pre_tokenizers.BertPreTokenizer()

    def tally(lines: list[str]) -> Counter[str]:
        return Counter(normalizer.normalize_str(" ".join(lines)).split())

    spaced: Counter[str] = Counter()
    for counts in map_on_all_cores(tally, in_runs(texts)):
        spaced.update(counts)
    words: Counter[str] = Counter()
    for run, count in spaced.items():
        for word, _ in splitter.pre_tokenize_str(run):
            words[word] += count
    if not words:
        raise ElocuteError("the training text is empty; there is nothing to learn")
    letters = {letter for word in words for letter in word}
    tokens = [*_SPECIALS, *sorted(letters), *sorted({f"##{x}" for word in words for x in word[1:]})]
    if size < len(tokens) and may_grow:
        size = len(tokens)
        log.info("The vocabulary grows to %s tokens, to hold every character.", f"{size:,}")
    if size < len(tokens):
        raise ElocuteError(f"the text's characters need tokenizer.vocab_size={len(tokens)} or more")
    tokens = list(dict.fromkeys([*tokens, *_merges(words, size)]))[:size]
    return Vocabulary(tokens, lowercase, keeps_marks=True)
