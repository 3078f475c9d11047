"""BERT with its vocabulary and its heads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.model import BertConfig
from elocute.config.task import TaskConfig
from elocute.data.text.masking import ORDERS
from elocute.data.text.rows import Packed
from elocute.data.text.wordpiece import Vocabulary
from elocute.errors import ElocuteError
from elocute.models.bert import ACTIVATIONS, Bert, Rows, initialize


class BertOutput(NamedTuple):
    sequence_output: Tensor  # [B, L, width]
    pooled_output: Tensor  # [B, width]


class TokenHead(nn.Module):
    def __init__(self, config: BertConfig, tokens: int) -> None:
        super().__init__()
        self._activation = config.activation
        width = config.embedding_width or config.width
        self.transform = nn.Linear(config.width, width)
        self.norm = nn.LayerNorm(width, config.epsilon)
        self.words = None if config.tied else nn.Embedding(tokens, width)
        self.bias = nn.Parameter(torch.zeros(tokens))

    def forward(self, x: Tensor, words: nn.Embedding) -> Tensor:
        x = self.norm(ACTIVATIONS[self._activation](self.transform(x)))
        return functional.linear(x, (self.words or words).weight, self.bias)


class LanguageModel(nn.Module):
    def __init__(self, config: TaskConfig, vocabulary: Vocabulary, classes: int = 0) -> None:
        """With `classes`, it has a classifier's head and no other."""
        super().__init__()
        self.config = config
        self.vocabulary = vocabulary
        own = config.model.bert
        tokens = own.vocab_size or len(vocabulary)
        if tokens < len(vocabulary):
            raise ElocuteError(
                f"the vocabulary has {len(vocabulary):,} tokens, but model.bert.vocab_size is "
                f"{tokens:,}; use the model's own vocabulary"
            )
        self.max_length = min(config.data.max_length, own.max_positions)
        self.bert = Bert(config.model, tokens)

        def head(outputs: int) -> nn.Linear | None:
            return nn.Linear(own.width, outputs) if outputs else None

        orders = len(ORDERS) if config.pretrain.sentence_task == "reorder" else 2
        self.token_head = TokenHead(own, tokens) if own.token_head and not classes else None
        self.sentence_head = head(0 if classes else orders)
        self.answer_head = head(0 if classes else 2 * own.answer_head)
        self.classifier = head(classes or own.label_classes)
        for module in list(self.children())[1:]:
            initialize(module, own.init_deviation)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(
        self,
        input_ids: Tensor,
        token_type_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> BertOutput:
        types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        positions = torch.arange(input_ids.shape[1], dtype=input_ids.dtype, device=input_ids.device)
        rows = Rows(None, None, None if attention_mask is None else attention_mask != 0)
        x = self.bert.transform(self.bert.embeddings(input_ids, types, positions), rows)
        return BertOutput(x, self.bert.pool(x[:, 0]))

    def wanted_outputs(self, packed: Packed) -> Tensor:
        """[M + B, width]: those of `packed.wanted`."""
        x = self.bert.embeddings(packed.ids, packed.types, packed.positions)
        return self.bert.transform(x, rows_of(packed), packed.wanted)

    def token_logits(self, outputs: Tensor) -> Tensor:
        if self.token_head is None:
            raise ElocuteError("this model has no masked-LM head, so it cannot predict tokens")
        return self.token_head(outputs, self.bert.embeddings.words)


def rows_of(packed: Packed) -> Rows:
    return Rows(packed.to_rows, packed.from_rows, packed.visible)
