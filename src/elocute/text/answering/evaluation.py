"""Exact match and F1, as SQuAD defines them."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from elocute.data.words import has_unspaced, split_words
from elocute.runtime.shard import Shard
from elocute.task.evaluation import Evaluation, Metrics, Sample, worst_places
from elocute.text.answering.model import Answerer
from elocute.text.data.punctuation import parts_of
from elocute.text.data.questions import Question

METRICS: Metrics = {"f1": "max", "exact_match": "max"}
UNSPACED_METRICS: Metrics = {"character_f1": "max", **METRICS}
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:an?|the)\b")


def _words(answer: str) -> list[str]:
    return _ARTICLE.sub(" ", answer.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _characters(answer: str) -> list[str]:
    """Where a script has no spaces, SQuAD's words are whole answers."""
    return list(filter(None, (parts_of(x).word for x in split_words(" ".join(_words(answer))))))


def _f1(guess: list[str], truth: list[str]) -> float:
    common = (Counter(guess) & Counter(truth)).total()
    return 2 * common / (len(guess) + len(truth)) if guess or truth else 1.0


def _best_f1(guess: str, answers: list[str], split: Callable[[str], list[str]]) -> float:
    return max(_f1(split(guess), split(answer)) for answer in answers or [""])


def is_unspaced(questions: Sequence[Question]) -> bool:
    answers = [question.answers[0] for question in questions if question.answers]
    return 2 * sum(map(has_unspaced, answers)) > len(answers)


def score_answers(questions: Sequence[Question], guesses: Sequence[str]) -> Evaluation:
    pairs = list(zip(questions, guesses, strict=True))
    # The answer that each guess matches, or else the first.
    references = [
        next((x for x in q.answers if _words(x) == _words(guess)), next(iter(q.answers), ""))
        for q, guess in pairs
    ]
    scores = {
        "f1": [_best_f1(guess, q.answers, _words) for q, guess in pairs],
        "exact_match": [
            float(_words(a) == _words(b)) for a, b in zip(references, guesses, strict=True)
        ],
    }
    if is_unspaced(questions):
        scores = {"character_f1": [_best_f1(x, q.answers, _characters) for q, x in pairs]} | scores
    worst = [
        Sample(f"{questions[i].origin}: {questions[i].text}", references[i], guesses[i], 1)
        for i in worst_places(1 - f1 for f1 in next(iter(scores.values())))
    ]
    rows = [
        {"origin": q.origin, "question": q.text, "reference": q.answers, "answer": guess}
        | {name: column[place] for name, column in scores.items()}
        for place, (q, guess) in enumerate(pairs)
    ]
    metrics = {name: float(np.mean(column)) for name, column in scores.items()}
    return Evaluation(metrics, worst, {"questions": len(questions)}, rows)


def evaluate(
    model: Answerer, questions: list[Question], batch_size: int | None, shard: Shard
) -> Evaluation:
    """The model may abstain if any of the questions has no answer."""
    may_abstain = not all(question.answers for question in questions)
    pairs = [(x.text, x.passage) for x in questions]
    answers = shard.map(lambda own: model.answers(own, may_abstain, batch_size), pairs)
    return score_answers(questions, [answer.text for answer in answers])
