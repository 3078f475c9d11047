"""w2v-BERT's Conformer, and the adapter that a tuned one may have after it."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.section import Count, Size
from elocute.nn.attention import attention
from elocute.nn.convolution import convolve
from elocute.nn.layers import Dropout, can_read, glu, length_mask
from elocute.nn.packing import Layout, PackedLayout, Packing, PaddedLayout, is_worth_packing
from elocute.runtime.devices import upload
from elocute.speech.advice import Advice, Situation
from elocute.speech.encoder import Encoder, feed_forward, over_time
from elocute.speech.frontend import Frontend
from elocute.speech.stacked import StackedConfig, StackedEncoder

STACKED = 2  # feature frames in each of the blocks' frames


class W2vBertConfig(StackedConfig):
    is_pretrained = True
    block_frame_rate = 50

    blocks: Size = 24
    """Conformer blocks."""
    width: Size = 1024
    """Width of the blocks."""
    heads: Size = 16
    """Attention heads."""
    feed_forward_width: Size = 4096
    """Width of the feed-forward layers."""
    kernel_size: Size = 31
    """Frames that the depthwise convolution spans."""
    left_positions: Count = 64
    """Attention tells distances apart up to so many frames back."""
    right_positions: Count = 8
    """The same, ahead."""
    adapter: bool = False
    """Whether one more layer halves the frame rate, as in Hugging Face's recipe."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of the heads ({self.heads})")
        return self

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return W2vBert(self, frontend, dropout)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        advice.add("optim.lr", 5e-5, "as in Hugging Face's recipe for w2v-BERT")
        advice.add("model.dropout", 0.0, "as in that recipe")
        return advice


class SelfAttention(nn.Module):
    def __init__(self, config: W2vBertConfig, has_distances: bool) -> None:
        super().__init__()
        width = config.width
        self._heads = config.heads, width // config.heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        if has_distances:
            count = config.left_positions + 1 + config.right_positions
            self.distances = nn.Embedding(count, width // config.heads)

    def forward(
        self, x: Tensor, layout: Layout, is_padding: Tensor, distances: Tensor | None = None
    ) -> Tensor:
        """`distances` [T, T] has a row of their embedding for each query and key."""
        projections = self.query, self.key, self.value
        q, k, v = (layout.pad(f(x)).unflatten(2, self._heads) for f in projections)
        mask = ~is_padding[:, None, None]
        if distances is not None:
            # Scoring the few embeddings first spares a table of T x T of them.
            scores = (q * q.shape[3] ** -0.5).transpose(1, 2) @ self.distances.weight.T
            biases = scores.gather(3, distances.expand(*scores.shape[:2], -1, -1))
            mask = biases.masked_fill(~mask, torch.finfo(biases.dtype).min)
        return self.output(layout.pack(attention(q, k, v, mask).flatten(2)))


class Convolution(nn.Module):
    """It looks only back, so the padding after an utterance cannot reach it."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gated = nn.Linear(width, 2 * width, bias=False)
        self.depthwise = nn.Conv2d(width, width, (1, size), groups=width, bias=False)
        self.depthwise_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        gated = layout.pad(glu(self.gated(self.norm(x))))
        before = self.depthwise.kernel_size[1] - 1
        mixed = layout.pack(over_time(self.depthwise, functional.pad(gated, (0, 0, before, 0))))
        return self.output(functional.silu(self.depthwise_norm(mixed)))


class Block(nn.Module):
    def __init__(self, config: W2vBertConfig, dropout: float) -> None:
        super().__init__()
        self.first_feed_forward = feed_forward(config.width, config.feed_forward_width)
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = SelfAttention(config, has_distances=True)
        self.convolution = Convolution(config.width, config.kernel_size)
        self.second_feed_forward = feed_forward(config.width, config.feed_forward_width)
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, layout: Layout, is_padding: Tensor, distances: Tensor) -> Tensor:
        x = x + 0.5 * self.dropout(self.first_feed_forward(x))
        x = x + self.dropout(self.attention(self.attention_norm(x), layout, is_padding, distances))
        x = x + self.dropout(self.convolution(x, layout))
        return self.norm(x + 0.5 * self.dropout(self.second_feed_forward(x)))


class Halving(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Conv1d(width, 2 * width, 3, stride=2, padding=1)

    def forward(self, x: Tensor, is_padding: Tensor) -> Tensor:
        """transformers lets the padding in, so that its last frame depends on the batch."""
        x = self.norm(x).masked_fill(is_padding[..., None], 0)
        return glu(convolve(self.convolution, x.mT).mT)


class Adapter(nn.Module):
    def __init__(self, config: W2vBertConfig, dropout: float) -> None:
        super().__init__()
        self.residual = Halving(config.width)
        self.attention_input = Halving(config.width)
        self.attention = SelfAttention(config, has_distances=False)
        self.feed_forward = feed_forward(config.width, config.feed_forward_width)
        self.feed_forward.set_submodule("2", nn.ReLU())
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, is_padding: Tensor) -> Tensor:
        halved = self.attention_input(x, is_padding)
        attended = self.attention(halved, PaddedLayout(), is_padding[:, ::2])
        x = self.residual(x, is_padding) + self.dropout(attended)
        return x + self.dropout(self.feed_forward(x))


def _in_pairs(features: Tensor) -> Tensor:
    padded = functional.pad(features, (0, 0, 0, STACKED))
    starts = STACKED * torch.arange(padded.shape[1] // STACKED, device=padded.device)
    return torch.cat([padded[:, starts + index] for index in range(STACKED)], 2)


class W2vBert(StackedEncoder):
    takes_host_lengths = True

    def __init__(self, config: W2vBertConfig, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend)
        self.config = config
        self.width = config.width
        self.stride = 2 * STACKED if config.adapter else STACKED
        self.input_norm = nn.LayerNorm(STACKED * frontend.bins)
        self.projection = nn.Linear(STACKED * frontend.bins, config.width)
        self.blocks = nn.ModuleList(Block(config, dropout) for _ in range(config.blocks))
        self.adapter = Adapter(config, dropout) if config.adapter else None

    def blocks_to_shard(self) -> list[nn.Module]:
        return [*self.blocks, self.adapter] if self.adapter else [*self.blocks]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        counts = lengths // STACKED
        return (counts + 1) // 2 if self.adapter else counts

    def stem(self) -> list[nn.Module]:
        return [self.input_norm, self.projection]

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        return self.encode_stacked(_in_pairs(normalized), lengths // STACKED)

    def encode_stacked(self, stacked: Tensor, counts: Tensor) -> Tensor:
        """Of features whose frames are side by side in pairs, as other programs have them."""
        return self.upper(self.projection(self.input_norm(stacked)), counts.clamp_min(1), depth=0)

    def lower(self, normalized: Tensor, depth: int) -> Tensor:
        count = max(len(normalized) // STACKED, 1)
        x = self.projection(self.input_norm(_in_pairs(normalized[None])[:, :count]))
        return self._through(list(self.blocks)[:depth], x, torch.tensor([count]))[0]

    def upper(self, lower: Tensor, counts: Tensor, depth: int) -> Tensor:
        x = self._through(list(self.blocks)[depth:], lower, counts)
        if not self.adapter:
            return x
        return self.adapter(x, ~length_mask(upload(counts, x.device), x.shape[1]))

    def _through(self, blocks: list[nn.Module], x: Tensor, counts: Tensor) -> Tensor:
        device, length = x.device, x.shape[1]
        is_padding = ~length_mask(upload(counts, device), length)
        layout: Layout = PaddedLayout(is_padding=is_padding)
        if can_read(counts) and is_worth_packing(counts, length):
            packing = Packing(counts.tolist(), device, length)
            layout = PackedLayout(packing, packing)
        left, right = self.config.left_positions, self.config.right_positions
        positions = torch.arange(length, device=device)
        distances = (positions - positions[:, None]).clamp(-left, right) + left
        x = layout.pack(x)
        for block in blocks:
            x = block(x, layout, is_padding, distances)
        return layout.pad(x)
