"""The task `answer`: its config, and what the commands ask of it."""

import functools
from pathlib import Path

import numpy as np

from elocute.config.section import nested
from elocute.data.corpus.splitting import expect_some, split_grouped
from elocute.runtime.shard import WHOLE
from elocute.task.config import Scorer
from elocute.text.answering.evaluation import evaluate
from elocute.text.answering.model import AnswerConfig, Answerer
from elocute.text.config import FineTuningConfig
from elocute.text.data.questions import Question, read_questions


class AnsweringConfig(FineTuningConfig):
    answer: AnswerConfig = nested()

    def build_model(self, folder: Path) -> Answerer:
        return Answerer(
            self.model, self.saved_vocabulary(folder), self.answer, self.data.max_length
        )

    def train_and_valid(self) -> tuple[list[Question], list[Question]]:
        questions = read_questions(self.data.training_paths())
        if self.data.valid:
            return questions, read_questions(self.data.valid)
        numbers: dict[str, int] = {}
        articles = np.array([numbers.setdefault(x.article, len(numbers)) for x in questions])
        return split_grouped(questions, articles, self.data.valid_fraction, self.data.valid_max)

    def scorer(self, model: Answerer, paths: list[Path]) -> Scorer:
        paths = self.data.scored_paths(paths)
        questions = read_questions(paths) if paths else expect_some(self.train_and_valid()[1])
        return functools.partial(evaluate, model, questions, self.data.valid_batch_size, WHOLE)
