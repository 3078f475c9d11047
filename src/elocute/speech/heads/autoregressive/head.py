"""The head `attention`: writes a transcript token by token, with any decoder and prompt format."""

import math
from collections.abc import Hashable, Sequence
from typing import Annotated, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.components import PROMPT_FORMATS
from elocute.config.marks import FIXED
from elocute.config.section import nested
from elocute.data.loader.windows import WindowsConfig
from elocute.data.targets import Conditioning, Targets
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError
from elocute.speech.advice import PLENTY_HOURS, Advice, Situation
from elocute.speech.heads.autoregressive import loops
from elocute.speech.heads.autoregressive.decoder import (
    IGNORE_INDEX,
    DecoderState,
    Predict,
    PromptFormat,
    Spoken,
    StepDecoder,
)
from elocute.speech.heads.autoregressive.losses import LossConfig, PositionLoss
from elocute.speech.heads.autoregressive.search import Candidate, Searcher
from elocute.speech.heads.autoregressive.transformer import TransformerDecoder, TransformerSizes
from elocute.speech.heads.base import Head, HeadOutput
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig
from elocute.task.graph import Graph


class AutoregressiveConfig(LossConfig):
    takes_large_vocabulary = True

    language: Annotated[str | None, FIXED] = None
    """Everything is taught and decoded as this language, such as `fr`. If null, each utterance is
    taught as its own, and decoding detects each recording's."""

    def checked_format(self, prompt_format: PromptFormat, translate: bool) -> PromptFormat:
        if prompt_format.languages:
            prompt_format.check(self.language, translate)
        elif self.language or translate:
            raise ElocuteError(
                "model.head.language and translate need a tokenizer with tokens for them, such as "
                "Whisper's"
            )
        return prompt_format


class AttentionConfig(AutoregressiveConfig, TransformerSizes):
    """A family with a decoder of its own registers a subclass, and overrides `build_decoder`."""

    translate: Annotated[bool, FIXED] = False
    """Whisper: the transcripts are translations into English."""
    windows: WindowsConfig = nested()

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        has_own_format = tokenizer.kind in PROMPT_FORMATS.names()
        kind = PROMPT_FORMATS.get(tokenizer.kind) if has_own_format else PromptFormat
        prompt_format = self.checked_format(kind(tokenizer, self.positions), self.translate)
        decoder = self.build_decoder(width, prompt_format.rows, dropout)
        return AutoregressiveHead(self, decoder, prompt_format, self.translate, self.windows)

    def build_decoder(self, width: int, rows: int, dropout: float) -> StepDecoder:
        if width % self.heads:
            raise ElocuteError(
                f"the attention head's {self.heads} heads must divide the encoder's width, {width}"
            )
        return TransformerDecoder(self, width, rows, dropout)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        advice.add("decode.beam", 5, "as is usual in other runtimes")
        advice.add("decode.segment_seconds", 15, "it is tuned on utterances, not on whole windows")
        if situation.hours < PLENTY_HOURS and not situation.is_new_language:
            reason = "the data has few of the words that it knows"
            advice.add("train.freeze", [rf"{self.kind}\.embedding\."], reason)
            reason = "so that it does not learn the sentences by heart"
            factor = 0.6 if situation.keeps_knowledge else 0.25  # of a rate that is then halved
            advice.add("optim.lr_factors", [[rf"{self.kind}\.", factor]], reason)
        return advice


class AutoregressiveHead(Head):
    """The decoder is named after the head's kind, and its rows of tokens are its `embedding`."""

    is_flat = True
    invents_text = True
    lm_beam = 4
    takes_host_lengths = True

    def __init__(
        self,
        config: AutoregressiveConfig,
        decoder: StepDecoder,
        prompt_format: PromptFormat,
        translate: bool = False,
        windows: WindowsConfig | None = None,
    ) -> None:
        super().__init__(config)
        self.config = config
        self.prompt_format = prompt_format
        self._loss = PositionLoss(config, prompt_format)
        self.add_module(self.kind, decoder)
        self.token_rows = (f"{self.kind}.embedding",)
        self.conditioning = Conditioning(config.language, translate)
        self.languages = prompt_format.languages
        self.most_tokens = prompt_format.most_tokens
        self.longest_seconds = prompt_format.window_seconds
        self.windows = windows if self.longest_seconds < math.inf else None

    @property
    def decoder(self) -> StepDecoder:
        return cast(StepDecoder, self.get_submodule(self.kind))

    def blocks_to_shard(self) -> list[nn.Module]:
        return list(self.decoder.blocks)

    def check_options(self, config: DecodeConfig) -> None:
        if self.languages:
            self.prompt_format.check(config.language, config.translate)
        else:
            super().check_options(config)
        if config.prompt and not self.prompt_format.takes_context:
            raise ElocuteError("this model was not trained with a prompt; use --hot-words")

    def _completed(self, asked: Conditioning, detected: str | None = None) -> Conditioning:
        """What an utterance leaves open is as in the run's config, or else as detected."""
        named = asked.language or self.config.language
        language = (named and self.prompt_format.tokenizer.language_named(named)) or detected
        return Conditioning(language, asked.translate or self.conditioning.translate, asked.prompt)

    def _predictor(self, state: DecoderState) -> Predict:
        return lambda prompts: self.decoder.logits(state.prefill(prompts))

    @torch.no_grad()
    def _detect(
        self, state: DecoderState, asked: Sequence[Conditioning]
    ) -> tuple[Sequence[str | None], list[float]]:
        """Each utterance's likeliest language, and the probability that nobody speaks."""
        if not self.languages:
            return [None] * len(asked), [0.0] * len(asked)
        return self.prompt_format.detect(self._predictor(state), asked)

    def losses(self, frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        """The output layer is large, so only the positions that have a label get logits."""
        conditioning = [self._completed(x) for x in targets.conditioning]
        if len(self.languages) > 1 and not all(x.language for x in conditioning):
            state = self.decoder.start(frames, upload(lengths, frames.device))
            detected, _ = self._detect(state, conditioning)
            conditioning = list(map(self._completed, conditioning, detected))
        rows = zip(targets.token_lists(), targets.spans, conditioning, strict=True)
        forced = [self.prompt_format.teacher_forcing(*row) for row in rows]
        frame_counts = lengths.clamp_min(1).tolist()
        states = self.decoder.teacher_force([x.inputs for x in forced], frames, frame_counts)
        labels = torch.tensor([label for x in forced for label in x.labels])
        labelled = (labels != IGNORE_INDEX).nonzero()[:, 0]
        logits = self.decoder.logits(states.index_select(0, upload(labelled, states.device)))
        counts = [len(x.labels) - x.labels.count(IGNORE_INDEX) for x in forced]
        losses = self._loss(logits, labels[labelled], torch.tensor(counts), targets, self.training)
        sums = torch.stack([of_utterance.sum() for of_utterance in losses.split(counts)])
        return HeadOutput({self.kind: sums}, logits.split(counts), torch.tensor(counts))

    def search_key(self, config: DecodeConfig) -> Hashable:
        """Each utterance has its own prompt, but all have the same suppressed tokens."""
        return tuple(self.prompt_format.suppressed_despite(config.hot_words))

    def search(
        self,
        frames: Tensor,
        lengths: Tensor,
        config: DecodeConfig,
        fusion: Fusion | None,
        conditioning: Sequence[Conditioning] | None = None,
    ) -> list[list[Hypothesis]]:
        beams = self._search(frames, lengths, config, fusion, conditioning)
        return beams if config.beam > 1 else [[best._replace(score=None)] for best, *_ in beams]

    def greedy_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig
    ) -> list[Hypothesis]:
        return [best._replace(score=None) for (best,) in self._search(frames, lengths, config)]

    def fused_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[Hypothesis]:
        return [x[0]._replace(score=None) for x in self._search(frames, lengths, config, fusion)]

    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[list[Hypothesis]]:
        return self._search(frames, lengths, config, fusion)

    @torch.no_grad()
    def _search(
        self,
        frames: Tensor,
        lengths: Tensor,
        config: DecodeConfig,
        fusion: Fusion | None = None,
        conditioning: Sequence[Conditioning] | None = None,
    ) -> list[list[Hypothesis]]:
        """Greedy without a `fusion`."""
        state = self.decoder.start(frames, lengths)
        usual = Conditioning(config.language, config.translate, config.prompt)
        asked = conditioning or [usual] * len(frames)
        detected, no_speech = self._detect(state, asked)
        conditioning = list(map(self._completed, asked, detected))
        prompts = [self.prompt_format.prompt(x) for x in conditioning]
        searcher = Searcher(self.decoder, state, self.prompt_format, prompts, config, frames.device)
        beams = searcher.beam(fusion) if fusion else [[x] for x in searcher.greedy()]
        return [
            [self._hypothesis(candidate, told.language, silence, config) for candidate in beam]
            for beam, told, silence in zip(beams, conditioning, no_speech, strict=True)
        ]

    def _hypothesis(
        self, candidate: Candidate, language: str | None, no_speech: float, config: DecodeConfig
    ) -> Hypothesis:
        """A loop that never ends is cut after its first turn."""
        rows, score, has_ended = candidate
        is_repetitive = config.guards and loops.is_repetitive(self.prompt_format.text_of(rows))
        kept = loops.before_loop(rows) if is_repetitive and not has_ended else rows
        has_overrun = not has_ended and len(rows) != config.max_tokens
        return Hypothesis(
            [row + self.prompt_format.offset for row in kept],
            [],
            score,
            language,
            no_speech=no_speech,
            mean_log_prob=score / (len(rows) + 1) if config.guards else 0.0,
            may_loop=is_repetitive or has_overrun,
        )

    def timed(
        self, hypothesis: Hypothesis, frames: Tensor, heard: int, config: DecodeConfig
    ) -> Hypothesis:
        return self.timed_together([hypothesis], [frames], [heard], config)[0]

    @torch.no_grad()
    def timed_together(
        self,
        hypotheses: Sequence[Hypothesis],
        frames: Sequence[Tensor],
        heard: Sequence[int],
        config: DecodeConfig,
    ) -> list[Hypothesis]:
        """The same pass gives `log_probs`."""
        spoken = {}
        for row, hypothesis in enumerate(hypotheses):
            asked = Conditioning(hypothesis.language, config.translate)
            prompt = self.prompt_format.prompt(self._completed(asked))
            tokens = [token - self.prompt_format.offset for token in hypothesis.tokens]
            if 0 < len(tokens) <= self.prompt_format.room_after(prompt):
                spoken[row] = Spoken(prompt, tokens, frames[row], max(heard[row], 1))
        timed = list(hypotheses)
        alignments = self.decoder.align(list(spoken.values())) if spoken else ()
        for row, (firsts, states) in zip(spoken, alignments, strict=False):
            log_probs = self._log_probs(states, spoken[row].tokens)
            timed[row] = timed[row]._replace(
                frames=firsts[:-1], ends=firsts[1:], log_probs=log_probs
            )
        return timed

    def _log_probs(self, states: Tensor, tokens: list[int]) -> list[float]:
        """Of each token, and of the end."""
        logits = self.decoder.logits(states, self.prompt_format.written_rows)
        labels = upload(torch.tensor([*tokens, self.prompt_format.end]), logits.device)
        return (-functional.cross_entropy(logits, labels, reduction="none")).tolist()

    def graphs(self, model: SpeechModel) -> list[Graph]:
        return self.decoder.graphs(model, self.prompt_format)

    def export_facts(self) -> dict[str, object]:
        return {
            "prefix": self.prompt_format.prompt(self.conditioning),
            "end": self.prompt_format.end,
            "token_offset": self.prompt_format.offset,
        }

    def language_logits(self, frames: Tensor, lengths: Tensor) -> Tensor:
        predict = self._predictor(self.decoder.start(frames, lengths))
        return self.prompt_format.language_logits(predict, len(frames))

    def language_facts(self, asked: str | None, usual: str | None) -> dict[str, object]:
        if len(self.languages) <= 1:
            return {}
        prompt = self.prompt_format.prompt(self._completed(Conditioning(asked), usual))
        return {"prefix": prompt, "languages": self.prompt_format.language_facts()}
