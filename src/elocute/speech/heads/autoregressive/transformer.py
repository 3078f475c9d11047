"""The Transformer decoder with cross-attention."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, NamedTuple, Self, cast

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from elocute.config.section import Count, Size
from elocute.nn.attention import attention
from elocute.nn.int8 import Int8Cache, Int8Embedding, int8_attention
from elocute.nn.kv_cache import Cache
from elocute.nn.layers import length_mask
from elocute.nn.packing import PackedLayout, Packing, PaddedLayout
from elocute.nn.tied_embedding import TiedEmbedding
from elocute.nn.transformer import Attends, Block
from elocute.runtime.devices import upload
from elocute.speech.heads.autoregressive import graphs
from elocute.speech.heads.autoregressive.alignment import (
    AttentionRecorder,
    alignment_gains,
    first_frames,
)
from elocute.speech.heads.autoregressive.decoder import (
    SPARE_POSITIONS,
    Alignment,
    DecoderState,
    PromptFormat,
    Spoken,
    StepDecoder,
)
from elocute.speech.heads.autoregressive.state import CachedState
from elocute.speech.heads.base import HeadConfig
from elocute.speech.model import SpeechModel
from elocute.task.graph import Graph

_FRAMES_AT_A_TIME = 1500  # whose keys and values a CPU holds in float32


class TransformerSizes(HeadConfig):
    blocks: Size = 2
    """Transformer blocks, which are as wide as the encoder's frames."""
    heads: Size = 4
    """Attention heads."""
    expansion: Size = 4
    """How many times wider the feed-forward layers are."""
    positions: Annotated[Size, Field(gt=SPARE_POSITIONS)] = 448
    """The most tokens in a transcript, with the few that come before it."""
    alignment_heads: list[tuple[Count, Count]] = []
    """Pairs of a block and a head whose attention gives word times. If empty, all the heads of the
    later half of the blocks."""

    @model_validator(mode="after")
    def _has_its_alignment_heads(self) -> Self:
        if any(block >= self.blocks or head >= self.heads for block, head in self.alignment_heads):
            raise ValueError("alignment_heads names a block or a head that there is not")
        return self


class TransformerDecoder(StepDecoder):
    """The output layer is the embedding."""

    def __init__(self, config: TransformerSizes, width: int, rows: int, dropout: float) -> None:
        super().__init__()
        blocks, heads = config.blocks, config.heads
        later_half = itertools.product(range(blocks // 2, blocks), range(heads))
        self.alignment_heads = config.alignment_heads or list(later_half)
        self._head_width = width // heads
        self.embedding = TiedEmbedding(rows, width)
        self.positions = nn.Embedding(config.positions, width)
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=width**-0.5)
        self.blocks = nn.ModuleList(
            Block(width, heads, config.expansion, dropout, is_decoder=True) for _ in range(blocks)
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        layout: Attends,
        frames: Tensor,
        frame_layout: Attends,
        caches: Sequence[tuple[Cache, Cache]] = (),
    ) -> Tensor:
        """`caches` has a pair for each block: of the tokens, and of the frames."""
        x = self.embedding(tokens).float() + self.positions(positions)
        for index, block in enumerate(self.blocks):
            pair = caches[index] if caches else ()
            x = block(x, layout, frames, frame_layout, *pair)
        return self.norm(x)

    def _packed(
        self, sequences: Sequence[list[int]], frames: Tensor, frame_counts: Sequence[int]
    ) -> tuple[Tensor, Tensor, Attends, Tensor, Attends]:
        """The arguments of `forward`."""
        of_tokens = Packing([len(tokens) for tokens in sequences], frames.device)
        of_frames = Packing(frame_counts, frames.device, frames.shape[1])
        tokens = upload(torch.tensor([x for tokens in sequences for x in tokens]), frames.device)
        layout = PackedLayout.of(of_tokens, of_tokens, self._head_width, causal=True)
        frame_layout = PackedLayout.of(of_tokens, of_frames, self._head_width)
        return tokens, of_tokens.positions(), layout, of_frames.pack(frames), frame_layout

    def teacher_force(
        self, sequences: Sequence[list[int]], frames: Tensor, frame_counts: Sequence[int]
    ) -> Tensor:
        return self(*self._packed(sequences, frames, frame_counts))

    def logits(self, states: Tensor, first_rows: int | None = None) -> Tensor:
        return self.embedding.logits(states, first_rows)

    def start(self, frames: Tensor, lengths: Tensor) -> DecoderState:
        return _State(self, frames, lengths)

    def align(self, utterances: Sequence[Spoken]) -> Iterator[Alignment]:
        """A CPU takes a few at a time, which needs far less memory."""
        size = len(utterances)
        if utterances[0].frames.is_cpu:
            size = max(_FRAMES_AT_A_TIME // max(len(x.frames) for x in utterances), 1)
        for start in range(0, len(utterances), size):
            yield from self._align_together(utterances[start : start + size])

    def _align_together(self, utterances: Sequence[Spoken]) -> Iterator[Alignment]:
        sequences = [x.prompt + x.tokens for x in utterances]
        token_counts = [len(tokens) for tokens in sequences]
        frame_counts = [len(x.frames) for x in utterances]
        frames = pad_sequence([x.frames for x in utterances], batch_first=True)
        *arguments, frame_layout = self._packed(sequences, frames, frame_counts)
        recorder = AttentionRecorder(frame_layout, self.alignment_heads)
        states = self(*arguments, recorder).split(token_counts)
        queries = torch.stack(recorder.queries).split(token_counts, 1)
        keys = torch.stack(recorder.keys).split(frame_counts, 1)
        for row, spoken in enumerate(utterances):
            gains = alignment_gains(queries[row], keys[row][:, : spoken.heard])
            first = len(spoken.prompt) - 1
            yield Alignment(first_frames(gains[first:]), states[row][first:])

    def graphs(self, model: SpeechModel, prompt_format: PromptFormat) -> list[Graph]:
        return [graphs.encoder_graph(model), graphs.decoder_graph(model, prompt_format)]


def _int8_caches(decoder: TransformerDecoder, frames: Tensor, is_real: Tensor) -> list[Cache]:
    # Padding must not widen the range that the keys are rounded in.
    frames = frames if is_real.all() else frames.where(is_real[:, :, None], frames[:, :1])
    parts = frames.split(max(_FRAMES_AT_A_TIME // frames.shape[1], 1))
    layers = (cast(Block, block).cross_attention for block in decoder.blocks)
    return [
        Int8Cache.joined([Int8Cache.of(*layer.keys_and_values(x)) for x in parts])
        for layer in layers
    ]


class _FrameLayout(NamedTuple):
    attention: Callable[..., Tensor]
    mask: Tensor | None

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.attention(queries, keys, values, self.mask)


class _State(CachedState):
    def __init__(self, decoder: TransformerDecoder, frames: Tensor, lengths: Tensor) -> None:
        super().__init__(decoder, frames.device)
        self._decoder = decoder
        self._frames = frames
        is_real = length_mask(lengths.clamp_min(1), frames.shape[1])
        mask = None if is_real.all() else is_real[:, None, None]
        if isinstance(decoder.embedding, Int8Embedding):
            self._frame_layout = _FrameLayout(int8_attention, mask)
            self._frame_caches = _int8_caches(decoder, frames, is_real)
        else:
            self._frame_layout = _FrameLayout(attention, mask)
            self._frame_caches = [Cache() for _ in decoder.blocks]

    def _decode(self, tokens: Tensor, positions: Tensor, sees: Tensor) -> Tensor:
        # A row that has ended goes on for a while, perhaps past the last position.
        positions = positions.clamp(0, self._decoder.positions.num_embeddings - 1)
        layout = PaddedLayout(sees[:, None])
        caches = list(zip(self._caches, self._frame_caches, strict=True))
        return self._decoder(tokens, positions, layout, self._frames, self._frame_layout, caches)

    def reorder(self, hypotheses: Tensor, utterances: Tensor | None) -> None:
        super().reorder(hypotheses, utterances)
        if utterances is None:
            return
        for cache in self._frame_caches:
            cache.reorder(utterances)
        if (mask := self._frame_layout.mask) is not None:
            self._frame_layout = self._frame_layout._replace(mask=mask[utterances])
