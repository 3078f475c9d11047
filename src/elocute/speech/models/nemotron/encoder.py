"""The cache-aware streaming FastConformer (Noroozi et al., 2023), which is Nemotron's encoder.

It trains on whole utterances, under a mask that hides what a stream would not have heard yet.
"""

import copy
from typing import Annotated, Any, Self, cast

import torch
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional

from elocute.config.marks import HABIT
from elocute.config.section import Count
from elocute.nn.layers import length_mask
from elocute.nn.packing import PaddedLayout
from elocute.nn.positions import sinusoids
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError
from elocute.speech.encoder import Chunking, Encoder
from elocute.speech.frontend import Frontend
from elocute.speech.models.conformer.encoder import Convolution
from elocute.speech.models.nemotron.attention import (
    ChunkAttention,
    ChunkPositions,
    distances_within,
)
from elocute.speech.models.parakeet.encoder import (
    Block,
    FastConformer,
    FastConformerSizes,
    SelfAttention,
    Subsampling,
)

_Frames = Annotated[Count, Field(le=10_000)]
# The mean and the deviation of speech's log energies, roughly.
_USUAL_LEVEL = -11.0
_USUAL_DEVIATION = 3.0


class NemotronConfig(FastConformerSizes):
    left_frames: Annotated[_Frames, HABIT] = 70
    """Frames before its chunk that attention reaches, rounded down to whole chunks."""
    lookaheads: Annotated[list[_Frames], HABIT] = [13, 6, 1, 0]
    """A chunk has this many frames of 80 ms after its first, so 13 is a latency of 1,120 ms.
    Training draws one for each utterance. Decoding takes the first, or `decode.latency_ms`."""

    @field_validator("lookaheads")
    @classmethod
    def _are_distinct(cls, lookaheads: list[int]) -> list[int]:
        if not lookaheads or len(set(lookaheads)) < len(lookaheads):
            raise ValueError("give one or more, and each once")
        return lookaheads

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return NemotronEncoder(self, frontend, dropout)


class CausalSubsampling(Subsampling):
    """NeMo pads each convolution's input by two before and one after, on both axes.

    In time, that comes to Parakeet's convolutions on features that arrive seven frames late.
    """

    delay = 7
    bins_below = 2

    def _strided(self, is_padding: Tensor) -> Tensor:
        following = torch.cat([is_padding[:, 1:], is_padding[:, -1:]], 1)
        return (is_padding & following)[:, ::2]

    @torch.no_grad()
    def start_from_log_energies(self) -> None:
        """First weights that take the place of normalising the features."""
        self.first.weight.div_(_USUAL_DEVIATION)
        cast(Tensor, self.first.bias).sub_(_USUAL_LEVEL * self.first.weight.sum((1, 2, 3)))


class StreamingBlock(Block):
    def _mixers(self, config: Any) -> tuple[SelfAttention, Any]:
        convolution = Convolution(config.width, config.kernel_size, causal=True, bias=config.biases)
        return ChunkAttention(config), convolution

    def step(
        self,
        x: Tensor,
        attended: Tensor,
        gated: Tensor,
        embeddings: Tensor,
        positions: ChunkPositions,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `forward` for one chunk. Takes and returns the attention and convolution caches."""
        frames, layout, attention = x.shape[1], PaddedLayout(), self.attention
        x = x + 0.5 * self.first_feed_forward(x)
        queries, *pair = attention.project(x, layout)
        attended = torch.cat([attended.to(queries.dtype), torch.stack(pair, 2)], 1)
        keys, values = attended.unbind(2)
        mixed = attention.attend(queries, keys, values, embeddings, positions)
        x = x + attention.output(mixed.flatten(2))
        gated = torch.cat([gated, self.convolution.gate(x)], 1)
        x = x + self.convolution.mix(gated, frames, layout)
        x = self.norm(x + 0.5 * self.second_feed_forward(x))
        return x, attended[:, frames:], gated[:, frames:]


class NemotronEncoder(FastConformer):
    config: NemotronConfig
    subsampling: CausalSubsampling
    chunking: Chunking
    subsampling_class = CausalSubsampling
    block_class = StreamingBlock

    def __init__(self, config: NemotronConfig, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend, dropout)
        self._frame_ms = 1000 * self.stride * frontend.hop / frontend.sample_rate
        self._look_ahead(config.lookaheads[0])
        if config.normalize == "none":
            self.subsampling.start_from_log_energies()

    def _look_ahead(self, frames: int) -> None:
        self.lookahead = frames
        shift = self.stride * (frames + 1)
        # A window begins with the features of the frame before its first.
        self.chunking = Chunking(shift + self.stride, shift, self.stride + self.subsampling.delay)

    @property
    def lookaheads(self) -> list[int]:
        """Those that it was trained for, with the one that it has first."""
        return [self.lookahead, *(x for x in self.config.lookaheads if x != self.lookahead)]

    def at_latency(self, milliseconds: int) -> Self:
        by_latency = {round((x + 1) * self._frame_ms): x for x in sorted(self.config.lookaheads)}
        if milliseconds not in by_latency:
            raise ElocuteError(
                f"the model was not trained for a latency of {milliseconds} ms; set latency_ms to "
                f"{' or '.join(map(str, by_latency))}"
            )
        if by_latency[milliseconds] == self.lookahead:
            return self
        view = copy.copy(self)
        view._look_ahead(by_latency[milliseconds])
        return view

    def forward(
        self, features: Tensor, lengths: Tensor, masked: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Among features that are not normalised zero is very loud, so a mask gets the mean."""
        if masked is None:
            return super().forward(features, lengths)
        is_real = length_mask(upload(lengths, features.device), features.shape[1])[..., None]
        means = (features * is_real).sum(1, True) / is_real.sum(1, True).clamp_min(1)
        return super().forward(torch.where(masked, means, features), lengths)

    def _must_pack(self) -> bool:
        return False

    def _positions(self, is_padding: Tensor) -> ChunkPositions:
        (batch, frames), device = is_padding.shape, is_padding.device
        if not self.training:
            return self._at_own_latency(is_padding, frames)
        lookaheads = self.config.lookaheads
        drawn = torch.randint(len(lookaheads), (batch,), device=device)
        chunks = upload(torch.tensor(lookaheads), device)[drawn] + 1
        left = self.config.left_frames
        return ChunkPositions.of(is_padding, frames, chunks, left, max(lookaheads))

    def _at_own_latency(self, is_padding: Tensor, queries: int) -> ChunkPositions:
        chunks = torch.full((1,), self.lookahead + 1, device=is_padding.device)
        left = self.config.left_frames
        return ChunkPositions.of(is_padding, queries, chunks, left, self.lookahead)

    def initial_state(self, batch: int) -> tuple[Tensor, ...]:
        """Each block's keys and values, and its convolution's inputs; and the frames so far.

        Last come the distances' embeddings, which would cost more than the rest of a short step.
        """
        config, zeros = self.config, self.normalizer.mean.new_zeros
        heads = config.heads, self.width // config.heads
        attended = zeros(batch, config.blocks, config.left_frames, 2, *heads)
        gated = zeros(batch, config.blocks, config.kernel_size - 1, self.width)
        distances = distances_within(config.left_frames, self.lookahead, gated.device)
        table = sinusoids(distances, self.width, interleaved=True)
        embeddings = [cast(Block, block).attention.embed(table) for block in self.blocks]
        return attended, gated, zeros(batch, dtype=torch.int64), torch.stack(embeddings)

    def step(self, normalized: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        attended, gated, passed, embeddings = state
        length, left = normalized.shape[1], self.config.left_frames
        window = functional.pad(normalized, (0, 0, 0, -length % self.stride))
        times = torch.arange(window.shape[1], device=window.device)
        is_lead = times < self.chunking.lead - self.stride * passed[:, None]
        x = self._scaled(self.subsampling(window, is_lead | (times >= length))[:, 1:])
        frames = x.shape[1]
        is_empty = torch.arange(left + frames, device=x.device) < left - passed[:, None]
        positions = self._at_own_latency(is_empty, frames)
        caches = []
        for index, block in enumerate(self.blocks):
            own = attended[:, index], gated[:, index], embeddings[index]
            x, *renewed = cast(StreamingBlock, block).step(x, *own, positions)
            caches.append(renewed)
        attended, gated = (torch.stack(cache, 1) for cache in zip(*caches, strict=True))
        return x, attended, gated, passed + frames, embeddings
