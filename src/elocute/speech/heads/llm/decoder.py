"""A decoder-only language model, whose prompts hold frames among their tokens."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Self, cast

import torch
from pydantic import model_validator
from torch import Tensor, nn

from elocute.config.section import Positive, Size
from elocute.nn.gated_block import BlockSizes, GatedBlock, GroupedQueries, RepeatedKeys
from elocute.nn.kv_cache import Cache
from elocute.nn.packing import PackedLayout, Packing
from elocute.nn.positions import Rotary, rotary_rates
from elocute.nn.tied_embedding import TiedEmbedding
from elocute.nn.transformer import Attends
from elocute.runtime.devices import upload
from elocute.speech.heads.autoregressive.alignment import first_frames
from elocute.speech.heads.autoregressive.decoder import (
    Alignment,
    DecoderState,
    Spoken,
    StepDecoder,
)
from elocute.speech.heads.autoregressive.state import CachedState
from elocute.speech.heads.base import HeadConfig
from elocute.speech.heads.llm.alignment import ListeningHeads
from elocute.speech.heads.llm.prompt import AUDIO


class LanguageModelSizes(HeadConfig):
    blocks: Size = 2
    """The language model's blocks."""
    width: Size = 128
    """Width of the blocks."""
    heads: Size = 4
    """Attention heads."""
    key_heads: Size = 2
    """Heads of keys and values, each of which a group of the attention heads shares."""
    head_width: Size = 32
    """Values in each head."""
    inner_width: Size = 384
    """Width of the feed-forward layers."""
    head_norm: bool = False
    """Normalise each head's queries and keys, as Qwen3 does."""
    norm_epsilon: Positive = 1e-6
    """What RMSNorm adds to the mean square."""
    rotary_base: Positive = 10_000
    """The base of the rotary positions."""
    rotary_scaling: tuple[Positive, Positive, Positive, Size] | None = None
    """Llama 3's: its factor, its low and high frequency factors, and its original positions."""
    tied: bool = True
    """The embedding is the output layer too."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.heads % self.key_heads or self.head_width % 2:
            raise ValueError("key_heads must divide heads, and head_width must be even")
        return self


def _with_frames(rows: list[int], first: int, count: int) -> list[int]:
    """`AUDIO` gives way to a number for each of its frames: -1 for the batch's first, and so on."""
    if AUDIO not in rows:
        return rows
    index = rows.index(AUDIO)
    return [*rows[:index], *range(-1 - first, -1 - first - count, -1), *rows[index + 1 :]]


class LanguageModel(StepDecoder):
    """The frames that it takes are as wide as its embedding."""

    rates: Tensor

    def __init__(self, config: LanguageModelSizes, rows: int, dropout: float) -> None:
        super().__init__()
        self.sizes = BlockSizes(
            config.width,
            config.heads,
            config.key_heads,
            config.head_width,
            config.inner_width,
            config.norm_epsilon,
            config.head_norm,
        )
        self.embedding = (TiedEmbedding if config.tied else nn.Embedding)(rows, config.width)
        self.blocks = nn.ModuleList(GatedBlock(self.sizes, dropout) for _ in range(config.blocks))
        self.norm = nn.RMSNorm(config.width, config.norm_epsilon)
        self.output = None if config.tied else TiedEmbedding(rows, config.width)
        for table in filter(None, (self.embedding, self.output)):
            nn.init.normal_(table.weight, std=config.width**-0.5)
        rates = rotary_rates(config.head_width, config.rotary_base, config.rotary_scaling)
        self.register_buffer("rates", rates, persistent=False)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        layout: Attends,
        frames: Tensor,
        caches: Sequence[Cache] = (),
    ) -> Tensor:
        """A negative token stands for one of `frames` [N, width]: -1 for the first."""
        heard = nn.functional.embedding((-1 - tokens).clamp_min(0), frames).float()
        x = torch.where(tokens[..., None] < 0, heard, self.embedding(tokens.clamp_min(0)).float())
        rotary = Rotary.by(positions[..., None, None] * self.rates)
        for index, block in enumerate(self.blocks):
            x = block(x, layout, rotary, caches[index] if caches else None)
        return self.norm(x)

    def _packed(
        self, sequences: Sequence[list[int]], device: torch.device
    ) -> tuple[Tensor, Tensor, Attends]:
        """The first arguments of `forward`."""
        packing = Packing([len(rows) for rows in sequences], device)
        tokens = upload(torch.tensor([row for rows in sequences for row in rows]), device)
        layout = PackedLayout.of(packing, packing, self.sizes.head_width, causal=True)
        return tokens, packing.positions(), RepeatedKeys(layout)

    def teacher_force(
        self, sequences: Sequence[list[int]], frames: Tensor, frame_counts: Sequence[int]
    ) -> Tensor:
        """The state of `AUDIO` is that of its first frame."""
        firsts = range(0, frames.shape[0] * frames.shape[1], frames.shape[1])
        expanded = list(map(_with_frames, sequences, firsts, frame_counts))
        is_kept = [
            row >= 0 or row == -1 - first
            for rows, first in zip(expanded, firsts, strict=True)
            for row in rows
        ]
        states = self(*self._packed(expanded, frames.device), frames.flatten(0, 1))
        return states.index_select(0, upload(torch.tensor(is_kept).nonzero()[:, 0], states.device))

    def logits(self, states: Tensor, first_rows: int | None = None) -> Tensor:
        return (self.output or cast(TiedEmbedding, self.embedding)).logits(states, first_rows)

    def start(self, frames: Tensor, lengths: Tensor) -> DecoderState:
        return _State(self, frames, lengths)

    def align(self, utterances: Sequence[Spoken]) -> Iterator[Alignment]:
        for prompt, tokens, frames, heard in utterances:
            sequence = _with_frames(prompt + tokens, 0, len(frames))
            answers = len(tokens) + 1
            audio = prompt.index(AUDIO)
            rows, positions, layout = self._packed([sequence], frames.device)
            heads = ListeningHeads(layout, answers, slice(audio, audio + min(heard, len(frames))))
            states = self(rows, positions, heads, frames)
            yield Alignment(first_frames(heads.gains()), states[-answers:])


def _shared_length(old: list[int], new: list[int]) -> int:
    """The last of `new` is left out, since the state after it is wanted."""
    pairs = zip(old, new[:-1], strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


class _State(CachedState):
    """A prompt that starts as the last one did keeps those keys, so the frames are read once."""

    def __init__(self, model: LanguageModel, frames: Tensor, lengths: Tensor) -> None:
        super().__init__(model, frames.device)
        self._model = model
        self._frames = frames.flatten(0, 1)
        self._firsts = range(0, len(self._frames), frames.shape[1])
        self._counts = lengths.clamp_min(1).tolist()
        self._prompts: list[list[int]] = []  # that the caches hold, with nothing after them

    def _decode(self, tokens: Tensor, positions: Tensor, sees: Tensor) -> Tensor:
        return self._model(tokens, positions, GroupedQueries(sees), self._frames, self._caches)

    def prefill(self, prompts: Sequence[list[int]]) -> Tensor:
        earlier = self._prompts
        self._prompts = list(map(_with_frames, prompts, self._firsts, self._counts))
        if not earlier:
            return super().prefill(self._prompts)
        shared = list(map(_shared_length, earlier, self._prompts))
        is_shared = self._prompt_slots.cumsum(1) <= torch.tensor(shared)[:, None]
        rests = [prompt[length:] for prompt, length in zip(self._prompts, shared, strict=True)]
        return self._append(rests, self._prompt_slots & is_shared)

    def step(self, tokens: Tensor) -> Tensor:
        self._prompts = []
        return super().step(tokens)
