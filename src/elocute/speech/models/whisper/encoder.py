"""Whisper's encoder (Radford et al., 2022), run on each utterance's own length."""

import math
from typing import Annotated, Literal, Self, cast

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import FIXED, HABIT
from elocute.config.section import Size
from elocute.nn.layers import is_traced, length_mask
from elocute.nn.packing import PackedLayout, Packing, PaddedLayout, WeightedLayout, pack
from elocute.nn.positions import sinusoids
from elocute.nn.transformer import Attends, Block
from elocute.runtime.devices import upload
from elocute.speech.advice import Advice, Situation, round_for_display
from elocute.speech.encoder import Encoder, EncoderConfig
from elocute.speech.frontend import Frontend
from elocute.speech.models.whisper.padding import POSITIONS, CondensedPadding, SinkFinder

_SILENT_FEATURES = 6  # enough for a frame that the convolutions' edges do not reach
_PROBE_FRAMES = 100


class WhisperEncoderConfig(EncoderConfig):
    is_pretrained = True

    blocks: Size = 4
    """Transformer blocks."""
    width: Size = 384
    """Width of the blocks."""
    heads: Size = 6
    """Attention heads."""
    expansion: Size = 4
    """How many times wider the feed-forward layers are."""
    output: Annotated[Literal["last", "all"], FIXED] = "last"
    """`all` puts every block's frames side by side. The early ones know more of sounds."""
    sinks: Annotated[list[Annotated[int, Field(ge=0, lt=POSITIONS)]], HABIT] = []
    """Positions of Whisper's padding that its attention relies on, which fine-tuning finds. With
    any, a few frames after each utterance do the work of that padding."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even, and a multiple of the heads")
        return self

    @property
    def suits_int8(self) -> bool:
        return self.width >= 384  # as in the smallest that is published

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return WhisperEncoder(self, frontend, dropout)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        rate = 2e-4 * (384 / self.width) ** 1.5
        if situation.keeps_knowledge and not situation.is_new_language:
            rate /= 2
        advice.add("optim.lr", round_for_display(rate), f"suits a Whisper of width {self.width}")
        advice.add("model.dropout", 0.0, "Whisper was trained without")
        if situation.is_classifier:
            advice.add("model.encoder.output", "all", "the early blocks know more of sounds")
        return advice


class WhisperEncoder(Encoder):
    """Audio of over 30 s is taken as several windows, which do not attend to one another."""

    stride = 2
    takes_host_lengths = True
    positions: Tensor

    def __init__(self, config: WhisperEncoderConfig, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend)
        width = config.width
        self._head_width = width // config.heads
        self._gives_all = config.output == "all"
        self.width = width * config.blocks if self._gives_all else width
        self.first_convolution = nn.Conv1d(frontend.bins, width, 3, padding=1)
        self.second_convolution = nn.Conv1d(width, width, 3, stride=2, padding=1)
        table = sinusoids(torch.arange(POSITIONS), width, reaches_base=True)
        self.register_buffer("positions", table)
        self.blocks = nn.ModuleList(
            Block(width, config.heads, config.expansion, dropout) for _ in range(config.blocks)
        )
        self.norm = nn.LayerNorm(width)
        self._is_padded = frontend.is_padded
        is_condensed = config.sinks and not frontend.is_padded
        self.padding = CondensedPadding(config.sinks) if is_condensed else None

    def output_lengths(self, lengths: Tensor) -> Tensor:
        counts = super().output_lengths(lengths)
        return self.padding.lengths(counts) if self.padding else counts

    def _convolved(self, features: Tensor, is_real: Tensor | None = None) -> Tensor:
        hidden = functional.gelu(self.first_convolution(features.transpose(1, 2)))
        hidden = hidden if is_real is None else hidden * is_real[:, None]
        return functional.gelu(self.second_convolution(hidden)).transpose(1, 2)

    def _convolved_end_to_end(self, features: Tensor, lengths: Tensor) -> Tensor:
        """[B, T, F] -> [N, width]. Zeros keep the convolutions from mixing the utterances."""
        counts = super().output_lengths(lengths)
        spaced = (self.stride * (counts + 1)).tolist()
        is_real = upload(pack(length_mask(lengths, max(spaced)), spaced), features.device)
        features = functional.pad(features, (0, 0, 0, max(spaced) - features.shape[1]))
        x = self._convolved((pack(features, spaced) * is_real[:, None])[None], is_real[None])
        kept = pack(length_mask(counts, max(spaced)), (counts + 1).tolist()).nonzero()[:, 0]
        return x[0].index_select(0, upload(kept, x.device))

    def _embedded(
        self, x: Tensor, features: Tensor, lengths: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The convolved `features` with their positions, and any padding with its log-weights."""
        if not self.padding:
            return x + self.positions[torch.arange(x.shape[1], device=x.device) % POSITIONS], None
        is_real = length_mask(lengths, features.shape[1])
        floor = features.amin(2).masked_fill(~is_real, math.inf).amin(1)
        silence = floor[:, None, None].expand(-1, _SILENT_FEATURES, features.shape[2])
        padded = self.padding(x, super().output_lengths(lengths), self._convolved(silence)[:, -2:])
        return padded.frames + self.positions[padded.positions], padded.log_weights

    def _through_blocks(
        self, x: Tensor, layout: Attends, log_weights: Tensor | None = None
    ) -> Tensor:
        if log_weights is not None:
            layout = WeightedLayout(layout, log_weights)
        earlier = []
        for block in self.blocks[:-1]:
            x = block(x, layout)
            if self._gives_all:
                earlier.append(functional.layer_norm(x, x.shape[-1:]))
        last = self.norm(self.blocks[-1](x, layout))
        return torch.cat([*earlier, last], -1) if earlier else last

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        if is_traced():
            return self._encode_padded(normalized, lengths.clamp_min(1))
        device = normalized.device
        lengths = lengths.clamp_min(1).cpu()
        own = Packing(super().output_lengths(lengths).tolist(), device)
        convolved = own.pad(self._convolved_end_to_end(normalized, lengths))
        x, log_weights = self._embedded(convolved, normalized, upload(lengths, device))
        counts = self.output_lengths(lengths).tolist()
        packing = Packing(counts, device, x.shape[1])
        windows = [min(n - start, POSITIONS) for n in counts for start in range(0, n, POSITIONS)]
        by_window = Packing(windows, device)
        head_width = self._head_width
        if log_weights is not None:
            log_weights, head_width = packing.pack(log_weights), head_width + 1
        layout = PackedLayout.of(by_window, by_window, head_width)
        encoded = self._through_blocks(packing.pack(x), layout, log_weights)
        return Packing(counts, device).pad(encoded)

    def _encode_padded(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        convolved = self._convolved(normalized, length_mask(lengths, normalized.shape[1]))
        x, log_weights = self._embedded(convolved, normalized, lengths)
        is_real = length_mask(self.output_lengths(lengths), x.shape[1])
        window = torch.arange(x.shape[1]) // POSITIONS
        sees = (is_real[:, None] & (window[:, None] == window)) | ~is_real[:, :, None]
        encoded = self._through_blocks(x, PaddedLayout(sees[:, None]), log_weights)
        return encoded * is_real[:, :, None]

    def encode_window(self, features: Tensor) -> Tensor:
        """For a runtime that takes one utterance: every frame of [1, T, F] counts."""
        lengths = torch.full((1,), features.shape[1], device=features.device)
        x, log_weights = self._embedded(self._convolved(features), features, lengths)
        if log_weights is not None:
            count = cast(int, self.output_lengths(lengths).item())
            torch._check(count > 1)
            torch._check(count <= x.shape[1])
            x, log_weights = x.narrow(1, 0, count), log_weights.narrow(1, 0, count)
        return self._through_blocks(x, PaddedLayout(), log_weights)

    @torch.no_grad()
    def advice(self, frontend: Frontend) -> Advice:
        advice = Advice()
        if not self._is_padded:
            return advice
        samples = _PROBE_FRAMES * self.stride * frontend.hop
        noise = 0.05 * torch.randn(1, samples, generator=torch.Generator().manual_seed(0))
        device = self.positions.device
        features, lengths = frontend(noise.to(device), torch.tensor([samples], device=device))
        finder = SinkFinder(_PROBE_FRAMES)
        x, _ = self._embedded(self._convolved(features), features, lengths)
        self._through_blocks(x, finder)
        advice.add("model.encoder.sinks", finder.sinks(), "what it needs of its padding")
        return advice
