"""The languages that a prompt can name, and the tags by which the model says which it heard."""

import re
from collections import Counter
from collections.abc import Mapping

from elocute.data.languages import language_code
from elocute.data.tokenizers.base import Tokenizer
from elocute.speech.search.base import Hypothesis

AUTO = "auto"
_TAG = re.compile(r"<([a-z]{2,3}-[A-Z]{2})>")


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


class Prompts:
    """Names such as `en`, `en-GB` and `auto`, each with its slot in the one-hot prompt."""

    def __init__(self, slots: Mapping[str, int]) -> None:
        self.slots = dict(slots)
        self.auto = self.slots[AUTO]
        self._names = {_plain(name): name for name in slots}
        for name in slots:  # a bare code that is not listed means its first locale
            self._names.setdefault(language_code(name) or AUTO, name)

    def named(self, language: str | None) -> str | None:
        """Its own name for a language or a locale, if it has one. No language is `auto`."""
        exact = self._names.get(_plain(language or AUTO))
        return exact or self._names.get(language_code(language) or AUTO)

    def slot(self, language: str | None) -> int:
        """That of `auto`, for a language that it lacks."""
        return self.slots[self.named(language) or AUTO]


class Tags:
    """Pieces such as `<en-US>`. Under `auto`, the model writes one after each sentence."""

    def __init__(self, tokenizer: Tokenizer, prompts: Prompts) -> None:
        self.codes: dict[int, str | None] = {}  # by token
        self.endings: dict[int, list[int]] = {}  # by slot: what follows a sentence
        for token, piece in enumerate(tokenizer.pieces()):
            if not (tag := _TAG.fullmatch(piece)):
                continue
            self.codes[token] = language_code(tag[1]) if prompts.named(tag[1]) else None
            if tag[1] in prompts.slots:
                spaced = tokenizer.encode(piece)
                self.endings[prompts.slots[tag[1]]] = spaced if token in spaced else [token]


class TagRemover:
    """Takes the tags out of one hypothesis, which may grow between calls."""

    def __init__(self, tags: Tags, told: str | None) -> None:
        self._codes = tags.codes
        self._told = language_code(told)
        self._heard: Counter[str] = Counter()
        self._tokens: list[int] = []
        self._frames: list[int] = []
        self._seen = 0

    def __call__(self, tagged: Hypothesis) -> Hypothesis:
        """Its language is the one that the model was told, or else that of its commonest tag."""
        new = slice(self._seen, None)
        for token, frame in zip(tagged.tokens[new], tagged.frames[new], strict=True):
            if token not in self._codes:
                self._tokens.append(token)
                self._frames.append(frame)
            elif code := self._codes[token]:
                self._heard[code] += 1
        self._seen = len(tagged.tokens)
        language = self._told or max(self._heard, key=self._heard.__getitem__, default=None)
        return tagged._replace(tokens=self._tokens, frames=self._frames, language=language)
