"""The head `llm`: the frames are projected into the prompt of a decoder-only language model."""

import math
from collections.abc import Sequence
from typing import Annotated, cast

import torch
from torch import Tensor

from elocute.config.components import PROMPT_FORMATS
from elocute.config.marks import COMMON, FREE, MAYBE_PATH, START
from elocute.config.section import Amount, Size
from elocute.data.targets import Conditioning, Targets
from elocute.data.tokenizers.base import Tokenizer
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.speech.advice import FREEZE, PLENTY_HOURS, RATE, Advice, Situation
from elocute.speech.heads.autoregressive.decoder import PromptFormat
from elocute.speech.heads.autoregressive.head import AutoregressiveConfig, AutoregressiveHead
from elocute.speech.heads.base import Head, HeadOutput
from elocute.speech.heads.llm import graphs
from elocute.speech.heads.llm.decoder import LanguageModel, LanguageModelSizes
from elocute.speech.heads.llm.importer import read_language_model
from elocute.speech.heads.llm.projector import Projector, embedding_ctc_losses
from elocute.speech.heads.llm.prompt import AUDIO, LlmPromptFormat
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig
from elocute.task.config import ModelName
from elocute.task.graph import Graph

_TUNING_RATE = 2e-5  # that Qwen3-ASR's makers fine-tune it at


class LlmConfig(AutoregressiveConfig, LanguageModelSizes):
    has_outliers = True

    init: Annotated[ModelName | None, START, MAYBE_PATH, COMMON] = None
    """A Llama or a Qwen3, as a folder or a hub name: gives the language model's shape, first
    weights and tokenizer. `model.init` then gives only the encoder."""
    stack: Size = 5
    """So many of the encoder's frames make one position of the prompt."""
    projector_width: Size = 1024
    """Width of the hidden layer between the frames and the language model."""
    most_tokens: Annotated[Size, FREE] = 512
    """The most tokens in a transcript."""
    ctc_weight: Annotated[Amount, FREE] = 0.0
    """Of a CTC loss that draws the projected frames towards the embeddings of the tokens that are
    spoken. A new projector learns far sooner with it."""

    @property
    def source_name(self) -> str | None:
        return self.init

    def read_source(self) -> Source:
        return read_language_model(cast(str, self.init))

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        has_own_format = tokenizer.kind in PROMPT_FORMATS.names()
        kind = PROMPT_FORMATS.get(tokenizer.kind) if has_own_format else LlmPromptFormat
        if not issubclass(kind, LlmPromptFormat):
            raise ElocuteError(
                "model.head=llm needs a language model; add one, as "
                "model.head.init=HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        prompt_format = self.checked_format(kind(tokenizer, self.most_tokens), translate=False)
        projector = Projector(width, self.stack, self.projector_width, self.width)
        decoder = LanguageModel(self, prompt_format.rows, dropout)
        return LlmHead(self, projector, decoder, prompt_format)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        if not situation.uses_lora:
            advice.add(RATE, _TUNING_RATE, "suits a language model")
        if situation.hours < PLENTY_HOURS and not situation.is_new_language:
            advice.add(FREEZE, [r"llm\.embedding\."], "the data has few of the words that it knows")
        return advice


class LlmHead(AutoregressiveHead):
    """Its modules are `projector` and `llm`, so LoRA can adapt one while the other is trained."""

    def __init__(
        self,
        config: LlmConfig,
        projector: Projector,
        decoder: LanguageModel,
        prompt_format: PromptFormat,
    ) -> None:
        super().__init__(config, decoder, prompt_format)
        self.projector = projector
        self._ctc_weight = config.ctc_weight
        self.token_rows = ("llm.embedding", "llm.output")

    def term_weights(self) -> dict[str, float]:
        weights = super().term_weights()
        if self._ctc_weight:
            weights["llm_ctc"] = self.loss_weight * self._ctc_weight
        return weights

    def losses(self, frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        frames, lengths = self.projector(frames, lengths)
        output = super().losses(frames, lengths, targets)
        if self.training and self._ctc_weight:
            offset = self.prompt_format.offset
            texts = [[id_ - offset for id_ in tokens] for tokens in targets.token_lists()]
            embedding = cast(LanguageModel, self.decoder).embedding.weight
            counts = lengths.clamp_min(1).tolist()
            output.losses["llm_ctc"] = embedding_ctc_losses(frames, counts, texts, embedding)
        return output

    @torch.no_grad()
    def _search(
        self,
        frames: Tensor,
        lengths: Tensor,
        config: DecodeConfig,
        fusion: Fusion | None = None,
        conditioning: Sequence[Conditioning] | None = None,
    ) -> list[list[Hypothesis]]:
        frames, lengths = self.projector(frames, lengths)
        return super()._search(frames, lengths, config, fusion, conditioning)

    def language_logits(self, frames: Tensor, lengths: Tensor) -> Tensor:
        return super().language_logits(*self.projector(frames, lengths))

    @torch.no_grad()
    def timed_together(
        self,
        hypotheses: Sequence[Hypothesis],
        frames: Sequence[Tensor],
        heard: Sequence[int],
        config: DecodeConfig,
    ) -> list[Hypothesis]:
        stack = self.projector.stack
        projected = []
        for of_utterance in frames:
            (padded,), length = self.projector(
                of_utterance[None], torch.tensor([len(of_utterance)])
            )
            projected.append(padded[: max(int(length), 1)])
        positions = [math.ceil(count / stack) for count in heard]
        return [
            x._replace(frames=[stack * t for t in x.frames], ends=[stack * t for t in x.ends])
            for x in super().timed_together(hypotheses, projected, positions, config)
        ]

    def graphs(self, model: SpeechModel) -> list[Graph]:
        return [graphs.encoder_graph(model), graphs.decoder_graph(model, self.prompt_format, AUDIO)]

    def export_facts(self) -> dict[str, object]:
        return super().export_facts() | {"audio_token": AUDIO}
