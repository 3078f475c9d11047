"""The tokens around a transcript. Ids here are the network's rows, and not the tokenizer's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.speech.models.whisper.tokenizer import WINDOW_SECONDS, WhisperTokenizer
from elocute.speech.models.whisper.windows import Span
from elocute.speech.search.hot_words import phrase_and_bonus

NOT_LEARNT = -100
_LONGEST_PROMPT = 223


class Taught(NamedTuple):
    """What the network is given, and what it should answer at each place."""

    inputs: list[int]
    targets: list[int]


class Framing:
    """For a vocabulary of our own: blank starts a transcript, and ends it."""

    offset = 0  # a token's id, less its row
    start = end = BLANK
    longest_seconds = math.inf
    languages: Sequence[str] = ()
    language_rows: Sequence[int] = ()

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.rows = len(tokenizer) - self.offset
        self.written_rows = self.rows  # the rest are never text, nor its end
        self.suppressed = [tokenizer.unknown] if tokenizer.unknown else []
        self.suppressed_first: list[int] = []

    def suppressed_despite(self, hot_words: Sequence[str]) -> list[int]:
        return self.suppressed

    def prefix(self, language: str | None, translate: bool, prompt: str | None = None) -> list[int]:
        return [self.start]

    def taught(
        self, tokens: list[int], spans: Sequence[Span], language: str | None, translate: bool
    ) -> Taught:
        return Taught([self.start, *tokens], [*tokens, self.end])


class WhisperFraming(Framing):
    offset = 1
    longest_seconds = WINDOW_SECONDS
    tokenizer: WhisperTokenizer

    def __init__(self, tokenizer: WhisperTokenizer) -> None:
        super().__init__(tokenizer)
        self.start = self.special("startoftranscript")
        self.end = tokenizer.end - self.offset
        self.no_speech = tokenizer.no_speech - self.offset
        self.languages = tokenizer.languages
        self.language_rows = [self.special(x) for x in self.languages if tokenizer.is_multilingual]
        self.space = tokenizer.space - self.offset
        self.written_rows = self.rows if tokenizer.added else self.end + 1
        steering = range(self.end + 1, tokenizer.first_added - self.offset)
        barred = {*tokenizer.suppressed, *steering, *self.language_rows} - {self.end}
        self.suppressed = sorted(row for row in barred if row < self.written_rows)
        self.suppressed_first = [self.end]
        if not tokenizer.may_start_with_space:
            self.suppressed_first.insert(0, self.space)
        self._last_suppressed: tuple[list[str], list[int]] = [], self.suppressed

    def suppressed_despite(self, hot_words: Sequence[str]) -> list[int]:
        """Whoever asks for `10:30` or `C#` wants their marks too."""
        last_words, rows = self._last_suppressed
        if list(hot_words) != last_words:  # every batch asks, and there may be thousands
            phrases = (phrase_and_bonus(hot_word, 0)[0] for hot_word in hot_words)
            wanted = {row for phrase in phrases for row in self._rows_of(f" {phrase}")}
            rows = [row for row in self.suppressed if row not in wanted]
            self._last_suppressed = list(hot_words), rows
        return rows

    def special(self, name: str) -> int:
        return self.tokenizer.special(name) - self.offset

    def _rows_of(self, text: str) -> list[int]:
        return [id_ - self.offset for id_ in self.tokenizer.encode(text)]

    def check(self, language: str | None, translate: bool) -> None:
        if not self.tokenizer.is_multilingual and (translate or language not in (None, "en")):
            raise ElocuteError("this Whisper knows only English; use one without .en in its name")
        if language not in (None, *self.languages):
            raise ElocuteError(
                f"Whisper has no language {language!r}.{suggestion(str(language), self.languages)} "
                "To fine-tune on a language that it lacks, name none, and the one that sounds "
                f"most like it stands in. Its codes are: {' '.join(sorted(self.languages))}"
            )

    def prefix(self, language: str | None, translate: bool, prompt: str | None = None) -> list[int]:
        context = []
        if prompt:
            context = [self.special("startofprev"), *self._rows_of(prompt)[-_LONGEST_PROMPT:]]
        names = ["startoftranscript"]
        if self.tokenizer.is_multilingual:
            names += [str(language), "translate" if translate else "transcribe"]
        return [*context, *map(self.special, [*names, "notimestamps"])]

    def taught(
        self, tokens: list[int], spans: Sequence[Span], language: str | None, translate: bool
    ) -> Taught:
        """With `spans`, the text has timestamps. The language is learnt, or that there is none."""
        prefix = self.prefix(language, translate)
        ids = self._with_timestamps(tokens, spans) if spans and tokens else tokens
        text = [id_ - self.offset for id_ in ids]
        before_text = prefix[:-1] if spans and tokens else prefix
        targets = [NOT_LEARNT] * (len(before_text) - 1) + [*text, self.end]
        if not tokens:
            targets[0] = self.no_speech
        elif self.tokenizer.is_multilingual:
            targets[0] = prefix[1]
        return Taught([*before_text, *text], targets)

    def _with_timestamps(self, tokens: list[int], spans: Sequence[Span]) -> list[int]:
        timed = []
        done = 0
        for span in spans:
            if span.end is None:  # the window cuts it short, and the next one starts here
                timed.append(self.tokenizer.timestamp(span.start))
            elif span.tokens:
                start, end = map(self.tokenizer.timestamp, (span.start, span.end))
                timed += [start, *tokens[done : done + span.tokens], end]
            done += span.tokens
        return timed


def framing_of(tokenizer: Tokenizer) -> Framing:
    return (
        WhisperFraming(tokenizer) if isinstance(tokenizer, WhisperTokenizer) else Framing(tokenizer)
    )
