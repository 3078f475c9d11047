"""NeMo's FastConformer (Rekesh et al., 2023), which is Parakeet's encoder."""

import math
from typing import Annotated, Any, Self

import torch
from pydantic import field_validator, model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import COMMON, FIXED, HABIT
from elocute.config.section import Positive, Size
from elocute.nn.layers import Dropout, can_read, glu, length_mask
from elocute.nn.packing import PackedLayout, Packing, PaddedLayout, is_worth_packing
from elocute.nn.positions import sinusoids
from elocute.nn.relative_attention import RelativePositions, relative_attention
from elocute.runtime.devices import upload
from elocute.speech.advice import Advice, Situation, for_small_conformer, round_for_display
from elocute.speech.encoder import Encoder, EncoderConfig, branch_output, feed_forward, over_time
from elocute.speech.frontend import Frontend
from elocute.speech.fused.layout import BlockLayout, FusedLayout, add_branch, fused_if_quicker
from elocute.speech.stacked import LARGE_WIDTH, StackedConfig, StackedEncoder

_STRIDE = 8
_SMALL_WIDTH = 128  # a narrower model has little to forget, and learns only at a high rate
_FRAMES_AT_A_TIME = {"cpu": 128, "cuda": 4096}  # of the subsampling, whose images are large


class FastConformerSizes(EncoderConfig):
    subsampling_channels: Size = 256
    """Channels of the three convolutions that cut the frame rate by eight."""
    blocks: Annotated[Size, COMMON] = 17
    """Conformer blocks."""
    width: Annotated[Size, COMMON] = 512
    """Width of the blocks."""
    heads: Size = 8
    """Attention heads."""
    expansion: Positive = 4
    """How many times wider the feed-forward layers are."""
    kernel_size: Size = 9
    """Frames that the depthwise convolution spans. An odd number."""
    biases: bool = True
    """Whether the blocks' linear layers and convolutions have biases."""
    scale_input: bool = False
    """Multiply the first block's input by the root of the width."""

    @field_validator("kernel_size")
    @classmethod
    def _is_odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("it must be odd")
        return size

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % math.lcm(2, self.heads):
            raise ValueError(
                f"width ({self.width}) must be even, and a multiple of the heads ({self.heads})"
            )
        return self

    @property
    def feed_forward_width(self) -> int:
        return max(round(self.expansion * self.width), 1)

    @property
    def suits_int8(self) -> bool:
        return self.width >= LARGE_WIDTH

    @property
    def suits_bfloat16(self) -> bool:
        return self.width >= LARGE_WIDTH

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        rate = 1e-3 if self.width < _SMALL_WIDTH else 1e-4 * 512 / self.width
        reason = f"for a FastConformer of width {self.width}"
        if situation.is_new_language:
            rate, reason = 4 * rate, f"{reason} on a new language"
        advice.add("optim.lr", round_for_display(rate), reason)
        advice.extend(for_small_conformer(self.width, situation))
        return advice


class FastConformerConfig(FastConformerSizes, StackedConfig):
    block_frame_rate = 12.5

    local_frames: Annotated[Size | None, HABIT] = None
    """Attention reaches only this far to either side, so memory grows in step with the audio."""
    batch_statistics: Annotated[bool, FIXED] = False
    """Let BatchNorm use and learn each micro-batch's statistics. Otherwise its own are frozen."""

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return FastConformer(self, frontend, dropout)


class Subsampling(nn.Module):
    """Three padded convolutions of stride 2, the last two separable: a frame every 80 ms."""

    delay = 0  # feature frames of padding that go before an utterance
    bins_below = 1  # of padding. There is always one above

    def __init__(self, bins: int, channels: int, width: int) -> None:
        super().__init__()
        padding = 1, self.bins_below
        self.first = nn.Conv2d(1, channels, 3, 2, padding)
        self.depthwise = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, 2, padding, groups=channels) for _ in range(2)
        )
        self.pointwise = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(2))
        self._bins = []  # after each convolution
        for _ in range(3):
            bins = (bins + self.bins_below) // 2
            self._bins.append(bins)
        self.output = nn.Linear(channels * bins, width)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                has_relu = layer not in (*self.depthwise, self.output)
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if has_relu else "linear")

    def forward(self, features: Tensor, is_padding: Tensor) -> Tensor:
        """`is_padding` is [B, T]."""
        image = self.first(features[..., None].permute(0, 3, 1, 2))  # channels stay last in memory
        for depthwise, pointwise, bins in zip(
            self.depthwise, self.pointwise, self._bins[:2], strict=True
        ):
            is_padding = self._strided(is_padding)
            image = image.masked_fill_(is_padding[:, None, :, None], 0).relu_()
            image = pointwise(depthwise(image[..., :bins]))
        return self.output(image.relu_()[..., : self._bins[2]].transpose(1, 2).flatten(2))

    def _strided(self, is_padding: Tensor) -> Tensor:
        """Which of a convolution's outputs are padding."""
        return is_padding[:, ::2]

    def delayed(self, features: Tensor, lengths: Tensor, after: int = 0) -> tuple[Tensor, Tensor]:
        """The inputs of `forward` for whole utterances, with more padding `after` them."""
        features = functional.pad(features, (0, 0, self.delay, after))
        times = torch.arange(features.shape[1], device=features.device) - self.delay
        return features, (times < 0) | (times >= upload(lengths, features.device)[:, None])

    def end_to_end(self, features: Tensor, lengths: Tensor, counts: Tensor) -> Tensor:
        """The same, as one long image with a frame of padding after each utterance.

        A frame depends on no features but its own and the last frame's, so that image can be cut.
        """
        batch, length, bins = features.shape
        length += self.delay
        frames = -(-length // _STRIDE) + 1
        packing = Packing((counts + 1).tolist(), features.device, frames)
        features, is_padding = self.delayed(features, lengths, frames * _STRIDE - length)
        features = packing.pack(features.view(batch, frames, _STRIDE, bins))
        is_padding = packing.pack(is_padding.view(batch, frames, _STRIDE))
        size = _FRAMES_AT_A_TIME.get(features.device.type, _FRAMES_AT_A_TIME["cuda"])
        parts = []
        for start in range(0, len(features), size):
            lead = min(start, 1)
            rows = slice(start - lead, start + size)
            part = self(features[rows].flatten(0, 1)[None], is_padding[rows].flatten()[None])
            parts.append(part[0, lead:])
        return packing.pad(torch.cat(parts))[:, :-1]


class SelfAttention(nn.Module):
    def __init__(self, config: FastConformerSizes) -> None:
        super().__init__()
        width = config.width
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (
            nn.Linear(width, width, config.biases) for _ in range(3)
        )
        self.position = nn.Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(config.heads, width // config.heads))
        self.position_bias = nn.Parameter(torch.zeros_like(self.content_bias))
        self.output = branch_output(width, width, config.biases)

    def project(self, x: Tensor, layout: BlockLayout) -> list[Tensor]:
        """The queries, keys and values, each [B, T, heads, size]."""
        x, heads = self.norm(x), self.content_bias.shape
        return [layout.pad(f(x)).unflatten(2, heads) for f in (self.query, self.key, self.value)]

    def embed(self, table: Tensor) -> Tensor:
        return self.position(table).unflatten(1, self.content_bias.shape)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, embeddings: Tensor, positions: Any) -> Tensor:
        biases = self.content_bias, self.position_bias
        return relative_attention(q, k, v, embeddings, biases, positions)

    def forward(self, x: Tensor, layout: BlockLayout, positions: Any, table: Tensor) -> Tensor:
        """`table` has the sinusoids of `positions.distances`."""
        q, k, v = self.project(x, layout)
        attended = self.attend(q, k, v, self.embed(table), positions)
        return self.output(layout.pack(attended.flatten(2)))


class Convolution(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        width, size = config.width, config.kernel_size
        self._uses_batch = config.batch_statistics
        self.norm = nn.LayerNorm(width)
        self.gated = nn.Linear(width, 2 * width, config.biases)
        self.depthwise = nn.Conv2d(
            width, width, (1, size), padding=(0, size // 2), groups=width, bias=config.biases
        )
        self.batch_norm = nn.BatchNorm1d(width)
        self.output = branch_output(width, width, config.biases)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.batch_norm.train(mode and self._uses_batch)
        return self

    def forward(self, x: Tensor, layout: BlockLayout) -> Tensor:
        ungated = self.gated(self.norm(x))
        if isinstance(layout, FusedLayout):
            left = self.depthwise.kernel_size[1] // 2
            mixed = layout.gate_and_convolve(ungated, self.depthwise, left)
        else:
            mixed = layout.pack(over_time(self.depthwise, layout.pad(glu(ungated))))
        return self.output(functional.silu(self.batch_norm(mixed.flatten(0, -2)).view_as(mixed)))


class Block(nn.Module):
    def __init__(self, config: FastConformerSizes, dropout: float) -> None:
        super().__init__()
        sizes = config.width, config.feed_forward_width, config.biases
        self.first_feed_forward = feed_forward(*sizes)
        self.attention, self.convolution = self._mixers(config)
        self.second_feed_forward = feed_forward(*sizes)
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(dropout)

    def _mixers(self, config: Any) -> tuple[SelfAttention, Any]:
        """The two modules that look at other frames."""
        return SelfAttention(config), Convolution(config)

    def forward(self, x: Tensor, layout: BlockLayout, positions: Any, table: Tensor) -> Tensor:
        x = add_branch(x, self.first_feed_forward(x), self.dropout, layout, 0.5)
        x = add_branch(x, self.attention(x, layout, positions, table), self.dropout, layout)
        x = add_branch(x, self.convolution(x, layout), self.dropout, layout)
        x = add_branch(x, self.second_feed_forward(x), self.dropout, layout, 0.5)
        return self.norm(x)


class FastConformer(StackedEncoder):
    takes_host_lengths = True
    stride = _STRIDE
    subsampling_class = Subsampling
    block_class = Block

    def __init__(self, config: Any, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend)
        self.config = config
        self.width = config.width
        channels = config.subsampling_channels
        self.subsampling = self.subsampling_class(frontend.bins, channels, config.width)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(self.block_class(config, dropout) for _ in range(config.blocks))

    def output_lengths(self, lengths: Tensor) -> Tensor:
        delayed = torch.where(lengths > 0, lengths + self.subsampling.delay, 0)
        return super().output_lengths(delayed)

    def _positions(self, is_padding: Tensor) -> Any:
        """What its attention needs to know of a batch. It has the `distances` to embed."""
        return RelativePositions.of(is_padding, self.config.local_frames)

    def _must_pack(self) -> bool:
        """Padding would count in BatchNorm's statistics."""
        return self.config.batch_statistics

    def _scaled(self, x: Tensor) -> Tensor:
        return x * math.sqrt(self.width) if self.config.scale_input else x

    def stem(self) -> list[nn.Module]:
        return [self.subsampling]

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        return self._through_blocks(*self._subsampled(normalized, lengths))

    def lower(self, normalized: Tensor, depth: int) -> Tensor:
        x, counts = self._subsampled(normalized[None], torch.tensor([len(normalized)]))
        return self._through_blocks(x, counts, stop=depth)[0, : int(counts)]

    def upper(self, lower: Tensor, counts: Tensor, depth: int) -> Tensor:
        return self._through_blocks(lower, counts, start=depth)

    def _subsampled(self, normalized: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        counts = self.output_lengths(lengths).clamp_min(1)
        if can_read(counts):
            return self.subsampling.end_to_end(normalized, lengths, counts), counts
        return self.subsampling(*self.subsampling.delayed(normalized, lengths)), counts

    def _through_blocks(
        self, x: Tensor, counts: Tensor, start: int = 0, stop: int | None = None
    ) -> Tensor:
        device = x.device
        packing = None
        if can_read(counts) and (self._must_pack() or is_worth_packing(counts, x.shape[1])):
            packing = Packing(counts.tolist(), device, x.shape[1])
        is_padding = ~length_mask(upload(counts, device), x.shape[1])
        plain = PackedLayout(packing, packing) if packing else PaddedLayout(is_padding=is_padding)
        layout = fused_if_quicker(plain, self.blocks, x, counts) if self.training else plain
        positions = self._positions(is_padding)
        table = sinusoids(positions.distances, self.width, interleaved=True)
        x = plain.pack(x)
        if not start:
            x = self.dropout(self._scaled(x))
        if isinstance(layout, FusedLayout) and not packing:
            x = layout.pack(x)
        for block in list(self.blocks)[start:stop]:
            x = block(x, layout, positions, table)
        return layout.pad(x)
