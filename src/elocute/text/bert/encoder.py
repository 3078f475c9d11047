"""The encoder of the BERT family. Tokens lie end to end, and only attention sees rows."""

import math

import torch
from torch import Tensor, nn

from elocute.nn.gpu_attention import flash_attention, packed_kernel
from elocute.nn.layers import Dropout, dropout_rate
from elocute.text.bert.config import ACTIVATIONS, BertConfig
from elocute.text.bert.mobilebert import MobileEmbeddings, MobileLayer
from elocute.text.data.rows import RowLayout, select

# Each layer's matrices, by the axis along which tensor parallelism cuts them.
COLUMN_WISE = ("query", "key", "value", "expand")
ROW_WISE = ("attention_output", "contract")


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


class Layer(nn.Module):
    def __init__(self, config: BertConfig, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.config = config
        self._attention_dropout = attention_dropout
        width = config.width
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.epsilon)
        self.expand = nn.Linear(width, config.inner_width)
        self.contract = nn.Linear(config.inner_width, width)
        self.feed_forward_norm = nn.LayerNorm(width, config.epsilon)
        self.dropout = Dropout(dropout)

    def _attend(self, x: Tensor, layout: RowLayout, selected: Tensor | None) -> Tensor:
        q, k, v = self.query(x), self.key(x), self.value(x)
        dropout = self._attention_dropout if self.training else 0.0
        attended = layout.attend(q, k, v, self.config.head_width, dropout)
        return self.dropout(self.attention_output(select(attended, selected)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.contract(ACTIVATIONS[self.config.activation](self.expand(x))))

    def forward(self, x: Tensor, layout: RowLayout, selected: Tensor | None = None) -> Tensor:
        """With `selected`, only those tokens go on after attention."""
        kept = select(x, selected)
        if self.config.pre_norm:
            x = kept + self._attend(self.attention_norm(x), layout, selected)
            return x + self._feed_forward(self.feed_forward_norm(x))
        x = self.attention_norm(kept + self._attend(x, layout, selected))
        return self.feed_forward_norm(x + self._feed_forward(x))


@torch.no_grad()
def initialize(module: nn.Module, deviation: float) -> None:
    """Draws weights from a normal distribution that is truncated at two deviations."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Embedding):
            edge = math.erf(2 / math.sqrt(2))
            layer.weight.uniform_(-edge, edge).erfinv_().mul_(deviation * math.sqrt(2))
        if isinstance(layer, nn.Linear) and layer.bias is not None:
            layer.bias.zero_()


class BertEncoder(nn.Module):
    def __init__(self, config: BertConfig, tokens: int, dropout: float, pools: bool = True) -> None:
        super().__init__()
        self.config = config
        self.hidden_dropout = dropout_rate(dropout, config.hidden_dropout)
        self.attention_dropout = dropout_rate(dropout, config.attention_dropout)
        embeddings = MobileEmbeddings if config.is_mobile else Embeddings
        layer = MobileLayer if config.is_mobile else Layer
        self.embeddings = embeddings(config, tokens, self.hidden_dropout)
        self.order = [str(index) for index in config.layer_order]
        # By name, so that a pipeline stage can drop the others and keep its names.
        self.layers = nn.ModuleDict()
        for name in dict.fromkeys(self.order):
            self.layers[name] = layer(config, self.hidden_dropout, self.attention_dropout)
        has_norm = config.pre_norm and not config.is_mobile
        self.final_norm = nn.LayerNorm(config.width, config.epsilon) if has_norm else nn.Identity()
        has_pooler = pools and config.pooler != "none"
        self.pooler = nn.Linear(config.width, config.width) if has_pooler else None
        initialize(self, config.init_deviation)
        if config.init_local and not config.is_mobile:
            self._initialize_local_attention()

    @torch.no_grad()
    def _initialize_local_attention(self) -> None:
        """From random positions, a small model is slow to learn which tokens are neighbours.

        So the embedding's first columns hold only sinusoids of the position. Each head's query
        rotates them by a few positions, so that it starts by attending to a token that far away.
        """
        config = self.config
        embeddings = self.embeddings
        head = config.head_width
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
                corner = slice(top, top + 2 * pairs), slice(2 * pairs)
                layer.get_parameter("query.weight")[corner] = gain * rotation
                layer.get_parameter("key.weight")[corner] = gain * torch.eye(2 * pairs)

    def transform(self, x: Tensor, layout: RowLayout, selected: Tensor | None = None) -> Tensor:
        """Embeddings -> the last layer's output, at every token or only at those `selected`."""
        if layout.packing and packed_kernel(x.device, self.config.head_width) is flash_attention:
            layout = layout._replace(uses_flash=True)
        for use, name in enumerate(self.order, 1):
            x = self.layers[name](x, layout, selected if use == len(self.order) else None)
        return self.final_norm(x)

    def pool(self, first_tokens: Tensor) -> Tensor:
        if self.pooler is None:
            return first_tokens
        pooled = self.pooler(first_tokens)
        return pooled.relu() if self.config.pooler == "relu" else pooled.tanh()
