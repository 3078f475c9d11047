"""BERT with its vocabulary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from elocute.nn.packing import has_flash
from elocute.runtime.errors import ElocuteError
from elocute.text.bert import Bert, initialize
from elocute.text.bert_config import BertConfig
from elocute.text.blocks import Rows
from elocute.text.data.rows import Packed
from elocute.text.data.wordpiece import Vocabulary

Item = TypeVar("Item")


def listed(texts: Iterable[Item]) -> list[Item]:
    if isinstance(texts, str):
        raise TypeError("give a list of texts, as [text]")
    return list(texts)


class BertOutput(NamedTuple):
    """Each token's output, and the pooled output of each row."""

    sequence_output: Tensor  # [B, L, width]
    pooled_output: Tensor  # [B, width]


class Port(NamedTuple):
    """A model's heads, as `transformers` holds them."""

    kind: str  # how the name of its class ends there
    heads: dict[str, Tensor]
    logits: Callable[[BertOutput], Tensor]  # the first of its outputs there
    config: Mapping[str, Any] = {}
    remarks: Sequence[str] = ()


class LanguageModel(nn.Module):
    """A BERT with its `vocabulary`. A subclass adds its heads."""

    vocabulary: Vocabulary
    """Its word pieces. `vocabulary.row(text, max_length)` gives the token ids of a text."""
    pools = True  # its heads need the pooler

    def __init__(
        self, config: BertConfig, vocabulary: Vocabulary, max_length: int, dropout: float
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        tokens = config.vocab_size or len(vocabulary)
        if tokens < len(vocabulary):
            raise ElocuteError(
                f"the vocabulary has {len(vocabulary):,} tokens, but model.bert.vocab_size is "
                f"{tokens:,}; use the model's own vocabulary"
            )
        if config.types == 1:
            vocabulary.second_type = 0
        self.max_length = min(max_length, config.max_positions)
        self.bert = Bert(config, tokens, dropout, self.pools)

    def initialize_heads(self) -> None:
        for module in self.children():
            if module is not self.bert:
                initialize(module, self.bert.config.init_deviation)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(
        self,
        input_ids: Tensor,
        token_type_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> BertOutput:
        """Each input is [B, L]. The mask is 1 at real tokens and 0 at padding."""
        types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        if self.bert.config.types == 1:  # DistilBERT's tokenizer gives types that it does not use
            types = types * 0
        positions = torch.arange(input_ids.shape[1], dtype=input_ids.dtype, device=input_ids.device)
        if self.bert.config.is_mobile and attention_mask is not None:
            positions = positions * attention_mask.to(positions.dtype)
        rows = Rows(None, None, None if attention_mask is None else attention_mask != 0)
        x = self.bert.transform(self.bert.embeddings(input_ids, types, positions), rows)
        return BertOutput(x, self.bert.pool(x[:, 0]))

    def port(self) -> Port:
        return Port("Model", {}, lambda output: output.sequence_output)

    def wanted_outputs(self, packed: Packed) -> Tensor:
        # [M + B, width]: the outputs at the masked tokens, then at each row's first token.
        if packed.to_rows is None:
            return self.token_outputs(packed).flatten(0, 1).index_select(0, packed.wanted)
        return self.token_outputs(packed, packed.wanted)

    def token_outputs(self, packed: Packed, wanted: Tensor | None = None) -> Tensor:
        # [N, width]: the output at every token, or only at those that are `wanted`.
        x = self.bert.embeddings(packed.ids, packed.types, packed.positions)
        return self.bert.transform(x, rows_of(packed, self.bert.config), wanted)


def rows_of(packed: Packed, config: BertConfig) -> Rows:
    is_flash = has_flash(packed.ids.device, config.head_width)
    edges = packed.edges if is_flash else None
    return Rows(packed.to_rows, packed.from_rows, packed.attention_mask, edges)
