"""What a language model is given around the frames, and how it names the language."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from elocute.data.targets import Conditioning, Span
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.speech.heads.autoregressive.decoder import (
    IGNORE_INDEX,
    Predict,
    PromptFormat,
    TeacherForcing,
)
from elocute.speech.heads.llm.tokenizer import LlmTokenizer

AUDIO = -1  # in a prompt, it stands for all of the utterance's frames
_NO_LANGUAGE = "None"


class LlmPromptFormat(PromptFormat):
    """For a vocabulary of our own. A prompt is a question, and then the start of the answer."""

    def __init__(self, tokenizer: Tokenizer, most_tokens: int) -> None:
        super().__init__(tokenizer, most_tokens)
        self.most_tokens = most_tokens

    def room_after(self, prompt: list[int]) -> int:
        return self.most_tokens

    def question(self, context: str | None) -> list[int]:
        """It has `AUDIO` once, and not at its end. None of it is learnt."""
        return [self.start, AUDIO, self.start]

    def preamble(self, language: str | None) -> list[int]:
        """What the answer has before the transcript."""
        return []

    def prompt(self, conditioning: Conditioning) -> list[int]:
        return self.question(conditioning.prompt) + self.preamble(conditioning.language)

    def teacher_forcing(
        self, tokens: list[int], spans: Sequence[Span], conditioning: Conditioning
    ) -> TeacherForcing:
        """Where nobody speaks, there is no language."""
        question = self.question(conditioning.prompt)
        preamble = self.preamble(conditioning.language if tokens else None)
        answer = preamble + [id_ - self.offset for id_ in tokens]
        labels = [IGNORE_INDEX] * (len(question) - 1) + [*answer, self.end]
        return TeacherForcing(question + answer, labels)


class NamingPromptFormat(LlmPromptFormat):
    """For a language model's vocabulary. Of several languages, it names the one that it hears.

    No chat template is used: a model that is tuned on speech learns this prompt as readily, and it
    takes fewer positions.
    """

    offset = 1
    tokenizer: LlmTokenizer

    def __init__(self, tokenizer: LlmTokenizer, most_tokens: int) -> None:
        super().__init__(tokenizer, most_tokens)
        self.start = tokenizer.start
        self.end, *self.other_ends = tokenizer.ends
        self.languages = list(tokenizer.languages)
        is_text = [tokenizer.writes(row) for row in range(self.rows)]
        self.written_rows = max(self.rows - is_text[::-1].index(True), max(tokenizer.ends) + 1)
        self.suppressed = [x for x in range(self.written_rows) if not is_text[x] and x != self.end]
        self.language_rows = [self.rows_of(f" {x}")[0] for x in tokenizer.languages.values()]

    def rows_of(self, text: str) -> list[int]:
        return [id_ - self.offset for id_ in self.tokenizer.encode_within_word(text)]

    def question(self, context: str | None) -> list[int]:
        return [self.start, AUDIO, *self.rows_of("\n")]

    def after_name(self) -> list[int]:
        return self.rows_of(":")

    def preamble(self, language: str | None) -> list[int]:
        if len(self.languages) <= 1:
            return []
        name = self.tokenizer.languages.get(language or "", _NO_LANGUAGE)
        return self.rows_of(f"language {name}") + self.after_name()

    def check(self, language: str | None, translate: bool) -> None:
        if translate:
            raise ElocuteError("this model cannot translate; Whisper can")
        if language and not self.tokenizer.language_named(language):
            raise ElocuteError(
                f"this model has no language {language!r}.{suggestion(language, self.languages)} "
                "To fine-tune on a language that it lacks, name it in data.languages. "
                f"Its codes are: {' '.join(sorted(self.languages))}"
            )

    @functools.cached_property
    def _preambles(self) -> list[list[int]]:
        """Each language's, and last that of none."""
        return [self.preamble(language) for language in [*self.languages, None]]

    @functools.cached_property
    def _forks(self) -> dict[tuple[int, ...], dict[int, list[int]]]:
        """For each start at which preambles part: each next token, and those that have it."""
        following: dict[tuple[int, ...], dict[int, list[int]]] = defaultdict(dict)
        for index, rows in enumerate(self._preambles):
            for length, row in enumerate(rows):
                following[tuple(rows[:length])].setdefault(row, []).append(index)
        return {start: ways for start, ways in following.items() if len(ways) > 1}

    def _preamble_log_probs(self, predict: Predict, questions: list[list[int]]) -> Tensor:
        """[utterances, preambles], on the host. Most names differ in their first token."""
        totals = torch.zeros(len(questions), len(self._preambles))
        for start, ways in self._forks.items():
            logits = predict([[*question, *start] for question in questions])
            log_probs = logits[:, list(ways)].log_softmax(1).cpu()
            for column, indices in enumerate(ways.values()):
                totals[:, indices] += log_probs[:, column, None]
        return totals

    def language_logits(self, predict: Predict, count: int) -> Tensor:
        return self._preamble_log_probs(predict, [self.question(None)] * count)[:, :-1]

    def detect(
        self, predict: Predict, asked: Sequence[Conditioning]
    ) -> tuple[Sequence[str | None], list[float]]:
        """Nobody speaks if it names no language and then ends. Some write on, having named none."""
        if len(self.languages) == 1:
            return [self.languages[0]] * len(asked), [0.0] * len(asked)
        questions = [self.question(x.prompt) for x in asked]
        log_probs = self._preamble_log_probs(predict, questions)
        after_none = predict([question + self._preambles[-1] for question in questions])
        endings = after_none.softmax(1)[:, self.tokenizer.ends].sum(1).cpu()
        codes = [*self.languages, None]
        detected = [codes[index] for index in log_probs.argmax(1).tolist()]
        return detected, (log_probs[:, -1].exp() * endings).tolist()

    def language_facts(self) -> dict[str, object]:
        return {language: self.preamble(language) for language in self.languages}
