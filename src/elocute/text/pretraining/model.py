"""The pretrained model as users hold it."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.section import Count
from elocute.io.json_files import read_stored
from elocute.io.writing import write_atomically
from elocute.runtime.errors import ElocuteError
from elocute.task.graph import BATCH_AXIS, Function, Graph
from elocute.text.bert.config import ACTIVATIONS, BertConfig, BertModelConfig
from elocute.text.bert.model import BertModel, TransformersHead, span_head
from elocute.text.data.rows import Row, pack, plain_row
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.model import PAIR_INPUTS, ROW_AXES, as_list

_COUNTS_FILE = "token_counts.json"
_MASK = "[MASK]"
_ROWS_AT_A_TIME = 64


class TokenHead(nn.Module):
    def __init__(self, config: BertConfig, tokens: int) -> None:
        super().__init__()
        self._activate = ACTIVATIONS[config.activation]
        is_wide = config.is_mobile and not config.tied
        width = config.width if is_wide else config.embedding_width or config.width
        self.transform = nn.Linear(config.width, width)
        self.norm = nn.LayerNorm(width, config.epsilon)
        self.words = None if config.tied else nn.Embedding(tokens, width)
        self.bias = nn.Parameter(torch.zeros(tokens))

    def forward(self, x: Tensor, words: nn.Embedding) -> Tensor:
        x = self.norm(self._activate(self.transform(x)))
        return functional.linear(x, (self.words or words).weight, self.bias)


class MaskedLanguageModel(BertModel):
    """A pretrained BERT or ERNIE, with the heads that it was trained with."""

    unigram: Tensor | None = None  # the log-probability of each token in its training text

    def __init__(
        self, config: BertModelConfig, vocabulary: Vocabulary, max_length: int, classes: int
    ) -> None:
        """`classes` are those of the sentence head."""
        bert = config.bert
        super().__init__(bert, vocabulary, max_length, config.dropout)
        tokens = self.bert.embeddings.words.num_embeddings
        self.token_head = TokenHead(bert, tokens) if bert.token_head else None
        self.sentence_head = nn.Linear(bert.width, classes)
        self.answer_head = nn.Linear(bert.width, 2) if bert.answer_head else None
        self.classifier = nn.Linear(bert.width, bert.label_classes) if bert.label_classes else None
        self.initialize_heads()

    def token_logits(self, outputs: Tensor) -> Tensor:
        if self.token_head is None:
            raise ElocuteError("this model has no masked-LM head, so it cannot predict tokens")
        return self.token_head(outputs, self.bert.embeddings.words)

    def graph(self) -> Graph:
        def encode(model: MaskedLanguageModel, *inputs: Tensor) -> tuple[Tensor, ...]:
            output = model(*inputs)
            if model.token_head:
                return *output, model.token_logits(output.sequence_output)
            return output

        outputs = {"sequence_output": ROW_AXES, "pooled_output": BATCH_AXIS}
        if self.token_head:
            outputs["token_logits"] = ROW_AXES
        return Graph("model", Function(self, encode), PAIR_INPUTS, outputs, self.sample_pairs)

    def transformers_head(self) -> TransformersHead:
        if not self.token_head:
            return span_head(self.answer_head) if self.answer_head else super().transformers_head()
        tensors = self.token_head.state_dict(prefix="token_head.")
        head = TransformersHead(
            "ForMaskedLM", tensors, lambda output: self.token_logits(output.sequence_output)
        )
        if self.bert.config.family not in ("bert", "mobilebert"):
            return head
        if self.sentence_head.out_features == 2:
            tensors = tensors | self.sentence_head.state_dict(prefix="sentence_head.")
            return head._replace(class_suffix="ForPreTraining", tensors=tensors)
        remark = "The 33-way sentence head is left out: transformers has no such head."
        return head._replace(remarks=[remark])

    def _log_probabilities(self, rows: Sequence[Row]) -> Tensor:
        batch = pack(rows, self.device)
        logits = self.token_logits(self.selected_outputs(batch)[: len(batch.targets)])
        return logits.log_softmax(1)[:, : len(self.vocabulary)]

    @torch.no_grad()
    def fill_mask(self, text: str, top: int = 5) -> list[list[tuple[str, float]]]:
        """For each `[MASK]` in the text, the likeliest tokens and their probabilities."""
        vocabulary = self.vocabulary
        limit = self.bert.config.max_positions
        parts = text.replace(vocabulary.tokens[vocabulary.mask], _MASK).split(_MASK)
        if len(parts) < 2:
            raise ElocuteError(f"there is no {_MASK} in {text[:60]!r}; put one for each gap")
        ids = [vocabulary.start]
        for part in parts:  # a space before a gap belongs to the token in it
            ids += [*vocabulary.encode(part.rstrip()), vocabulary.mask]
        ids[-1] = vocabulary.separator
        if len(ids) > limit:
            raise ElocuteError(f"the text has {len(ids)} tokens, and the model takes {limit}")
        row = plain_row(ids)
        row = row.predicting(np.flatnonzero(row.ids == vocabulary.mask))
        predicted = self._log_probabilities([row]).exp()
        best = predicted.topk(min(top, len(vocabulary)))
        return [
            [(vocabulary.spelling(id_), chance) for id_, chance in zip(*pair, strict=True)]
            for pair in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    @torch.no_grad()
    def pseudo_log_likelihoods(self, texts: Sequence[str]) -> list[float]:
        """For each text, the sum of each token's log-probability given all the others."""
        vocabulary = self.vocabulary
        room = self.max_length - 2

        def masked(ids: list[int], place: int) -> Row:
            start = max(min(place - room // 2, len(ids) - room), 0)
            row = plain_row([vocabulary.start, *ids[start : start + room], vocabulary.separator])
            in_row = place - start + 1
            row.ids[in_row] = vocabulary.mask
            return row.predicting(np.array([in_row]), np.array([ids[place]]))

        encoded = map(vocabulary.encode, as_list(texts))
        totals = [0.0] * len(texts)
        jobs = (
            (owner, masked(ids, at)) for owner, ids in enumerate(encoded) for at in range(len(ids))
        )
        while batch := list(itertools.islice(jobs, _ROWS_AT_A_TIME)):
            predicted = self._log_probabilities([row for _, row in batch]).cpu()
            for (owner, row), scores in zip(batch, predicted, strict=True):
                totals[owner] += float(scores[row.targets[0]])
        return totals


def save_token_counts(counts: np.ndarray, folder: Path) -> None:
    """Those of the training text: a first bias for the model, and a baseline to beat."""
    write_atomically(folder / _COUNTS_FILE, json.dumps(counts.tolist()))


def saved_unigram(folder: Path, tokens: int) -> Tensor | None:
    """Log-probabilities from the training text, with one added to each count."""
    if not (folder / _COUNTS_FILE).exists():
        return None
    shape = Annotated[list[Count], Field(min_length=tokens, max_length=tokens)]
    counts = torch.tensor(read_stored(folder / _COUNTS_FILE, shape), dtype=torch.float64) + 1
    return (counts / counts.sum()).log()
