"""Whisper's byte-level tokenizer, the special tokens that steer its decoder, and what it bars."""

import copy
import functools
import itertools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import tokenizers

from elocute.data.languages import language_code
from elocute.data.tokenizers.base import BLANK, WORD_START, Tokenizer
from elocute.data.tokenizers.byte_level import SPACE, bytes_of
from elocute.io.text import is_text
from elocute.runtime.errors import ElocuteError, gist

WINDOW_SECONDS = 30
TIMESTAMPS_A_SECOND = 50
# Whisper was trained on next to none of these, so little is lost if one stands in for another.
_LEAST_KNOWN = (
    "ba su haw ln tt as mg bo my lb sa tk fo lo sd tg oc sn so yo ha ps am yi ht mt".split()
)
_ADDED_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")


def _text_tokenizer(model: dict[str, Any]) -> tokenizers.Tokenizer:
    try:
        bpe = tokenizers.Tokenizer.from_str(json.dumps({"model": model}))
    except Exception as error:  # it has no class of its own
        raise ElocuteError(
            f"the model's tokenizer is not Whisper's ({gist(error)}); copy its tokenizer.json again"
        ) from None
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    return bpe


class _Encoder:
    """Text -> ids. Its tables of merges take long to build and decoding needs none, so they wait.

    It is not told of the special tokens, so a transcript that spells one stays text.
    """

    def __init__(self, model: dict[str, Any], added: Mapping[int, dict[str, Any]]) -> None:
        self._model = model
        self._added = added

    @functools.cached_property
    def _tables(self) -> tuple[tokenizers.Tokenizer, dict[int | None, int]]:
        bpe = _text_tokenizer(self._model)
        bpe.add_tokens([tokenizers.AddedToken(**token) for token in self._added.values()])
        return bpe, {bpe.token_to_id(x["content"]): id_ for id_, x in self._added.items()}

    def __call__(self, text: str) -> list[int]:
        bpe, added_ids = self._tables
        return [added_ids.get(id_, id_ + 1) for id_ in bpe.encode(text).ids]


class WhisperTokenizer(Tokenizer):
    """Whisper's ids, moved up by one to make room for blank.

    Text comes first, then the special tokens, then a timestamp for each 20 ms of a window, and
    then any tokens that a checkpoint has added.
    """

    kind = "whisper"
    version = 4
    is_large = True
    _published: Self | None = None

    def __init__(
        self,
        model: dict[str, Any],
        specials: list[str],
        suppressed: list[int],
        multilingual: bool,
        may_start_with_space: bool = False,
        added: Sequence[dict[str, Any]] = (),
        added_languages: Sequence[str] = (),
        stand_ins: Mapping[str, str] | None = None,
    ) -> None:
        """`model` and `added` are as in a `tokenizer.json`. `suppressed` has Whisper's own ids.

        Before most letters of many scripts, a space is a token of its own. Unless a transcript
        `may_start_with_space`, `encode` leaves that token out there, and decoding bars it there.
        """
        self.model = model
        self.specials = specials
        self.suppressed = suppressed
        self.is_multilingual = multilingual
        self.may_start_with_space = may_start_with_space
        self.added = [{key: token[key] for key in _ADDED_FIELDS} for token in added]
        self.has_added_tokens = bool(added)
        self.added_languages = list(added_languages)
        self.space = 1 + model["vocab"][SPACE]
        self.end = 1 + model["vocab"].get(specials[0], len(model["vocab"]))
        self._first_timestamp = self.end + len(specials)
        self.first_added = self.timestamp(WINDOW_SECONDS) + 1
        added_ids = {x["content"]: id_ for id_, x in enumerate(self.added, self.first_added)}
        self._special_ids = {name: id_ for id_, name in enumerate(specials, self.end)} | added_ids
        codes = [name.strip("<|>") for name in specials[2 : specials.index("<|translate|>")]]
        self.language_codes = [*codes, *added_languages] if multilingual else ["en"]  # the tokens'
        self.stand_ins: dict[str, str] = dict(stand_ins or {})

        steering = {f"<|{code}|>" for code in added_languages}
        texts = [x for x in self.added if not x["special"] and x["content"] not in steering]
        self._added_texts = {added_ids[x["content"]]: x["content"] for x in texts}
        self._encode = _Encoder(model, {added_ids[x["content"]]: x for x in texts})
        self._text_pieces = sorted(model["vocab"], key=model["vocab"].get)[: self.end - 1]

    @classmethod
    def from_stored(cls, arguments: dict[str, Any], version: int) -> Self:
        """In version 2, `suppressed` was the source's, whatever the model had been taught since."""
        stored = cls(**arguments)
        if version > 2:
            return stored
        tuned = stored.allowing_any_text()
        tuned._published = stored
        return tuned

    def as_published(self) -> Self:
        return self._published or self

    def text_tokenizer(self) -> tokenizers.Tokenizer:
        """The BPE alone, with no special or added token."""
        return _text_tokenizer(self.model)

    def allowing(self, ids: Iterable[int]) -> Self:
        allowed = {id_ - 1 for id_ in ids}
        tokenizer = copy.copy(self)
        tokenizer.suppressed = [id_ for id_ in self.suppressed if id_ not in allowed]
        return tokenizer

    def allowing_any_text(self) -> Self:
        """A copy for a model that was tuned on unknown transcripts, each with a space first."""
        tokenizer = self.allowing(range(self.end))
        tokenizer.may_start_with_space = True
        return tokenizer

    @property
    def languages(self) -> list[str]:
        """What each of `language_codes` stands for."""
        names = {code: name for name, code in self.stand_ins.items()}
        return [names.get(code, code) for code in self.language_codes]

    def code_of(self, language: str) -> str | None:
        """That of the token for a language, however the language is written."""
        usual = language_code(language) or language
        for name in (language, usual):
            if name in self.stand_ins:
                return self.stand_ins[name]
            if name in self.language_codes:
                return name
        return next((x for x in self.added_languages if language_code(x) == usual), None)

    def language_named(self, name: str) -> str | None:
        code = self.code_of(name)
        return code and self.languages[self.language_codes.index(code)]

    def _reclaiming(self, languages: Collection[str]) -> Self:
        """A copy, in which none of these languages stands in for another."""
        tokenizer = copy.copy(self)
        tokenizer.stand_ins = {
            x: code for x, code in self.stand_ins.items() if code not in languages
        }
        return tokenizer

    def lacks(self, languages: Sequence[str]) -> list[str]:
        tokenizer = self._reclaiming(languages)
        return [x for x in languages if self.is_multilingual and not tokenizer.code_of(x)]

    def spare_languages(self, taken: Collection[str]) -> list[str]:
        used = {"en", *taken, *self.stand_ins.values(), *self.added_languages}
        free = [code for code in self.language_codes if code not in used]
        if not free:
            raise ElocuteError(
                f"Whisper has tokens for only {len(self.language_codes)} languages; give related "
                "languages one name"
            )
        # The tokens are in order of how much of each language Whisper has heard.
        return [code for code in _LEAST_KNOWN if code in free] or free[-1:]

    def teaching(self, languages: Sequence[str], stand_ins: Iterable[tuple[str, str]]) -> Self:
        tokenizer = self._reclaiming(languages)
        for name, stand_in in stand_ins:
            language, code = language_code(name) or name, language_code(stand_in)
            if language in self.language_codes:
                raise ElocuteError(f"tokenizer.stand_ins: Whisper has {name!r}, so leave it out")
            others = (x for other, x in tokenizer.stand_ins.items() if other != language)
            if code not in self.language_codes or code in (*languages, *others):
                raise ElocuteError(
                    f"tokenizer.stand_ins: {stand_in!r} cannot stand in for {name!r}; choose one "
                    "of Whisper's languages that the run does not use"
                )
            tokenizer.stand_ins[language] = code
        for language in tokenizer.lacks(languages):
            tokenizer.stand_ins[language] = tokenizer.spare_languages(languages)[0]
        return tokenizer

    def id_of(self, token: str) -> int:
        """Of a special or an added token."""
        return self._special_ids[token]

    def special(self, name: str) -> int:
        return self.id_of(f"<|{name}|>")

    @property
    def no_speech(self) -> int:
        return self.special("notimestamps") - 1  # its name varies

    def timestamp(self, seconds: float) -> int:
        return self._first_timestamp + round(seconds * TIMESTAMPS_A_SECOND)

    def __len__(self) -> int:
        return self.first_added + len(self.added)

    def encode(self, text: str) -> list[int]:
        """The ids of a transcript; or, if it begins with a space, of a later part of one."""
        if not text or text.startswith(" "):
            return self.encode_within_word(text)
        ids = self.encode_within_word(f" {text}")
        return ids[1:] if ids[0] == self.space and not self.may_start_with_space else ids

    def encode_within_word(self, text: str) -> list[int]:
        return self._encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        parts = []
        for is_added, run in itertools.groupby(ids, self._added_texts.__contains__):
            if is_added:  # these are not spelt in bytes
                parts += [self._added_texts[id_] for id_ in run]
            else:
                pieces = [self._text_pieces[id_ - 1] for id_ in run if BLANK < id_ < self.end]
                parts.append(tokenizers.decoders.ByteLevel().decode(pieces))
        return " ".join("".join(parts).split())

    def covers(self, character: str) -> bool:
        return is_text(character)

    def timestamp_pieces(self) -> list[str]:
        ticks = range(self.first_added - self._first_timestamp)
        return [f"<|{tick / TIMESTAMPS_A_SECOND:.2f}|>" for tick in ticks]

    def pieces(self) -> list[str]:
        spelt = [piece.replace(SPACE, WORD_START) for piece in self._text_pieces]
        added = [token["content"].replace(" ", WORD_START) for token in self.added]
        return ["<blk>", *spelt, *self.specials, *self.timestamp_pieces(), *added]

    def text_bytes(self) -> list[bytes]:
        """What each token writes, by Whisper's id. That may be part of a character, or nothing."""
        spelt = map(bytes_of, self._text_pieces)
        others = (self._added_texts.get(id_, "").encode() for id_ in range(self.end, len(self)))
        return [*spelt, *others]

    def token_texts(self) -> list[str]:
        return ["", *(x.decode(errors="surrogateescape") for x in self.text_bytes())]

    def to_bytes(self) -> bytes:
        return self._as_json(
            model=self.model,
            specials=self.specials,
            suppressed=self.suppressed,
            multilingual=self.is_multilingual,
            may_start_with_space=self.may_start_with_space,
            added=self.added,
            added_languages=self.added_languages,
            stand_ins=self.stand_ins,
        )
