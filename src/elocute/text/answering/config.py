"""The task `answer`: its config, and exact match and F1 as SQuAD defines them."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from elocute.config.section import nested
from elocute.data.words import has_unspaced, split_words
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation, Metrics, Sample, worst_indices
from elocute.text.answering.model import AnswerConfig, Answerer
from elocute.text.config import FineTuningConfig
from elocute.text.data.punctuation import split_punctuation
from elocute.text.data.questions import Question, read_questions

METRICS: Metrics = {"f1": "max", "exact_match": "max"}
UNSPACED_METRICS: Metrics = {"character_f1": "max", **METRICS}
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


def _words(answer: str) -> list[str]:
    return _ARTICLE.sub(" ", answer.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _characters(answer: str) -> list[str]:
    """Where a script has no spaces, SQuAD's words are whole answers."""
    parts = map(split_punctuation, split_words(" ".join(_words(answer))))
    return [word for _, word, _ in parts if word]


def _f1(guess: list[str], truth: list[str]) -> float:
    common = (Counter(guess) & Counter(truth)).total()
    return 2 * common / (len(guess) + len(truth)) if guess or truth else 1.0


def _best_f1(guess: str, answers: list[str], split: Callable[[str], list[str]]) -> float:
    return max(_f1(split(guess), split(answer)) for answer in answers)


def is_unspaced(questions: Sequence[Question]) -> bool:
    answers = [question.answers[0] for question in questions if question.answers]
    return 2 * sum(map(has_unspaced, answers)) > len(answers)


def score_answers(questions: Sequence[Question], guesses: Sequence[str]) -> Evaluation:
    names = UNSPACED_METRICS if is_unspaced(questions) else METRICS
    samples = []
    rows: list[dict[str, Any]] = []
    for question, guess in zip(questions, guesses, strict=True):
        answers = question.answers or [""]
        matches = [answer for answer in answers if _words(answer) == _words(guess)]
        reference = (matches or answers)[0]
        samples.append(Sample(f"{question.origin}: {question.text}", reference, guess, 1))
        row: dict[str, Any] = {"origin": question.origin, "question": question.text}
        row |= {"reference": question.answers, "answer": guess}
        if "character_f1" in names:
            row["character_f1"] = _best_f1(guess, answers, _characters)
        row |= {"f1": _best_f1(guess, answers, _words), "exact_match": float(bool(matches))}
        rows.append(row)
    metrics = {name: float(np.mean([row[name] for row in rows])) for name in names}
    main = next(iter(names))
    worst = [samples[index] for index in worst_indices(1 - row[main] for row in rows)]
    return Evaluation(metrics, worst, {"questions": len(questions)}, rows)


class AnsweringConfig(FineTuningConfig):
    answer: AnswerConfig = nested()

    def read(self, paths: list[Path]) -> list[Question]:
        return read_questions(paths)

    def build_model(self, folder: Path) -> Answerer:
        vocabulary = self.saved_vocabulary(folder)
        return Answerer(self.model, vocabulary, self.answer, self.data.max_length)

    def evaluate(self, model: Answerer, questions: list[Question], shard: Shard) -> Evaluation:
        """The model may abstain if any of the questions has no answer."""
        may_abstain = not all(question.answers for question in questions)
        pairs = [(x.text, x.passage) for x in questions]
        batch_size = self.data.valid_batch_size
        answers = shard.map(lambda own: model.answers(own, may_abstain, batch_size), pairs)
        return score_answers(questions, [answer.text for answer in answers])
