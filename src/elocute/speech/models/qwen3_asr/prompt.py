"""Qwen3-ASR's three turns: the context, the audio, and an answer that names the language."""

from elocute.speech.heads.llm.prompt import AUDIO, NamingPromptFormat
from elocute.speech.models.qwen3_asr.tokenizer import (
    AUDIO_END,
    AUDIO_START,
    TRANSCRIPT_START,
    Qwen3AsrTokenizer,
)

_CONTEXT_TOKENS = 2048  # the last of them are kept


class Qwen3AsrPromptFormat(NamingPromptFormat):
    takes_context = True
    tokenizer: Qwen3AsrTokenizer

    def question(self, context: str | None) -> list[int]:
        row = self.tokenizer.steering_row
        system = self.rows_of(f"system\n{context or ''}")
        if len(system) > _CONTEXT_TOKENS:
            system = self.rows_of("system\n") + system[-_CONTEXT_TOKENS:]
        user = [*self.rows_of("user\n"), row(AUDIO_START), AUDIO, row(AUDIO_END)]
        between = [self.end, *self.rows_of("\n"), self.start]
        return [self.start, *system, *between, *user, *between, *self.rows_of("assistant\n")]

    def after_name(self) -> list[int]:
        return [self.tokenizer.steering_row(TRANSCRIPT_START)]
