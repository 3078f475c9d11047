"""The task `punctuate`: a tagger that learns from plain text, and is scored by F1."""

from collections.abc import Sequence
from pathlib import Path

from elocute.data.words import join_words
from elocute.scoring.evaluation import Evaluation
from elocute.text.data.punctuation import MARKS, apply_tag, case_and_mark, read_punctuated
from elocute.text.data.tagged import TaggedText
from elocute.text.punctuation.model import Punctuator
from elocute.text.tagging.config import TaggerTaskConfig, Texts, count_spans, worst_texts
from elocute.text.tagging.model import Tagger
from elocute.text.tagging.spans import Span

_MARK_NAMES = list(dict.fromkeys(MARKS.values()))
_NAMES = [*_MARK_NAMES, "capital", "upper"]


def _spans(tags: Sequence[str]) -> list[Span]:
    spans = []
    for place, (case, mark) in enumerate(map(case_and_mark, tags)):
        names = (case, MARKS.get(mark, ""))
        spans += [Span(name, place, place + 1) for name in names if name in _NAMES]
    return spans


def _written(text: TaggedText) -> str:
    return join_words(map(apply_tag, text.words, text.tags))


def _ends_only(count: int) -> list[str]:
    """The baseline: a capital at the start, and a full stop at the end."""
    tags = ["capital"] + ["lower"] * (count - 1)
    tags[-1] += "."
    return tags


class PunctuationConfig(TaggerTaskConfig):
    model_class = Punctuator
    metrics = {"f1": "max", "capital_f1": "max", "accuracy": "max", "loss": "min"}
    reads_folders = True
    rate_factor = 6.0  # a pretrained model has never seen text without its marks

    def read(self, paths: list[Path]) -> list[TaggedText]:
        return read_punctuated(paths)

    def score_spans(self, model: Tagger, texts: Texts, guesses: Texts) -> Evaluation:
        """A mark that the model has never met counts as a mistake."""
        truths = [_spans(text.tags) for text in texts]
        counts = count_spans(truths, [_spans(guess.tags) for guess in guesses], _NAMES)
        baseline = count_spans(truths, [_spans(_ends_only(len(x.words))) for x in texts], _NAMES)
        marks = len(_MARK_NAMES)
        metrics = {
            "f1": counts.of(slice(marks)).micro_f1,
            "capital_f1": counts.of(slice(marks, None)).micro_f1,
        }
        errors = [
            sum(a != b for a, b in zip(text.tags, guess.tags, strict=True))
            for text, guess in zip(texts, guesses, strict=True)
        ]
        details = {
            "words": sum(len(text.words) for text in texts),
            "classes": counts.by_name(_NAMES),
            "ends_only": baseline.by_name(_NAMES),
        }
        return Evaluation(metrics, worst_texts(texts, guesses, errors, _written), details)
