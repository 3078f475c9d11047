"""Whisper's encoder (Radford et al., 2022), run on each utterance's own length."""

from typing import Annotated, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import FIXED
from elocute.config.section import Size
from elocute.nn.layers import is_traced, length_mask
from elocute.nn.packing import Layout, PackedLayout, Packing, PaddedLayout, pack
from elocute.nn.positions import sinusoids
from elocute.nn.transformer import Block
from elocute.runtime.devices import upload
from elocute.speech.advice import Advice, Situation, round_for_display
from elocute.speech.encoder import Encoder, EncoderConfig
from elocute.speech.frontend import Frontend

POSITIONS = 1500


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

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even, and a multiple of the heads")
        return self

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return WhisperEncoder(self, frontend, dropout)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        rate = 2e-4 * (384 / self.width) ** 1.5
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

    def _convolved(self, features: Tensor, is_real: Tensor | None) -> Tensor:
        hidden = functional.gelu(self.first_convolution(features.transpose(1, 2)))
        hidden = hidden if is_real is None else hidden * is_real[:, None]
        return functional.gelu(self.second_convolution(hidden)).transpose(1, 2)

    def _embedded(self, features: Tensor, is_real: Tensor | None = None) -> Tensor:
        x = self._convolved(features, is_real)
        return x + self.positions[torch.arange(x.shape[1], device=x.device) % POSITIONS]

    def _embedded_end_to_end(self, features: Tensor, lengths: Tensor) -> Tensor:
        """[B, T, F] -> [N, width]. Zeros keep the convolutions from mixing the utterances."""
        counts = self.output_lengths(lengths)
        spaced = (self.stride * (counts + 1)).tolist()
        is_real = upload(pack(length_mask(lengths, max(spaced)), spaced), features.device)
        features = functional.pad(features, (0, 0, 0, max(spaced) - features.shape[1]))
        x = self._convolved((pack(features, spaced) * is_real[:, None])[None], is_real[None])
        kept = pack(length_mask(counts, max(spaced)), (counts + 1).tolist()).nonzero()[:, 0]
        positions = torch.cat([torch.arange(count) for count in counts.tolist()]) % POSITIONS
        kept, positions = upload(torch.stack([kept, positions]), x.device)
        return x[0].index_select(0, kept) + self.positions[positions]

    def _through_blocks(self, x: Tensor, layout: Layout) -> Tensor:
        earlier = []
        for block in self.blocks[:-1]:
            x = block(x, layout)
            if self._gives_all:
                earlier.append(functional.layer_norm(x, x.shape[-1:]))
        last = self.norm(self.blocks[-1](x, layout))
        return torch.cat([*earlier, last], -1) if earlier else last

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        if is_traced():
            return self._encode_padded(normalized, lengths)
        lengths = lengths.clamp_min(1).cpu()
        counts = self.output_lengths(lengths).tolist()
        windows = [min(n - start, POSITIONS) for n in counts for start in range(0, n, POSITIONS)]
        x = self._embedded_end_to_end(normalized, lengths)
        by_window = Packing(windows, x.device)
        layout = PackedLayout.of(by_window, by_window, self._head_width)
        return Packing(counts, x.device).pad(self._through_blocks(x, layout))

    def _encode_padded(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        x = self._embedded(normalized, length_mask(lengths, normalized.shape[1]))
        is_real = length_mask(self.output_lengths(lengths), x.shape[1])
        window = torch.arange(x.shape[1]) // POSITIONS
        sees = (is_real[:, None] & (window[:, None] == window)) | ~is_real[:, :, None]
        return self._through_blocks(x, PaddedLayout(sees[:, None])) * is_real[:, :, None]

    def encode_window(self, features: Tensor) -> Tensor:
        """For a runtime that pads the audio itself: every frame of [B, T, F] counts."""
        return self._through_blocks(self._embedded(features), PaddedLayout())
