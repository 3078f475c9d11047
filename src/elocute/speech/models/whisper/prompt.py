"""The special tokens that steer Whisper's decoder, and those that it may not write."""

from collections.abc import Sequence

from torch import Tensor

from elocute.data.targets import Conditioning, Span
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.speech.heads.autoregressive.decoder import (
    IGNORE_INDEX,
    Predict,
    PromptFormat,
    TeacherForcing,
)
from elocute.speech.models.whisper.tokenizer import WINDOW_SECONDS, WhisperTokenizer
from elocute.speech.search.hot_words import phrase_and_bonus


class WhisperPromptFormat(PromptFormat):
    offset = 1
    takes_context = True
    window_seconds = WINDOW_SECONDS
    tokenizer: WhisperTokenizer

    def __init__(self, tokenizer: WhisperTokenizer, positions: int) -> None:
        super().__init__(tokenizer, positions)
        self.start = self.special("startoftranscript")
        self.end = tokenizer.end - self.offset
        self.no_speech = tokenizer.no_speech - self.offset
        self.space = tokenizer.space - self.offset
        self.languages = tokenizer.languages
        if tokenizer.is_multilingual:
            self.language_rows = [self.special(code) for code in tokenizer.language_codes]
        self.written_rows = self.rows if tokenizer.added else self.end + 1
        steering = range(self.end + 1, tokenizer.first_added - self.offset)
        barred = {*tokenizer.suppressed, *steering, *self.language_rows} - {self.end}
        self.suppressed = sorted(row for row in barred if row < self.written_rows)
        self.suppressed_first = [self.end]
        if not tokenizer.may_start_with_space:
            self.suppressed_first.insert(0, self.space)
        self._last_suppressed: tuple[list[str], list[int]] = [], self.suppressed

    def special(self, name: str) -> int:
        return self.tokenizer.special(name) - self.offset

    def rows_of(self, text: str) -> list[int]:
        return [id_ - self.offset for id_ in self.tokenizer.encode(text)]

    def suppressed_despite(self, hot_words: Sequence[str]) -> list[int]:
        """Whoever asks for `10:30` or `C#` wants their marks too."""
        last_words, rows = self._last_suppressed
        if list(hot_words) != last_words:  # every batch asks, and there may be thousands
            phrases = (phrase_and_bonus(hot_word, 0)[0] for hot_word in hot_words)
            wanted = {row for phrase in phrases for row in self.rows_of(f" {phrase}")}
            rows = [row for row in self.suppressed if row not in wanted]
            self._last_suppressed = list(hot_words), rows
        return rows

    def check(self, language: str | None, translate: bool) -> None:
        is_lacking = language and not self.tokenizer.code_of(language)
        if not self.tokenizer.is_multilingual and (translate or is_lacking):
            raise ElocuteError("this Whisper knows only English; use one without .en in its name")
        if is_lacking:
            raise ElocuteError(
                f"Whisper has no language {language!r}.{suggestion(str(language), self.languages)} "
                "To fine-tune on a language that it lacks, name it in data.languages. "
                f"Its codes are: {' '.join(sorted(self.languages))}"
            )

    def language_logits(self, predict: Predict, count: int) -> Tensor:
        return predict([[self.start]] * count)[:, list(self.language_rows)]

    def detect(
        self, predict: Predict, asked: Sequence[Conditioning]
    ) -> tuple[list[str], list[float]]:
        probabilities = predict([[self.start]] * len(asked)).softmax(1)
        rows = [self.special(code) for code in self.tokenizer.language_codes]
        best = probabilities[:, rows].argmax(1).tolist()
        return [self.languages[i] for i in best], probabilities[:, self.no_speech].tolist()

    def _context(self, prompt: str | None, room: int) -> list[int]:
        """The end of the earlier text, in at most `room` tokens and half of all the positions."""
        count = min(room, self.positions // 2) - 1
        if not prompt or count < 1:
            return []
        return [self.special("startofprev"), *self.rows_of(prompt)[-count:]]

    def _task(self, conditioning: Conditioning, has_timestamps: bool = False) -> list[int]:
        names = ["startoftranscript"]
        if self.tokenizer.is_multilingual:
            names.append(self.tokenizer.code_of(conditioning.language or "en") or "en")
            names.append("translate" if conditioning.translate else "transcribe")
        if not has_timestamps:
            names.append("notimestamps")
        return [self.special(name) for name in names]

    def prompt(self, conditioning: Conditioning) -> list[int]:
        return self._context(conditioning.prompt, self.positions) + self._task(conditioning)

    def teacher_forcing(
        self, tokens: list[int], spans: Sequence[Span], conditioning: Conditioning
    ) -> TeacherForcing:
        """With `spans`, the text has timestamps. The language is learnt, or that there is none."""
        has_timestamps = bool(spans and tokens)
        task = self._task(conditioning, has_timestamps)
        ids = self._with_timestamps(tokens, spans) if has_timestamps else tokens
        text = [id_ - self.offset for id_ in ids]
        labels = [IGNORE_INDEX] * (len(task) - 1) + [*text, self.end]
        if not tokens:
            labels[0] = self.no_speech
        elif self.tokenizer.is_multilingual:
            labels[0] = task[1]
        context = self._context(conditioning.prompt, self.positions - len(labels))
        return TeacherForcing(context + task + text, [IGNORE_INDEX] * len(context) + labels)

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
