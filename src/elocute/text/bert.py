"""The BERT and ERNIE encoder. Tokens lie end to end, and only attention sees rows."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import COMMON, FIXED, FREE, Needs
from elocute.config.section import Count, Fraction, Positive, Section, Size
from elocute.layers import Dropout, dropout_rate
from elocute.packing import flash_attention

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}
# Each layer's matrices, by the axis along which tensor parallelism cuts them.
COLUMN_WISE = ("query", "key", "value", "expand")
ROW_WISE = ("attention_output", "contract")


class BertConfig(Section):
    layers: Annotated[Size, COMMON] = 12
    """Transformer layers, counting each use of a shared one."""
    width: Annotated[Size, COMMON] = 768
    """Width of the layers."""
    heads: Size = 12
    """Attention heads."""
    feed_forward_width: Size | None = None
    """If null, four times `width`."""
    embedding_width: Size | None = None
    """If given, the embeddings are this narrow, and a linear layer lifts them."""
    vocab_size: Size | None = None
    """Rows of the word embedding, if more than the vocabulary has."""
    max_positions: Size = 512
    """Rows of the position embedding."""
    types: Size = 2
    """Rows of the sentence-type embedding."""
    activation: Literal["gelu", "gelu_tanh", "relu"] = "gelu"
    """In the feed-forward layers and the token head."""
    pre_norm: bool = False
    """Normalise before each branch, and not after it."""
    embedding_norm: bool = True
    """Normalise the embeddings' sum."""
    epsilon: Positive = 1e-12
    """Of every LayerNorm."""
    sharing: Literal["repeat_layers", "repeat_block"] = "repeat_layers"
    """Each layer is applied `shared_layers` times, or one block of that many over and over."""
    shared_layers: Size = 1
    """See `sharing`. With `repeat_layers`, 1 shares nothing."""
    tied: bool = True
    """The token head's matrix is the word embedding."""
    init_deviation: Annotated[Positive, FIXED] = 0.02
    """Of the truncated normal distribution that weights are drawn from."""
    init_local: Annotated[bool, FIXED] = False
    """Start with sinusoids for positions, and with heads that attend to their neighbours."""
    hidden_dropout: Annotated[Fraction | None, FREE, Needs("model.dropout")] = None
    """On the embeddings and each branch. If null, `model.dropout`."""
    attention_dropout: Annotated[Fraction | None, FREE, Needs("model.dropout")] = None
    """On the attention weights. If null, `model.dropout`."""
    token_head: bool = True
    """Have the masked-LM head. A converted checkpoint may lack it."""
    answer_head: bool = False
    """Have SQuAD's head, as a converted checkpoint may."""
    label_classes: Count = 0
    """The classes of a converted checkpoint's classifier head."""

    @model_validator(mode="after")
    def _divides(self) -> Self:
        for whole, part in (("width", "heads"), ("layers", "shared_layers")):
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(f"{whole} ({getattr(self, whole)}) must be a multiple of {part}")
        return self

    @property
    def layer_order(self) -> list[int]:
        """Which distinct layer each use is."""
        if self.sharing == "repeat_block":
            return [use % self.shared_layers for use in range(self.layers)]
        return [use // self.shared_layers for use in range(self.layers)]


class Rows(NamedTuple):
    """How tokens [N, width] form rows. The fields are those of `Packed`."""

    to_rows: Tensor | None  # None: they are rows already, [B, L, width]
    from_rows: Tensor | None
    attention_mask: Tensor | None
    edges: Tensor | None = None  # if given, the flash kernel takes the tokens as they lie


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig, tokens: int, dropout: float) -> None:
        super().__init__()
        width = config.embedding_width or config.width
        self.words = nn.Embedding(tokens, width)
        self.positions = nn.Embedding(config.max_positions, width)
        self.types = nn.Embedding(config.types, width)
        self.norm = nn.LayerNorm(width, config.epsilon) if config.embedding_norm else nn.Identity()
        self.dropout = Dropout(dropout)
        self.lift = nn.Linear(width, config.width) if config.embedding_width else nn.Identity()

    def forward(self, ids: Tensor, types: Tensor, positions: Tensor) -> Tensor:
        total = self.words(ids) + self.types(types) + self.positions(positions)
        return self.lift(self.dropout(self.norm(total)))


def _attended_in_rows(
    inputs: list[Tensor], rows: Rows, wanted: Tensor | None, dropout: float
) -> Tensor:
    if rows.to_rows is not None:
        tokens, shape = rows.to_rows.flatten(), rows.to_rows.shape
        inputs = [x.index_select(0, tokens).unflatten(0, shape) for x in inputs]
    query, key, value = (x.transpose(1, 2) for x in inputs)
    mask = None if rows.attention_mask is None else rows.attention_mask[:, None, None, :]
    attended = functional.scaled_dot_product_attention(query, key, value, mask, dropout)
    attended = attended.transpose(1, 2).flatten(2)
    if rows.from_rows is None:
        return attended
    places = rows.from_rows if wanted is None else rows.from_rows[wanted]
    return attended.flatten(0, 1).index_select(0, places)


class Layer(nn.Module):
    def __init__(self, config: BertConfig, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.config = config
        self._attention_dropout = attention_dropout
        width = config.width
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.epsilon)
        self.expand = nn.Linear(width, config.feed_forward_width or 4 * width)
        self.contract = nn.Linear(config.feed_forward_width or 4 * width, width)
        self.feed_forward_norm = nn.LayerNorm(width, config.epsilon)
        self.dropout = Dropout(dropout)

    def _attend(self, x: Tensor, rows: Rows, wanted: Tensor | None) -> Tensor:
        # The number of heads is inferred, since tensor parallelism leaves only some here.
        head_width = self.config.width // self.config.heads
        projected = (layer(x) for layer in (self.query, self.key, self.value))
        inputs = [y.reshape(*y.shape[:-1], -1, head_width) for y in projected]
        dropout = self._attention_dropout if self.training else 0.0
        if rows.edges is None or rows.to_rows is None:
            attended = _attended_in_rows(inputs, rows, wanted, dropout)
        else:
            edges, longest = (rows.edges, rows.edges), (rows.to_rows.shape[1],) * 2
            attended = flash_attention(inputs, edges, longest, dropout=dropout).flatten(1)
            attended = attended if wanted is None else attended.index_select(0, wanted)
        return self.dropout(self.attention_output(attended))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.contract(ACTIVATIONS[self.config.activation](self.expand(x))))

    def forward(self, x: Tensor, rows: Rows, wanted: Tensor | None = None) -> Tensor:
        """With `wanted`, only those tokens go on after attention."""
        kept = x if wanted is None else x.index_select(0, wanted)
        if self.config.pre_norm:
            x = kept + self._attend(self.attention_norm(x), rows, wanted)
            return x + self._feed_forward(self.feed_forward_norm(x))
        x = self.attention_norm(kept + self._attend(x, rows, wanted))
        return self.feed_forward_norm(x + self._feed_forward(x))


@torch.no_grad()
def initialize(module: nn.Module, deviation: float) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Embedding):
            edge = math.erf(2 / math.sqrt(2))  # of two deviations
            layer.weight.uniform_(-edge, edge).erfinv_().mul_(deviation * math.sqrt(2))
        if isinstance(layer, nn.Linear) and layer.bias is not None:
            layer.bias.zero_()


class Bert(nn.Module):
    def __init__(self, config: BertConfig, tokens: int, dropout: float) -> None:
        super().__init__()
        self.config = config
        self.hidden_dropout = dropout_rate(dropout, config.hidden_dropout)
        self.attention_dropout = dropout_rate(dropout, config.attention_dropout)
        self.embeddings = Embeddings(config, tokens, self.hidden_dropout)
        self.order = [str(index) for index in config.layer_order]
        # By name, so that a pipeline stage can drop the others and keep its names.
        self.layers = nn.ModuleDict(
            {
                name: Layer(config, self.hidden_dropout, self.attention_dropout)
                for name in dict.fromkeys(self.order)
            }
        )
        self.final_norm = (
            nn.LayerNorm(config.width, config.epsilon) if config.pre_norm else nn.Identity()
        )
        self.pooler = nn.Linear(config.width, config.width)
        initialize(self, config.init_deviation)
        if config.init_local:
            self._start_local()

    @torch.no_grad()
    def _start_local(self) -> None:
        """From random positions, a small model is slow to learn which tokens are neighbours.

        So the first columns hold sinusoids alone, and in every layer each head's queries are those
        turned by a few places: it starts by attending to the token at that distance.
        """
        config = self.config
        embeddings = self.embeddings
        head = config.width // config.heads
        pairs = min(head // 2, embeddings.words.embedding_dim // 8)
        rates = math.pi / 2 * 32 ** -(torch.arange(pairs) / pairs)
        angles = torch.arange(config.max_positions)[:, None] * rates
        embeddings.positions.weight.zero_()
        for table in (embeddings.words, embeddings.types):
            table.weight[:, : 2 * pairs] = 0
        waves = torch.cat([angles.cos(), angles.sin()], 1)
        embeddings.positions.weight[:, : 2 * pairs] = config.init_deviation * math.sqrt(2) * waves
        if isinstance(embeddings.lift, nn.Linear):
            nn.init.eye_(embeddings.lift.weight[: embeddings.lift.in_features])
        gain = (4 * math.sqrt(head) / max(pairs, 1)) ** 0.5
        for depth, layer in enumerate(self.layers.values()):
            for index, top in enumerate(range(0, config.width, head)):
                turns = (1 + (index // 2 + depth) % 3) * (-1) ** index * rates
                cos = turns.cos().diag()
                sin = turns.sin().diag()
                rotation = torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)])
                for name, matrix in (("query", rotation), ("key", torch.eye(2 * pairs))):
                    getattr(layer, name).weight[top : top + 2 * pairs, : 2 * pairs] = gain * matrix

    def transform(self, x: Tensor, rows: Rows, wanted: Tensor | None = None) -> Tensor:
        for use, name in enumerate(self.order, 1):
            x = self.layers[name](x, rows, wanted if use == len(self.order) else None)
        return self.final_norm(x)

    def pool(self, first_tokens: Tensor) -> Tensor:
        return self.pooler(first_tokens).tanh()
