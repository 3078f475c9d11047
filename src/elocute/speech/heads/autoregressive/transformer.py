"""The Transformer decoder with cross-attention, whose weights also tell when a token is spoken."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Self, cast

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.section import Count, Size
from elocute.nn.attention import attention
from elocute.nn.int8 import Int8Cache, Int8Embedding, int8_attention
from elocute.nn.kv_cache import Cache, KVCache
from elocute.nn.layers import length_mask
from elocute.nn.packing import PackedLayout, Packing, PaddedLayout
from elocute.nn.tied_embedding import TiedEmbedding
from elocute.nn.transformer import Attends, Block
from elocute.runtime.devices import upload
from elocute.speech.heads.autoregressive import graphs
from elocute.speech.heads.autoregressive.decoder import DecoderState, PromptFormat, StepDecoder
from elocute.speech.heads.base import HeadConfig
from elocute.speech.model import SpeechModel
from elocute.task.graph import Graph

_CACHED_TOKENS = 64  # that a cache has room for at first; few utterances have more
_FRAMES_AT_A_TIME = 1500  # whose keys and values are in float32, on their way to int8
_SMOOTHING_FRAMES = 7
_SPARE_POSITIONS = 8  # for the tokens before a transcript, and its timestamps


class TransformerSizes(HeadConfig):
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

    @model_validator(mode="after")
    def _has_its_alignment_heads(self) -> Self:
        if any(block >= self.blocks or head >= self.heads for block, head in self.alignment_heads):
            raise ValueError("alignment_heads names a block or a head that there is not")
        return self

    @property
    def most_tokens(self) -> int:
        return self.positions - _SPARE_POSITIONS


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

    def teacher_force(
        self,
        sequences: Sequence[list[int]],
        frames: Tensor,
        frame_counts: Sequence[int],
        frame_layout: Attends | None = None,
    ) -> Tensor:
        of_tokens = Packing([len(tokens) for tokens in sequences], frames.device)
        of_frames = Packing(frame_counts, frames.device, frames.shape[1])
        tokens = upload(torch.tensor([x for tokens in sequences for x in tokens]), frames.device)
        layout = PackedLayout.of(of_tokens, of_tokens, self._head_width, causal=True)
        frame_layout = frame_layout or PackedLayout.of(of_tokens, of_frames, self._head_width)
        return self(tokens, of_tokens.positions(), layout, of_frames.pack(frames), frame_layout)

    def logits(self, states: Tensor, first_rows: int | None = None) -> Tensor:
        return self.embedding.logits(states, first_rows)

    def start(self, frames: Tensor, lengths: Tensor) -> DecoderState:
        return _State(self, frames, lengths)

    def align(
        self, prompt: list[int], tokens: list[int], frames: Tensor, heard: int
    ) -> tuple[list[int], Tensor]:
        recorder = _AttentionRecorder(self.alignment_heads, heard)
        states = self.teacher_force([prompt + tokens], frames[None], [len(frames)], recorder)
        first = len(prompt) - 1
        return first_frames(recorder.gains()[first:]), states[first:]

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


class _State:
    """Shorter prompts are padded on the left, so that all rows write to one column at each step."""

    def __init__(self, decoder: TransformerDecoder, frames: Tensor, lengths: Tensor) -> None:
        self._decoder = decoder
        self._frames = frames
        is_real = length_mask(lengths.clamp_min(1), frames.shape[1])
        self._frame_mask = None if is_real.all() else is_real[:, None, None]
        self._attention: Callable[..., Tensor] = attention
        self._frame_caches = [Cache() for _ in decoder.blocks]
        if isinstance(decoder.embedding, Int8Embedding):
            self._attention = int8_attention
            self._frame_caches = _int8_caches(decoder, frames, is_real)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """To the frames. An utterance's hypotheses share one copy of its keys and values."""
        together = queries.reshape(len(keys), -1, *queries.shape[2:])
        return self._attention(together, keys, values, self._frame_mask).reshape(queries.shape)

    def prefill(self, prompts: Sequence[list[int]]) -> Tensor:
        device = self._frames.device
        longest = max(map(len, prompts))
        padding = [longest - len(prompt) for prompt in prompts]
        self._padding = upload(torch.tensor(padding), device)[:, None] if any(padding) else None
        self._length = 0
        self._caches = [(KVCache(_CACHED_TOKENS), of_frames) for of_frames in self._frame_caches]
        padded = [[0] * count + prompt for count, prompt in zip(padding, prompts, strict=True)]
        return self.step(upload(torch.tensor(padded), device))

    def step(self, tokens: Tensor) -> Tensor:
        first, self._length = self._length, self._length + tokens.shape[1]
        positions = torch.arange(first, self._length, device=tokens.device)
        layout = PaddedLayout(causal=first == 0)
        if self._padding is not None:
            keys, queries = torch.arange(self._length, device=tokens.device), positions[:, None]
            sees = (keys >= self._padding[:, None]) & (keys <= queries)
            layout = PaddedLayout((sees | (keys == queries))[:, None])  # padding sees itself
            positions = positions - self._padding
        # A row that has ended goes on for a while, perhaps past the last position.
        positions = positions.clamp(0, self._decoder.positions.num_embeddings - 1)
        return self._decoder(tokens, positions, layout, self._frames, self, self._caches)[:, -1]

    def reorder(self, hypotheses: Tensor, utterances: Tensor | None) -> None:
        for of_tokens, of_frames in self._caches:
            of_tokens.reorder(hypotheses)
            if utterances is not None:
                of_frames.reorder(utterances)
        if self._padding is not None:
            self._padding = self._padding[hypotheses]
        if self._frame_mask is not None and utterances is not None:
            self._frame_mask = self._frame_mask[utterances]


class _AttentionRecorder:
    """Attends to one utterance's frames, block by block, and keeps some heads' weights."""

    def __init__(self, heads: Collection[tuple[int, int]], heard: int) -> None:
        """`heads` has pairs of a block and a head. Only the first `heard` frames count."""
        self._heads = heads
        self._heard = heard
        self._block = 0
        self._weights: list[Tensor] = []

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if heads := [head for block, head in self._heads if block == self._block]:
            scores = torch.einsum("qhd,khd->hqk", queries[:, heads], keys[: self._heard, heads])
            self._weights.append((scores.float() * keys.shape[-1] ** -0.5).softmax(2))
        self._block += 1
        return attention(queries[None], keys[None], values[None]).squeeze(0)

    def gains(self) -> np.ndarray:
        """[tokens, frames]: the weights standardised, median-filtered and averaged over heads."""
        weights = torch.cat(self._weights)
        deviation, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
        margins = (_SMOOTHING_FRAMES // 2,) * 2
        standard = functional.pad((weights - mean) / (deviation + 1e-10), margins, "replicate")
        return _median(standard.unfold(2, _SMOOTHING_FRAMES, 1).unbind(3)).mean(0).cpu().numpy()


def _median(tensors: Sequence[Tensor]) -> Tensor:
    """Of an odd few, value by value. Sorting whole tensors is far quicker than torch's median."""
    rest = list(tensors)
    for _ in range(len(tensors) // 2 + 1):
        largest = rest.pop()
        for index, x in enumerate(rest):
            rest[index], largest = x.minimum(largest), x.maximum(largest)
    return largest


def first_frames(gains: np.ndarray) -> list[int]:
    """Where the best path through [tokens, frames] enters each row, by dynamic time warping."""
    totals = gains.cumsum(1, dtype=np.float64)
    frames = np.arange(gains.shape[1])
    best = totals[0]
    steps = []
    for row, total in zip(gains[1:], totals[1:], strict=True):
        diagonal = np.append(-np.inf, best[:-1])
        entering = np.maximum(best, diagonal) - (total - row)
        so_far = np.maximum.accumulate(entering)
        entries = np.maximum.accumulate(np.where(entering == so_far, frames, 0))
        steps.append((entries, diagonal >= best))
        best = so_far + total
    firsts = []
    last = frames[-1]
    for entry, is_diagonal in reversed(steps):
        firsts.append(int(entry[last]))
        last = firsts[-1] - 1 if is_diagonal[firsts[-1]] else firsts[-1]
    return [0, *reversed(firsts)]
