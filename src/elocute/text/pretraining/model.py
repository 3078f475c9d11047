"""The pretrained model as users hold it."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.runtime.errors import ElocuteError
from elocute.task.graph import BATCH_AXIS, Function, Graph
from elocute.text.answering.model import answer_port
from elocute.text.bert_config import BertConfig
from elocute.text.blocks import ACTIVATIONS
from elocute.text.data.rows import Row, pack, plain_row
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.graphs import PAIR_INPUTS, ROW_AXES, sample_pairs
from elocute.text.language import LanguageModel, Port

_MASK = "[MASK]"
_ROWS_AT_A_TIME = 64


class TokenHead(nn.Module):
    def __init__(self, config: BertConfig, tokens: int) -> None:
        super().__init__()
        self._activation = config.activation
        is_wide = config.is_mobile and not config.tied
        width = config.width if is_wide else config.embedding_width or config.width
        self.transform = nn.Linear(config.width, width)
        self.norm = nn.LayerNorm(width, config.epsilon)
        self.words = None if config.tied else nn.Embedding(tokens, width)
        self.bias = nn.Parameter(torch.zeros(tokens))

    def forward(self, x: Tensor, words: nn.Embedding) -> Tensor:
        x = self.norm(ACTIVATIONS[self._activation](self.transform(x)))
        return functional.linear(x, (self.words or words).weight, self.bias)


class MaskedLanguageModel(LanguageModel):
    """A pretrained BERT or ERNIE, with the heads that it was trained with."""

    unigram: Tensor | None = None  # the log-probability of each token in its training text

    def __init__(
        self,
        config: BertConfig,
        vocabulary: Vocabulary,
        max_length: int,
        dropout: float,
        sentence_classes: int,
    ) -> None:
        super().__init__(config, vocabulary, max_length, dropout)
        tokens = self.bert.embeddings.words.num_embeddings

        def head(outputs: int) -> nn.Linear | None:
            return nn.Linear(config.width, outputs) if outputs else None

        self.token_head = TokenHead(config, tokens) if config.token_head else None
        self.sentence_head = head(sentence_classes)
        self.answer_head = head(2 if config.answer_head else 0)
        self.classifier = head(config.label_classes)
        self.initialize_heads()

    def token_logits(self, outputs: Tensor) -> Tensor:
        if self.token_head is None:
            raise ElocuteError("this model has no masked-LM head, so it cannot predict tokens")
        return self.token_head(outputs, self.bert.embeddings.words)

    def port(self) -> Port:
        def heads(*names: str) -> dict[str, Tensor]:
            return {name: x for name, x in self.state_dict().items() if name.startswith(names)}

        if not self.token_head:
            return answer_port(self.answer_head) if self.answer_head else super().port()
        port = Port("ForMaskedLM", heads("token_head"), lambda x: self.token_logits(x[0]))
        if self.bert.config.family not in ("bert", "mobilebert"):
            return port
        if self.sentence_head and self.sentence_head.out_features == 2:
            return port._replace(kind="ForPreTraining", heads=heads("token_head", "sentence_head"))
        remark = "The 33-way sentence head is left out: transformers has no such head."
        return port._replace(remarks=[remark])

    def _log_probabilities(self, rows: Sequence[Row]) -> Tensor:
        packed = pack(rows).to(self.device)
        logits = self.token_logits(self.wanted_outputs(packed)[: len(packed.targets)])
        return logits.log_softmax(1)[:, : len(self.vocabulary)]

    @torch.no_grad()
    def fill_mask(self, text: str, top: int = 5) -> list[list[tuple[str, float]]]:
        """For each `[MASK]` in the text, the likeliest tokens and their probabilities."""
        words = self.vocabulary
        limit = self.bert.config.max_positions
        parts = text.replace(words.tokens[words.mask], _MASK).split(_MASK)
        if len(parts) < 2:
            raise ElocuteError(f"there is no {_MASK} in {text[:60]!r}; put one for each gap")
        ids = [words.start]
        for part in parts:  # a space before a gap belongs to the token in it
            ids += [*words.encode(part.rstrip()), words.mask]
        ids[-1] = words.separator
        if len(ids) > limit:
            raise ElocuteError(f"the text has {len(ids)} tokens, and the model takes {limit}")
        row = plain_row(text, ids)
        places = np.flatnonzero(row.ids == words.mask)
        predicted = self._log_probabilities([row._replace(places=places, targets=places)]).exp()
        best = predicted.topk(min(top, len(words)))
        return [
            [(words.spelling(id_), chance) for id_, chance in zip(*pair, strict=True)]
            for pair in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    @torch.no_grad()
    def pseudo_log_likelihoods(self, texts: Sequence[str]) -> list[float]:
        """For each text, the sum of each token's log-probability given all the others."""
        words = self.vocabulary
        room = self.max_length - 2

        def masked(ids: list[int], place: int) -> Row:
            start = max(min(place - room // 2, len(ids) - room), 0)
            row = plain_row("", [words.start, *ids[start : start + room], words.separator])
            in_row = place - start + 1
            row.ids[in_row] = words.mask
            return row._replace(places=np.array([in_row]), targets=np.array([ids[place]]))

        encoded = map(words.encode, texts)
        totals = [0.0] * len(texts)
        jobs = (
            (owner, masked(ids, at)) for owner, ids in enumerate(encoded) for at in range(len(ids))
        )
        while batch := list(itertools.islice(jobs, _ROWS_AT_A_TIME)):
            predicted = self._log_probabilities([row for _, row in batch]).cpu()
            for (owner, row), scores in zip(batch, predicted, strict=True):
                totals[owner] += float(scores[row.targets[0]])
        return totals


def language_graph(model: MaskedLanguageModel) -> Graph:
    def encode(model: MaskedLanguageModel, *inputs: Tensor) -> tuple[Tensor, ...]:
        sequence, pooled = model(*inputs)
        return sequence, pooled, *([model.token_logits(sequence)] if model.token_head else [])

    sample = functools.partial(sample_pairs, model)
    outputs = {"sequence_output": ROW_AXES, "pooled_output": BATCH_AXIS}
    outputs |= {"token_logits": ROW_AXES} if model.token_head else {}
    return Graph("model", Function(model, encode), PAIR_INPUTS, outputs, sample)
