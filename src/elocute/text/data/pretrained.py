"""The tokenizer that came with a checkpoint, used as it is."""

from pathlib import Path

import numpy as np
import tokenizers

from elocute.data.tokenizers.base import WORD_START
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError, gist
from elocute.text.data.vocabulary import VOCABULARY_FILE, tokens_in_order
from elocute.text.data.wordpiece import Vocabulary, read_vocabulary, special_ids

TOKENIZER_FILE = "tokenizer.pretrained.json"
_BYTE_SPACE = "\u0120"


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
