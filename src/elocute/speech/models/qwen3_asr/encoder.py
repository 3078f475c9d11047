"""Qwen3-ASR's encoder: convolutions over each second alone, and attention within windows."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.section import Size
from elocute.nn.layers import is_traced, length_mask
from elocute.nn.packing import PackedLayout, Packing, PaddedLayout, pack
from elocute.nn.positions import sinusoids
from elocute.nn.transformer import Attends, Block
from elocute.speech.advice import RATE, Advice, Situation
from elocute.speech.encoder import Encoder, EncoderConfig
from elocute.speech.frontend import Frontend

CHUNK_FEATURES = 100
CHUNK_FRAMES = 13  # that the convolutions make of those
_CHUNKS_AT_A_TIME = 2  # on a CPU, whose cache holds no more of the first convolution's output


class Qwen3AsrEncoderConfig(EncoderConfig):
    is_pretrained = True

    blocks: Size = 18
    """Transformer blocks."""
    width: Size = 896
    """Width of the blocks."""
    heads: Size = 14
    """Attention heads."""
    expansion: Size = 4
    """How many times wider the feed-forward layers are."""
    channels: Size = 480
    """Of the convolutions."""
    window_seconds: Size = 8
    """Attention stays within windows of this length, which do not overlap."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even, and a multiple of the heads")
        return self

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return Qwen3AsrEncoder(self, frontend, dropout)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        advice.add(RATE, 2e-5, "as Qwen3-ASR's makers fine-tune it")
        advice.add("model.dropout", 0.0, "Qwen3-ASR was trained without")
        return advice


class Qwen3AsrEncoder(Encoder):
    stride = 8
    takes_host_lengths = True
    positions: Tensor

    def __init__(self, config: Qwen3AsrEncoderConfig, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend)
        self.width = width = config.width
        self._head_width = width // config.heads
        self._window = config.window_seconds * CHUNK_FRAMES
        channels = config.channels
        self.convolutions = nn.ModuleList(
            nn.Conv2d(inputs, channels, 3, stride=2, padding=1)
            for inputs in (1, channels, channels)
        )
        self.projection = nn.Linear(channels * -(-frontend.bins // self.stride), width, bias=False)
        table = sinusoids(torch.arange(CHUNK_FRAMES), width, reaches_base=True)
        self.register_buffer("positions", table, persistent=False)
        self.blocks = nn.ModuleList(
            Block(width, config.heads, config.expansion, dropout) for _ in range(config.blocks)
        )
        self.norm = nn.LayerNorm(width)

    @property
    def mean_stride(self) -> float:
        return CHUNK_FEATURES / CHUNK_FRAMES

    def output_lengths(self, lengths: Tensor) -> Tensor:
        chunks, rest = lengths // CHUNK_FEATURES, lengths % CHUNK_FEATURES
        return CHUNK_FRAMES * chunks + super().output_lengths(rest)

    def _convolved(self, chunks: Tensor) -> Tensor:
        """[N, features, bins] -> [N, frames, channels * narrowed bins]."""
        x = chunks.mT[:, None]
        for convolution in self.convolutions:
            x = functional.gelu(convolution(x))
        return x.permute(0, 3, 1, 2).flatten(2)

    def _chunked(self, features: Tensor, count: int) -> Tensor:
        """[B, T, bins] -> [B, count, features, bins], filled with zeros."""
        batch, length, bins = features.shape
        filled = functional.pad(features, (0, 0, 0, count * CHUNK_FEATURES - length))
        return filled.reshape(batch, count, CHUNK_FEATURES, bins)

    def _through_blocks(self, x: Tensor, layout: Attends) -> Tensor:
        for block in self.blocks:
            x = block(x, layout)
        return self.norm(x)

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        lengths = lengths.clamp_min(1)
        if is_traced():
            x = self.embed_padded(normalized)
            return self.attend_padded(x, length_mask(self.output_lengths(lengths), x.shape[1]))
        device = normalized.device
        counts = self.output_lengths(lengths).tolist()
        chunk_counts = [-(-count // CHUNK_FRAMES) for count in counts]
        chunks = pack(self._chunked(normalized, max(chunk_counts)), chunk_counts)
        parts = chunks.split(_CHUNKS_AT_A_TIME if chunks.is_cpu else len(chunks))
        convolved = torch.cat([self._convolved(part) for part in parts])
        by_chunk = Packing(_cut(counts, CHUNK_FRAMES), device, CHUNK_FRAMES)
        x = self.projection(by_chunk.pack(convolved)) + self.positions[by_chunk.positions()]
        by_window = Packing(_cut(counts, self._window), device)
        layout = PackedLayout.of(by_window, by_window, self._head_width)
        return Packing(counts, device).pad(self._through_blocks(x, layout))

    def embed_padded(self, features: Tensor) -> Tensor:
        """For an export: the blocks' input, with some frames to spare."""
        count = features.shape[1] // CHUNK_FEATURES + 2  # a trace would take one for a constant
        convolved = self._convolved(self._chunked(features, count).flatten(0, 1))
        x = self.projection(convolved) + self.positions
        return x.reshape(features.shape[0], count * CHUNK_FRAMES, self.width)

    def attend_padded(self, x: Tensor, is_real: Tensor) -> Tensor:
        """For an export: the frames, from what `embed_padded` gives."""
        window = torch.arange(x.shape[1]) // self._window
        sees = (is_real[:, None] & (window[:, None] == window)) | ~is_real[:, :, None]
        return self._through_blocks(x, PaddedLayout(sees[:, None])) * is_real[:, :, None]


def _cut(lengths: list[int], size: int) -> list[int]:
    """The lengths of the pieces, if each sequence is cut after every `size` items."""
    return [min(length - start, size) for length in lengths for start in range(0, length, size)]
