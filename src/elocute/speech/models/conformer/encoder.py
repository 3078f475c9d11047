"""The Conformer encoder (Gulati et al., 2020), with rotary positions and no batch statistics.

An utterance's output does not depend on what is padded beside it: the subsampling never looks past
the last frame, and attention and the depthwise convolution are masked.
"""

from typing import Annotated, Self, cast

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import COMMON, HABIT, Needs
from elocute.config.section import Count, Size
from elocute.nn.gpu_attention import packed_kernel
from elocute.nn.layers import Dropout, glu, is_traced, length_mask
from elocute.nn.packing import Layout, PackedLayout, Packing, PaddedLayout, is_worth_packing
from elocute.nn.positions import Rotary
from elocute.runtime.devices import upload
from elocute.speech.advice import Advice, Situation, for_small_conformer
from elocute.speech.encoder import (
    Chunking,
    ConformerCaches,
    Encoder,
    EncoderConfig,
    branch_output,
    feed_forward,
    over_time,
)
from elocute.speech.frontend import Frontend
from elocute.speech.fused.layout import (
    BlockLayout,
    FusedLayout,
    add_branch,
    fused_if_quicker,
    fuses_subsampling,
)

_RECEPTIVE_FIELD = 7


class ConformerSizes(EncoderConfig):
    subsampling_channels: Size = 64
    """Channels of the two convolutions that cut the frame rate by four."""
    blocks: Annotated[Size, COMMON] = 16
    """Conformer blocks."""
    width: Annotated[Size, COMMON] = 144
    """Width of the blocks."""
    heads: Size = 4
    """Attention heads."""
    expansion: Size = 4
    """How many times wider the feed-forward layers are."""
    kernel_size: Size = 31
    """Frames that the depthwise convolution spans."""


class ConformerConfig(ConformerSizes):
    chunk_frames: Annotated[Size | None, HABIT] = None
    """Makes the encoder stream: it sees no further than the end of each such chunk."""
    left_frames: Annotated[Count, HABIT, Needs("chunk_frames")] = 64
    """Frames before its chunk that a streaming encoder attends to."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"width ({self.width}) must be a multiple of twice the heads ({self.heads})"
            )
        return self

    def advice(self, situation: Situation) -> Advice:
        return for_small_conformer(self.width, situation)

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return ConformerEncoder(self, frontend, dropout)


class Subsampling(nn.Module):
    """Two unpadded convolutions of stride 2: a frame every 40 ms."""

    def __init__(self, bins: int, channels: int, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, channels, 3, stride=2)
        self.second = nn.Conv2d(channels, channels, 3, stride=2)
        self.output = nn.Linear(channels * ((bins - 3) // 4), width)
        self.norm = nn.LayerNorm(width)
        for layer in (self.first, self.second, self.output):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        # The last bias stays random. With none, a masked frame would reach every LayerNorm as
        # zeros, and each would multiply its gradient by 300.
        for convolution in (self.first, self.second):
            nn.init.zeros_(cast(Tensor, convolution.bias))

    def forward(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        """Given the `counts` of frames that are wanted, training may leave the others out."""
        shortfall = torch.sym_max(_RECEPTIVE_FIELD - features.shape[1], 0)
        features = functional.pad(features, (0, 0, 0, shortfall))
        channels = self.first.out_channels
        if counts is not None and self.training and fuses_subsampling(features, channels):
            from elocute.speech.fused.subsampling import subsample  # inference does without numba

            image = subsample(features, self.first, self.second, counts.tolist())
        else:
            image = features[..., None].permute(0, 3, 1, 2)  # channels stay last in memory
            image = self.second(self.first(image).relu_()).relu_().permute(0, 2, 3, 1)
        return self.norm(self.output(image.flatten(2)))


class Pairing(nn.Module):
    """Joins a pretrained encoder's 20 ms frames in pairs."""

    def __init__(self, bins: int, width: int) -> None:
        super().__init__()
        self.output = nn.Linear(2 * bins, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        even = functional.pad(features, (0, 0, 0, features.shape[1] % 2))
        return self.norm(self.output(even.unflatten(1, (-1, 2)).flatten(2)))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_width = width // heads
        self.norm = nn.LayerNorm(width)
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.output = branch_output(width, width)

    def forward(
        self, x: Tensor, layout: BlockLayout, rotary: Rotary, past: Tensor | None = None
    ) -> Tensor:
        """`past` holds earlier inputs, which are attended to as well."""
        x = self.norm(x if past is None else torch.cat([past, x], 1))
        last = x.dim() - 1
        value = self.value(x).unflatten(last, (-1, self.head_width))
        both = self.query_key(x).unflatten(last, (2, -1, self.head_width))
        if isinstance(layout, FusedLayout):
            return self.output(layout.attend_rotated(both, value, rotary).flatten(last))
        query, key = rotary.rotate(both).to(value.dtype).unbind(last)
        query = query if past is None else query[:, past.shape[1] :]
        return self.output(layout.attend(query, key, value).flatten(last))


class Convolution(nn.Module):
    def __init__(self, width: int, kernel_size: int, causal: bool, bias: bool = True) -> None:
        super().__init__()
        self.history = kernel_size - 1 if causal else 0
        self._left = self.history or kernel_size // 2
        self.norm = nn.LayerNorm(width)
        self.gated = nn.Linear(width, 2 * width, bias)
        padding = 0, 0 if causal else kernel_size // 2
        self.depthwise = nn.Conv2d(
            width, width, (1, kernel_size), padding=padding, groups=width, bias=bias
        )
        self.depthwise_norm = nn.LayerNorm(width)
        self.output = branch_output(width, width, bias)

    def gate(self, x: Tensor) -> Tensor:
        return glu(self.gated(self.norm(x)))

    def mix(self, gated: Tensor, frames: int, layout: Layout) -> Tensor:
        mixed = over_time(self.depthwise, gated)
        return self._project(layout.pack(mixed[:, :frames]))

    def _project(self, mixed: Tensor) -> Tensor:
        return self.output(functional.silu(self.depthwise_norm(mixed)))

    def forward(self, x: Tensor, layout: BlockLayout) -> Tensor:
        if isinstance(layout, FusedLayout):
            ungated = self.gated(self.norm(x))
            return self._project(layout.gate_and_convolve(ungated, self.depthwise, self._left))
        gated = layout.pad(self.gate(x))
        frames = gated.shape[1]
        if self.history:
            gated = functional.pad(gated, (0, 0, self.history, 0))
        return self.mix(gated, frames, layout)


class ConformerBlock(nn.Module):
    def __init__(self, config: ConformerConfig, dropout: float) -> None:
        super().__init__()
        self.first_feed_forward = feed_forward(config.width, config.expansion * config.width)
        self.attention = SelfAttention(config.width, config.heads)
        self.convolution = Convolution(config.width, config.kernel_size, bool(config.chunk_frames))
        self.second_feed_forward = feed_forward(config.width, config.expansion * config.width)
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, layout: BlockLayout, rotary: Rotary) -> Tensor:
        x = add_branch(x, self.first_feed_forward(x), self.dropout, layout, 0.5)
        x = add_branch(x, self.attention(x, layout, rotary), self.dropout, layout)
        x = add_branch(x, self.convolution(x, layout), self.dropout, layout)
        x = add_branch(x, self.second_feed_forward(x), self.dropout, layout, 0.5)
        return self.norm(x)

    def step(
        self, x: Tensor, attended: Tensor, gated: Tensor, layout: Layout, rotary: Rotary
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `forward` for one chunk. Takes and returns the attention and convolution caches."""
        frames = x.shape[1]
        before = x + 0.5 * self.first_feed_forward(x)
        x = before + self.attention(before, layout, rotary, attended)
        gated = torch.cat([gated, self.convolution.gate(x)], 1)
        x = x + self.convolution.mix(gated, frames, layout)
        x = self.norm(x + 0.5 * self.second_feed_forward(x))
        return x, torch.cat([attended, before], 1)[:, frames:], gated[:, frames:]


class ConformerEncoder(Encoder):
    takes_host_lengths = True

    def __init__(self, config: ConformerConfig, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend)
        self.config = config
        self.width = config.width
        self.stride = 2 if frontend.is_pretrained else 4
        self._head_width = config.width // config.heads
        self.subsampling = (
            Pairing(frontend.bins, config.width)
            if frontend.is_pretrained
            else Subsampling(frontend.bins, config.subsampling_channels, config.width)
        )
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(ConformerBlock(config, dropout) for _ in range(config.blocks))
        if config.chunk_frames and not frontend.is_pretrained:
            self.chunking = Chunking(4 * config.chunk_frames + 3, 4 * config.chunk_frames)
            self.caches = ConformerCaches(config.blocks, config.left_frames, config.kernel_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + 1) // 2 if self.stride == 2 else (lengths - 3).clamp_min(0) // 4

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        counts = self.output_lengths(lengths).clamp_min(1)  # attention needs one key at least
        x = self.dropout(self.subsampling(normalized, counts))
        plain = self._packed_layout(x, counts) or self._padded_layout(x, counts)
        layout = fused_if_quicker(plain, self.blocks, x, counts) if self.training else plain
        if isinstance(layout, FusedLayout):
            rotary = self._rotary(layout.positions)
        elif isinstance(layout, PackedLayout):
            rotary = self._rotary(layout.queries.positions())
        else:
            rotary = self._rotary(torch.arange(x.shape[1], device=x.device))
        x = layout.pack(x)
        for block in self.blocks:
            x = block(x, layout, rotary)
        return layout.pad(x)

    def _rotary(self, positions: Tensor) -> Rotary:
        """For queries and keys together, [..., T, 2, heads, size]."""
        return Rotary.of(positions[:, None, None], self._head_width)

    def _packed_layout(self, x: Tensor, counts: Tensor) -> PackedLayout | None:
        """None if packing would wait for the device, lose the chunks' mask, or save no time."""
        is_captured = is_traced() or torch.compiler.is_compiling()
        if is_captured or self.config.chunk_frames or not counts.is_cpu:
            return None
        kernel = packed_kernel(x.device, self._head_width)
        if not (kernel or (x.is_cpu and is_worth_packing(counts, x.shape[1]))):
            return None
        packing = Packing(counts.tolist(), x.device, x.shape[1])
        return PackedLayout(packing, packing, kernel=kernel)

    def _padded_layout(self, x: Tensor, counts: Tensor) -> PaddedLayout:
        real = length_mask(upload(counts, x.device), x.shape[1])
        attention_mask = real[:, None, None, :]
        if chunk := self.config.chunk_frames:
            keys = torch.arange(x.shape[1], device=x.device)
            ahead = keys - (keys // chunk * chunk)[:, None]  # of the start of the query's chunk
            near = (ahead < chunk) & (ahead >= -self.config.left_frames)
            attention_mask = (attention_mask & near) | (keys == keys[:, None])
        return PaddedLayout(attention_mask, is_padding=~real)

    def initial_state(self, batch: int) -> tuple[Tensor, ...]:
        """Laid out as sherpa-onnx has it: two caches, and the feature frames that have passed."""
        zeros = self.normalizer.mean.new_zeros
        config = self.config
        sizes = config.left_frames, config.kernel_size - 1
        caches = (zeros(config.blocks, size, batch, config.width) for size in sizes)
        return *caches, zeros(batch, dtype=torch.int64)

    def step(self, normalized: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        *caches, passed = state
        x = self.subsampling(normalized)
        left = self.config.left_frames
        keys = torch.arange(left + x.shape[1], device=x.device)
        attention_mask = (keys >= left - passed[:, None] // self.stride)[:, None, None, :]
        layout, rotary = PaddedLayout(attention_mask), self._rotary(keys)
        seen = []
        for index, block in enumerate(self.blocks):
            attended, gated = (cache[index].transpose(0, 1) for cache in caches)
            x, *renewed = cast(ConformerBlock, block).step(x, attended, gated, layout, rotary)
            seen.append(renewed)
        attended, gated = (torch.stack(cache).transpose(1, 2) for cache in zip(*seen, strict=True))
        return x, attended, gated, passed + self.stride * x.shape[1]
