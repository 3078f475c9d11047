"""A BERT that points at the first and the last token of an answer."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from elocute.config.marks import ORDER
from elocute.config.section import Count, Section, Size
from elocute.data.loader.sampler import plain_batches
from elocute.task.graph import Function, Graph
from elocute.text.bert.config import BertModelConfig
from elocute.text.bert.model import BertModel, TransformersHead, span_head
from elocute.text.data.rows import Row, TokenBatch, pack
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.model import PAIR_INPUTS, ROW_AXES, as_list

_LONGEST_QUESTION = 64
_ROWS_AT_A_TIME = 16
_NEVER = -1e4  # a logit


class AnswerConfig(Section):
    overlap: Annotated[Count, ORDER] = 128
    """Tokens that two windows of a long passage have in common, up to half of a window."""
    max_tokens: Size = 30
    """The longest answer that is given."""


class Answer(NamedTuple):
    """A span of a passage. Its text is empty if the model abstains."""

    text: str
    """As it is written."""
    start: int
    """In characters."""
    end: int
    """One past its last character."""
    score: float
    """Its probability, among the spans of its window."""


class PassageWindow(NamedTuple):
    """A question, and as much of its passage as fits."""

    row: Row
    first: int  # the position in the row of the passage's first token
    offsets: np.ndarray  # [tokens, 2]: their characters in the passage


class Answerer(BertModel):
    """Finds the answer to a question in a passage. A long passage is read in windows."""

    pools = False

    def __init__(
        self, config: BertModelConfig, vocabulary: Vocabulary, answer: AnswerConfig, max_length: int
    ) -> None:
        super().__init__(config.bert, vocabulary, max_length, config.dropout)
        self._config = answer
        self.answer_head = nn.Linear(config.bert.width, 2)
        self.initialize_heads()

    def logits(
        self, input_ids: Tensor, token_type_ids: Tensor, attention_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Padded rows [B, L] -> each token's logits [B, L], for a start and for an end."""
        logits = self.answer_head(self(input_ids, token_type_ids, attention_mask).sequence_output)
        return logits[..., 0], logits[..., 1]

    def batch_logits(self, batch: TokenBatch) -> Tensor:
        """[B, L, 2], for a start and for an end."""
        logits = batch.layout.to_rows(self.answer_head(self.token_outputs(batch)).float())
        mask = batch.layout.mask
        return logits if mask is None else logits.where(mask[..., None], _NEVER)

    def windows(self, question: str, passage: str) -> Iterator[PassageWindow]:
        vocabulary = self.vocabulary
        room = self.max_length - vocabulary.pair_overhead
        question_ids = vocabulary.encode(question)[: min(_LONGEST_QUESTION, room // 2)]
        room -= len(question_ids)
        overlap = min(self._config.overlap, room // 2)
        first = 1 + len(question_ids) + vocabulary.separators
        encoding = vocabulary.encoding(passage)
        ids, offsets = encoding.ids, np.array(encoding.offsets, np.int64).reshape(-1, 2)
        for start in range(0, max(len(ids) - overlap, 1), room - overlap):
            row = vocabulary.join_pair(question_ids, ids[start : start + room])
            yield PassageWindow(row, first, offsets[start : start + room])

    def _best_span(
        self, passage: str, window: PassageWindow, logits: Tensor
    ) -> tuple[float, Answer]:
        """The sum of the best span's start and end logits, and that span."""
        count = len(window.offsets)
        if not count:
            return _NEVER, Answer("", 0, 0, 0.0)
        starts, ends = logits[window.first : window.first + count].T
        lengths = torch.arange(count) - torch.arange(count)[:, None]
        is_allowed = (lengths >= 0) & (lengths < self._config.max_tokens)
        sums = (starts[:, None] + ends).where(is_allowed, -torch.inf)
        first, last = divmod(int(sums.argmax()), count)
        start, end = int(window.offsets[first, 0]), int(window.offsets[last, 1])
        text = passage[start:end].strip()
        start = passage.index(text, start)
        score = (sums.max() - logits.logsumexp(0).sum()).exp().item()
        return sums.max().item(), Answer(text, start, start + len(text), score)

    @torch.no_grad()
    def answers(
        self, pairs: Sequence[tuple[str, str]], may_abstain: bool, batch_size: int | None
    ) -> list[Answer]:
        windows = [(owner, x) for owner, pair in enumerate(pairs) for x in self.windows(*pair)]
        spans: list[list[tuple[float, Answer]]] = [[] for _ in pairs]
        abstentions: list[list[tuple[float, Answer]]] = [[] for _ in pairs]
        for indices in plain_batches(len(windows), batch_size or _ROWS_AT_A_TIME):
            part = [windows[index] for index in indices]
            batch_logits = self.batch_logits(pack([x.row for _, x in part], self.device)).cpu()
            for (owner, window), logits in zip(part, batch_logits, strict=True):
                spans[owner].append(self._best_span(pairs[owner][1], window, logits))
                score = logits.log_softmax(0)[0].sum().exp().item()
                abstentions[owner].append((logits[0].sum().item(), Answer("", 0, 0, score)))
        if may_abstain:  # a passage lacks the answer only if every window does
            for candidates, by_window in zip(spans, abstentions, strict=True):
                candidates.append(min(by_window))
        return [max(candidates, key=lambda scored: scored[0])[1] for candidates in spans]

    def answer(
        self, questions: Iterable[tuple[str, str]], *, may_abstain: bool = False
    ) -> list[Answer]:
        """The best span for each pair of a question and its passage.

        Args:
            may_abstain: allow an empty answer, for a model that has met questions without one.
        """
        pairs = as_list(questions)
        if any(isinstance(pair, str) for pair in pairs):
            raise TypeError("give a list of pairs, as [(question, passage)]")
        return self.answers(pairs, may_abstain, None)

    def graph(self) -> Graph:
        outputs = dict.fromkeys(("start_logits", "end_logits"), ROW_AXES)
        function = Function(self, Answerer.logits)
        return Graph("model", function, PAIR_INPUTS, outputs, self.sample_pairs)

    def transformers_head(self) -> TransformersHead:
        return span_head(self.answer_head)
