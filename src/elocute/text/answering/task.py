"""An answerer as it is trained."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from elocute.importers.source import Source
from elocute.task.training import Context, Term
from elocute.text.answering.config import METRICS, UNSPACED_METRICS, AnsweringConfig, is_unspaced
from elocute.text.answering.model import Answerer, PassageWindow
from elocute.text.data.questions import Question
from elocute.text.data.rows import NO_LABEL, Row
from elocute.text.training import FineTuningTask, warn_if_untrained

_START_AND_END = np.array([0, 1])  # the columns of the logits


def answer_positions(question: Question, window: PassageWindow) -> tuple[int, int]:
    """Of the answer's first and last token in the row. Both are 0 unless it is all there."""
    starts, ends = window.offsets.T
    if not question.answers or not len(starts):
        return 0, 0
    start, end = question.start, question.start + len(question.answers[0])
    inside = np.flatnonzero((ends > start) & (starts < end))
    if starts[0] > start or ends[-1] < end or not len(inside):
        return 0, 0
    return window.first + int(inside[0]), window.first + int(inside[-1])


class AnsweringTask(FineTuningTask[Answerer]):
    config: AnsweringConfig

    def __init__(self, config: AnsweringConfig, context: Context) -> None:
        super().__init__(config, context)
        self._train, self._valid = config.train_and_valid()
        self.metrics = UNSPACED_METRICS if is_unspaced(self._valid) else METRICS

    def prepare(self, source: Source | None) -> None:
        warn_if_untrained(source)
        texts = dict.fromkeys(text for x in self._train for text in (x.text, x.passage))
        self.write_vocabulary(source, texts)

    def setup(self, model: Answerer) -> None:
        super().setup(model)
        rows = []
        for question in self._train:
            for window in model.windows(question.text, question.passage):
                positions = np.array(answer_positions(question, window))
                row = window.row.predicting(positions, _START_AND_END)
                rows.append(row._replace(name=question.origin))
        contents = [(x.text, x.passage, x.answers, x.start) for x in self._train + self._valid]
        self.set_rows(rows, "questions", contents)

    def terms(self, batch: list[Row]) -> dict[str, Term]:
        return self.extra_terms.added_to({"span": Term(1.0, 2 * len(batch))}, len(batch))

    def loss_sums(self, micro_batch: list[Row]) -> dict[str, Tensor]:
        batch = self.collate(micro_batch)
        logits = self.model.batch_logits(batch)
        log_probs = logits.log_softmax(1)
        packing = batch.layout.packing
        by_token = packing.pack(log_probs) if packing else log_probs.flatten(0, 1)
        log_probs = by_token[batch.selected[: len(batch.targets)]]
        loss = functional.nll_loss(log_probs, batch.targets, ignore_index=NO_LABEL, reduction="sum")
        return {"span": loss} | self.extra_terms.sums(micro_batch, logits=logits)
