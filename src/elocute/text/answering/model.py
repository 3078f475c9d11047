"""A BERT that points at the first and the last token of an answer."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from elocute.config.marks import ORDER
from elocute.config.section import Count, Section, Size
from elocute.data.loader.sampler import plain_batches
from elocute.task.graph import Function, Graph
from elocute.text.config import BertModelConfig
from elocute.text.data.rows import Packed, Row, pack
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.graphs import PAIR_INPUTS, ROW_AXES, sample_pairs
from elocute.text.language import LanguageModel, Port, listed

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


class Window(NamedTuple):
    """A question, and as much of its passage as fits."""

    row: Row
    first: int  # the place in the row of the passage's first token
    offsets: np.ndarray  # [tokens, 2]: their characters in the passage


def answer_port(head: nn.Linear) -> Port:
    tensors = {f"answer_head.{name}": x for name, x in head.state_dict().items()}
    return Port("ForQuestionAnswering", tensors, lambda x: head(x.sequence_output)[..., 0])


class Answerer(LanguageModel):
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

    def packed_logits(self, packed: Packed) -> Tensor:
        # [B, L, 2]
        logits = self.answer_head(self.token_outputs(packed)).float()
        logits = logits if packed.to_rows is None else logits[packed.to_rows]
        mask = packed.attention_mask
        return logits if mask is None else logits.where(mask[..., None], _NEVER)

    def windows(self, question: str, passage: str) -> Iterator[Window]:
        words = self.vocabulary
        room = self.max_length - words.pair_overhead
        asked = words.encode(question)[: min(_LONGEST_QUESTION, room // 2)]
        room -= len(asked)
        overlap = min(self._config.overlap, room // 2)
        encoding = words.encoding(passage)
        ids, offsets = encoding.ids, np.array(encoding.offsets, np.int64).reshape(-1, 2)
        for start in range(0, max(len(ids) - overlap, 1), room - overlap):
            row = words.paired(asked, ids[start : start + room])
            yield Window(row, 1 + len(asked) + words.separators, offsets[start : start + room])

    def _best_span(self, passage: str, window: Window, logits: Tensor) -> tuple[float, Answer]:
        """With the sum of its logits."""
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
        refusals: list[list[tuple[float, Answer]]] = [[] for _ in pairs]
        for indices in plain_batches(len(windows), batch_size or _ROWS_AT_A_TIME):
            batch = [windows[index] for index in indices]
            packed = pack([window.row for _, window in batch]).to(self.device)
            for (owner, window), logits in zip(
                batch, self.packed_logits(packed).cpu(), strict=True
            ):
                spans[owner].append(self._best_span(pairs[owner][1], window, logits))
                score = logits.log_softmax(0)[0].sum().exp().item()
                refusals[owner].append((logits[0].sum().item(), Answer("", 0, 0, score)))
        # A passage lacks the answer only if every window does.
        return [
            max([*own, *[min(others)] * may_abstain], key=lambda scored: scored[0])[1]
            for own, others in zip(spans, refusals, strict=True)
        ]

    def answer(
        self, questions: Iterable[tuple[str, str]], *, may_abstain: bool = False
    ) -> list[Answer]:
        """The best span for each pair of a question and its passage.

        Args:
            may_abstain: allow an empty answer, for a model that has met questions without one.
        """
        pairs = listed(questions)
        if any(isinstance(pair, str) for pair in pairs):
            raise TypeError("give a list of pairs, as [(question, passage)]")
        return self.answers(pairs, may_abstain, None)

    def graph(self) -> Graph:
        outputs = dict.fromkeys(("start_logits", "end_logits"), ROW_AXES)
        sample = functools.partial(sample_pairs, self)
        return Graph("model", Function(self, Answerer.logits), PAIR_INPUTS, outputs, sample)

    def port(self) -> Port:
        return answer_port(self.answer_head)
