"""MobileBERT's embeddings and layers (Sun et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.layers import Dropout
from elocute.text.bert.config import ACTIVATIONS, BertConfig
from elocute.text.data.rows import RowLayout, select


class ScaleAndShift(nn.Module):
    """Stands where BERT has a LayerNorm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight + self.bias


class MobileEmbeddings(nn.Module):
    """Joins each token with its neighbours. Past a row's ends there are zeros, padded or not."""

    def __init__(self, config: BertConfig, tokens: int, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(tokens, config.embedding_width or config.width)
        self.lift = nn.Linear(3 * self.words.embedding_dim, config.width)
        self.positions = nn.Embedding(config.max_positions, config.width)
        self.types = nn.Embedding(config.types, config.width)
        self.norm = ScaleAndShift(config.width)
        self.dropout = Dropout(dropout)

    def forward(self, ids: Tensor, types: Tensor, positions: Tensor) -> Tensor:
        """The position of padding must be 0."""
        words = self.words(ids)
        goes_on = (positions[..., 1:, None] > 0).to(words.dtype)
        after = functional.pad(words[..., 1:, :] * goes_on, (0, 0, 0, 1))
        before = functional.pad(words[..., :-1, :] * goes_on, (0, 0, 1, 0))
        lifted = self.lift(torch.cat([after, words, before], -1))
        return self.dropout(self.norm(lifted + self.positions(positions) + self.types(types)))


class FeedForward(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self._activate = ACTIVATIONS[config.activation]
        self.expand = nn.Linear(config.bottleneck_width, config.inner_width)
        self.contract = nn.Linear(config.inner_width, config.bottleneck_width)
        self.norm = ScaleAndShift(config.bottleneck_width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.contract(self._activate(self.expand(x))))


class MobileLayer(nn.Module):
    def __init__(self, config: BertConfig, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self._head_width = config.head_width
        self._attention_dropout = attention_dropout
        wide, narrow = config.width, config.bottleneck_width
        self.narrow, self.narrow_norm = nn.Linear(wide, narrow), ScaleAndShift(narrow)
        self.query_key, self.query_key_norm = nn.Linear(wide, narrow), ScaleAndShift(narrow)
        self.query, self.key = nn.Linear(narrow, narrow), nn.Linear(narrow, narrow)
        self.value = nn.Linear(wide, narrow)
        self.attention_output = nn.Linear(narrow, narrow)
        self.attention_norm = ScaleAndShift(narrow)
        self.feed_forwards = nn.Sequential(
            *(FeedForward(config) for _ in range(config.feed_forwards))
        )
        self.widen, self.widen_norm = nn.Linear(narrow, wide), ScaleAndShift(wide)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, layout: RowLayout, selected: Tensor | None = None) -> Tensor:
        shared = self.query_key_norm(self.query_key(x))
        q, k, v = self.query(shared), self.key(shared), self.value(x)
        dropout = self._attention_dropout if self.training else 0.0
        attended = select(layout.attend(q, k, v, self._head_width, dropout), selected)
        x = select(x, selected)
        narrow = self.narrow_norm(self.narrow(x)) + self.attention_output(attended)
        narrow = self.feed_forwards(self.attention_norm(narrow))
        return self.widen_norm(x + self.dropout(self.widen(narrow)))
