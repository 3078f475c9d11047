"""A BERT with its vocabulary."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from elocute.runtime.errors import ElocuteError
from elocute.text.bert.config import BertConfig
from elocute.text.bert.encoder import BertEncoder, initialize
from elocute.text.data.rows import RowLayout, TokenBatch
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.model import TextModel


class BertOutput(NamedTuple):
    """Each token's output, and the pooled output of each row."""

    sequence_output: Tensor  # [B, L, width]
    pooled_output: Tensor  # [B, width]


class TransformersHead(NamedTuple):
    """A model's head, as `transformers` holds it."""

    class_suffix: str  # such as ForMaskedLM
    tensors: dict[str, Tensor]
    logits: Callable[[BertOutput], Tensor]  # the first of its outputs there
    config: Mapping[str, Any] = {}
    remarks: Sequence[str] = ()


def span_head(layer: nn.Linear) -> TransformersHead:
    """Of a layer that finds the start and the end of an answer."""
    tensors = layer.state_dict(prefix="answer_head.")
    return TransformersHead(
        "ForQuestionAnswering", tensors, lambda output: layer(output.sequence_output)[..., 0]
    )


class BertModel(TextModel):
    """A BERT with its `vocabulary`. A subclass adds its heads."""

    vocabulary: Vocabulary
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
        self.bert = BertEncoder(config, tokens, dropout, self.pools)

    def initialize_heads(self) -> None:
        for module in self.children():
            if module is not self.bert:
                initialize(module, self.bert.config.init_deviation)

    def sample_pairs(self, batch: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
        """As `sample_rows`, with sentence types between the ids and the mask."""
        ids, mask = self.sample_rows(batch, length)
        return ids, torch.randint_like(ids, self.bert.config.types), mask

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
        layout = RowLayout(None if attention_mask is None else attention_mask != 0)
        x = self.bert.transform(self.bert.embeddings(input_ids, types, positions), layout)
        return BertOutput(x, self.bert.pool(x[:, 0]))

    def transformers_head(self) -> TransformersHead:
        return TransformersHead("Model", {}, lambda output: output.sequence_output)

    def selected_outputs(self, batch: TokenBatch) -> Tensor:
        """[M + B, width]: the outputs at the targets' tokens, then at each row's first token."""
        if batch.layout.packing is None:
            return self.token_outputs(batch).flatten(0, 1).index_select(0, batch.selected)
        return self.token_outputs(batch, batch.selected)

    def token_outputs(self, batch: TokenBatch, selected: Tensor | None = None) -> Tensor:
        """[N, width]: the output at every token, or only at those that are `selected`."""
        x = self.bert.embeddings(batch.ids, batch.types, batch.positions)
        return self.bert.transform(x, batch.layout, selected)
