"""Where a family's tensors are not just ours under other names. Each change can be undone."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from elocute.importers.source import Tensors
from elocute.text.bert_config import BertConfig

WORDS = "bert.embeddings.words.weight"
POSITIONS = "bert.embeddings.positions.weight"
TYPES = "bert.embeddings.types.weight"
OUTPUT_WORDS = "token_head.words.weight"
# MobileBERT's output matrix is wider than its embedding. This is the rest of it.
MOBILE_OUTPUT = "cls.predictions.dense.weight"


def adapt_imported(weights: Tensors, config: BertConfig, stored: Mapping[str, Tensor]) -> None:
    if config.family == "distilbert":
        weights[TYPES] = torch.zeros(1, config.width)
    if config.family.endswith("roberta"):
        weights[POSITIONS] = weights[POSITIONS][-config.max_positions :].clone()
    if config.is_mobile and MOBILE_OUTPUT in stored and "token_head.bias" in weights:
        parts = weights.get(OUTPUT_WORDS, weights[WORDS]), stored[MOBILE_OUTPUT].T.float()
        weights[OUTPUT_WORDS] = torch.cat(parts, 1)


def adapt_exported(weights: Tensors, config: BertConfig, pad: int, unused: int) -> Tensors:
    """`unused` positions go before the first. Returns the tensors that only they have."""
    if config.family == "distilbert":
        weights[POSITIONS] = weights[POSITIONS] + weights.pop(TYPES)[0]
    weights[POSITIONS] = functional.pad(weights[POSITIONS], (0, 0, unused, 0))
    if not config.is_mobile:
        return {}
    extras = {}
    if "token_head.bias" in weights:
        narrow = weights[WORDS].shape[1]
        output = weights[OUTPUT_WORDS]
        weights[OUTPUT_WORDS], extras[MOBILE_OUTPUT] = output[:, :narrow], output[:, narrow:].T
    # There a row's last token sees the padding's embedding, and here zeros.
    weights[WORDS] = weights[WORDS].index_fill(0, torch.tensor([pad]), 0)
    return extras
