"""The attention head: writes a transcript token by token, looking at the encoder's frames."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import FIXED, FREE
from elocute.config.section import Count, Fraction, Size, nested
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError
from elocute.speech.advice import PLENTY_HOURS, Advice, Situation
from elocute.speech.heads.autoregressive import graphs, loops, timing
from elocute.speech.heads.autoregressive.decoder import Decoding, Network
from elocute.speech.heads.autoregressive.prompt import NOT_LEARNT, WhisperFraming, framing_of
from elocute.speech.heads.autoregressive.search import Path, Searcher
from elocute.speech.heads.base import Head, HeadConfig
from elocute.speech.heads.graphs import SherpaModel
from elocute.speech.model import SpeechModel
from elocute.speech.models.whisper.windows import Span, WindowsConfig
from elocute.speech.search.base import DecodeConfig, Hypothesis
from elocute.speech.search.fusion import Fusion
from elocute.task.graph import Graph

if TYPE_CHECKING:  # inference imports no training
    from elocute.data.loader.batching import SpeechBatch

_SPARE_POSITIONS = 8  # for the tokens before a transcript, and its timestamps


class AttentionConfig(HeadConfig):
    takes_whisper_tokens = True

    blocks: Size = 2
    """Transformer blocks, which are as wide as the encoder's frames."""
    heads: Size = 4
    """Attention heads."""
    expansion: Size = 4
    """How many times wider the feed-forward layers are."""
    positions: Annotated[Size, Field(gt=_SPARE_POSITIONS)] = 448
    """The most tokens in a transcript, with the few that come before it."""
    alignment_heads: list[tuple[Count, Count]] = []
    """Pairs of a block and a head whose attention gives word times. If empty, all the heads of the
    later half of the blocks."""
    language: Annotated[str | None, FIXED] = None
    """Whisper's code for the language, such as `fr`. If null, fine-tuning detects it in the data,
    and decoding in each recording."""
    translate: Annotated[bool, FIXED] = False
    """Whisper: the transcripts are translations into English."""
    label_smoothing: Annotated[Fraction, FREE] = 0.0
    """The probability that training spreads over the wrong tokens."""
    windows: WindowsConfig = nested()

    @model_validator(mode="after")
    def _has_its_alignment_heads(self) -> Self:
        if any(block >= self.blocks or head >= self.heads for block, head in self.alignment_heads):
            raise ValueError("alignment_heads names a block or a head that there is not")
        return self

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        if width % self.heads:
            raise ElocuteError(
                f"the attention head's {self.heads} heads must divide the encoder's width, {width}"
            )
        return AttentionHead(self, width, tokenizer, dropout)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        advice.add("decode.beam", 5, "as in Whisper's other runtimes")
        advice.add("decode.segment_seconds", 15, "it is tuned on utterances, not on whole windows")
        if situation.hours < PLENTY_HOURS and not situation.is_new_language:
            reason = "the data has few of the words that it knows"
            advice.add("train.freeze", [r"attention\.embedding\."], reason)
            reason = "so that it does not learn the sentences by heart"
            advice.add("optim.lr_factors", [[r"attention\.", 0.25]], reason)
        return advice


class AttentionHead(Head):
    is_flat = True
    token_rows = ("attention.embedding",)
    invents_text = True
    lm_beam = 4
    takes_host_lengths = True

    def __init__(
        self, config: AttentionConfig, width: int, tokenizer: Tokenizer, dropout: float
    ) -> None:
        super().__init__(config)
        self.config = config
        self.framing = framing_of(tokenizer)
        self.longest_seconds = self.framing.longest_seconds
        self.most_tokens = config.positions - _SPARE_POSITIONS
        self.languages = self.framing.languages
        if isinstance(self.framing, WhisperFraming):
            self.framing.check(config.language, config.translate)
            self.windows = config.windows
        elif config.language or config.translate:
            raise ElocuteError("model.head.language and translate need Whisper's tokenizer")
        sizes = config.model_dump(include={"positions", "blocks", "heads", "expansion"})
        self.attention = Network(rows=self.framing.rows, width=width, dropout=dropout, **sizes)

    def blocks_to_shard(self) -> list[nn.Module]:
        return list(self.attention.blocks)

    def check_options(self, config: DecodeConfig) -> None:
        if isinstance(self.framing, WhisperFraming):
            self.framing.check(config.language, config.translate)
        else:
            super().check_options(config)

    def loss(
        self, frames: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> Tensor:
        languages = self._spoken(frames, lengths)
        return self._losses(frames, lengths, tokens, token_lengths, [()] * len(frames), languages)

    def batch_losses(
        self, frames: Tensor, lengths: Tensor, batch: "SpeechBatch", token_lengths: Tensor
    ) -> dict[str, Tensor]:
        spans = [layout.spans for layout in batch.layouts]
        languages = self._spoken(frames, lengths)
        losses = self._losses(frames, lengths, batch.tokens, token_lengths, spans, languages)
        return {self.kind: losses}

    def _spoken(self, frames: Tensor, lengths: Tensor) -> Sequence[str | None]:
        """Each utterance's language: the run's, or else the one that is heard."""
        if len(self.languages) > 1 and not self.config.language:
            decoding = Decoding(self.attention, frames, upload(lengths, frames.device))
            return self._listen(decoding, frames)[0]
        return [self.config.language] * len(frames)

    def _losses(
        self,
        frames: Tensor,
        lengths: Tensor,
        tokens: Tensor,
        token_lengths: Tensor,
        spans: Sequence[Sequence[Span]],
        languages: Sequence[str | None],
    ) -> Tensor:
        rows = zip(tokens.tolist(), token_lengths.tolist(), spans, languages, strict=True)
        taught = [
            self.framing.taught(ids[:count], times, language, self.config.translate)
            for ids, count, times, language in rows
        ]
        frame_counts = lengths.clamp_min(1).tolist()
        states = self.attention.on_transcripts([x.inputs for x in taught], frames, frame_counts)
        # The output layer is large, so it sees only the places that have something to learn.
        targets = torch.tensor([target for x in taught for target in x.targets])
        places = (targets != NOT_LEARNT).nonzero()[:, 0]
        losses = functional.cross_entropy(
            self.attention.logits(states.index_select(0, upload(places, states.device))),
            upload(targets[places], states.device),
            reduction="none",
            label_smoothing=self.config.label_smoothing if self.training else 0.0,
        )
        counts = [len(x.targets) - x.targets.count(NOT_LEARNT) for x in taught]
        return torch.stack([of_utterance.sum() for of_utterance in losses.split(counts)])

    @torch.no_grad()
    def _listen(self, decoding: Decoding, frames: Tensor) -> tuple[list[str], list[float]]:
        """Each utterance's likeliest language, and the probability that nobody speaks."""
        framing = self.framing
        if not isinstance(framing, WhisperFraming):
            return [""] * len(frames), [0.0] * len(frames)
        starts = torch.full((len(frames), 1), framing.start, device=frames.device)
        probabilities = self.attention.logits(decoding.advance(starts)).softmax(1)
        decoding.restart()
        best = probabilities[:, [*map(framing.special, self.languages)]].argmax(1).tolist()
        return [self.languages[i] for i in best], probabilities[:, framing.no_speech].tolist()

    def _prefix(self, language: str | None, config: DecodeConfig) -> list[int]:
        translate = config.translate or self.config.translate
        return self.framing.prefix(language, translate, config.prompt)

    def _text(self, tokens: list[int]) -> str:
        return self.framing.tokenizer.decode([row + self.framing.offset for row in tokens])

    @torch.no_grad()
    def _search(
        self,
        frames: Tensor,
        lengths: Tensor,
        config: DecodeConfig,
        find: Callable[[Searcher, Decoding, Tensor], list[list[Path]]],
    ) -> list[list[Hypothesis]]:
        decoding = Decoding(self.attention, frames, lengths)
        detected, no_speech = self._listen(decoding, frames)
        languages = [config.language or self.config.language or x or None for x in detected]
        prefixes = torch.tensor([self._prefix(x, config) for x in languages], device=frames.device)
        room = self.config.positions - prefixes.shape[1]
        barred = self.framing.suppressed_despite(config.hot_words), self.framing.suppressed_first
        searcher = Searcher(
            self.attention,
            self.framing,
            min(config.max_tokens or room, room),
            lambda tokens: config.guards and loops.is_stuck(self._text(tokens)),
            *(upload(torch.tensor(rows, dtype=torch.int64), frames.device) for rows in barred),
        )
        beams = find(searcher, decoding, prefixes)
        return [
            [self._hypothesis(path, language, silence, config) for path in paths]
            for paths, language, silence in zip(beams, languages, no_speech, strict=True)
        ]

    def _hypothesis(
        self, path: Path, language: str | None, no_speech: float, config: DecodeConfig
    ) -> Hypothesis:
        """A loop that never ends is cut after its first turn."""
        rows = path.tokens
        is_repetitive = config.guards and loops.is_repetitive(self._text(rows))
        if is_repetitive and not path.has_ended:
            rows = loops.before_loop(rows)
        has_overrun = not path.has_ended and len(path.tokens) != config.max_tokens
        return Hypothesis(
            [row + self.framing.offset for row in rows],
            [],
            path.score,
            language,
            no_speech=no_speech,
            mean_log_prob=path.score / (len(path.tokens) + 1) if config.guards else 0.0,
            may_loop=is_repetitive or has_overrun,
        )

    def greedy_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig
    ) -> list[Hypothesis]:
        def find(searcher: Searcher, decoding: Decoding, prefixes: Tensor) -> list[list[Path]]:
            return [[path] for path in searcher.greedy(decoding, prefixes)]

        return [
            best._replace(score=None) for (best,) in self._search(frames, lengths, config, find)
        ]

    def fused_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[Hypothesis]:
        beams = self.beam_search(frames, lengths, config, fusion)  # of one hypothesis each
        return [beam[0]._replace(score=None) for beam in beams]

    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[list[Hypothesis]]:
        def find(searcher: Searcher, decoding: Decoding, prefixes: Tensor) -> list[list[Path]]:
            return searcher.beam(decoding, prefixes, config.beam, fusion)

        return self._search(frames, lengths, config, find)

    @property
    def alignment_heads(self) -> list[tuple[int, int]]:
        blocks = range(self.config.blocks // 2, self.config.blocks)
        return self.config.alignment_heads or [*itertools.product(blocks, range(self.config.heads))]

    @torch.no_grad()
    def timed(
        self, hypothesis: Hypothesis, frames: Tensor, heard: int, config: DecodeConfig
    ) -> Hypothesis:
        """The same pass gives `log_probs`."""
        language = hypothesis.language or self.config.language or next(iter(self.languages), None)
        prefix = self._prefix(language, config.model_copy(update={"prompt": None}))
        if not 0 < len(hypothesis.tokens) <= self.config.positions - len(prefix):
            return hypothesis
        rows = [token - self.framing.offset for token in hypothesis.tokens]
        firsts, states = timing.token_frames(
            self.attention, self.alignment_heads, prefix, rows, frames, max(heard, 1)
        )
        logits = self.attention.logits(states, slice(self.framing.written_rows))
        targets = torch.tensor([*rows, self.framing.end], device=logits.device)
        log_probs = (-functional.cross_entropy(logits, targets, reduction="none")).tolist()
        return hypothesis._replace(frames=firsts[:-1], ends=firsts[1:], log_probs=log_probs)

    def graphs(self, model: SpeechModel) -> list[Graph]:
        return graphs.onnx_graphs(model, self.framing)

    def export_facts(self) -> dict[str, object]:
        framing = self.framing
        return {
            "prefix": framing.prefix(self.config.language or "en", self.config.translate),
            "end": framing.end,
            "token_offset": framing.offset,
        }

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        return graphs.sherpa_model(model, self.framing, self.config.language, self.config.translate)
