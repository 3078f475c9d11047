"""The task `punctuate`: a tagger that learns from plain text, and is scored by F1."""

from collections.abc import Sequence
from pathlib import Path

from elocute.classification.evaluation import ClassCounts
from elocute.data.words import join_words
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation, Metrics
from elocute.text.data.punctuation import MARKS, apply_tag, case_and_mark, read_punctuated
from elocute.text.data.tagged import TaggedText
from elocute.text.punctuation.model import Punctuator
from elocute.text.tagging.config import TaggerTaskConfig
from elocute.text.tagging.evaluation import count_spans, evaluation_of, predict_tags
from elocute.text.tagging.model import Tagger
from elocute.text.tagging.spans import Span

_MARK_NAMES = list(dict.fromkeys(MARKS.values()))
_NAMES = [*_MARK_NAMES, "capital", "upper"]
METRICS: Metrics = {"f1": "max", "capital_f1": "max", "accuracy": "max", "loss": "min"}


def _spans(tags: Sequence[str]) -> list[Span]:
    spans = []
    for place, (case, mark) in enumerate(map(case_and_mark, tags)):
        names = (case, MARKS.get(mark, ""))
        spans += [Span(name, place, place + 1) for name in names if name in _NAMES]
    return spans


def _written(words: list[str], tags: list[str]) -> str:
    return join_words(map(apply_tag, words, tags))


def _counts(texts: Sequence[TaggedText], guesses: Sequence[list[str]]) -> ClassCounts:
    pairs = zip(texts, guesses, strict=True)
    return count_spans(((_spans(text.tags), _spans(tags)) for text, tags in pairs), _NAMES)


def _ends_only(count: int) -> list[str]:
    """The baseline: a capital at the start, and a full stop at the end."""
    tags = ["capital"] + ["lower"] * (count - 1)
    tags[-1] += "."
    return tags


class PunctuationConfig(TaggerTaskConfig):
    model_class = Punctuator
    metrics = METRICS
    reads_folders = True
    rate_factor = 6.0  # a pretrained model has never seen text without its marks

    def read(self, paths: list[Path]) -> list[TaggedText]:
        return read_punctuated(paths)

    def check_examples(self, model: Tagger, texts: Sequence[TaggedText]) -> None:
        """A mark that the model has never met counts as a mistake."""

    def evaluate(self, model: Tagger, texts: Sequence[TaggedText], shard: Shard) -> Evaluation:
        guesses, word_metrics = predict_tags(model, texts, self.data.valid_batch_size, shard)
        counts = _counts(texts, guesses)
        marks = len(_MARK_NAMES)
        errors = [
            sum(a != b for a, b in zip(x.tags, tags, strict=True))
            for x, tags in zip(texts, guesses, strict=True)
        ]
        metrics = {
            "f1": counts.of(slice(marks)).micro_f1,
            "capital_f1": counts.of(slice(marks, None)).micro_f1,
            **word_metrics,
        }
        baseline = _counts(texts, [_ends_only(len(text.words)) for text in texts])
        details = {
            "words": sum(len(text.words) for text in texts),
            "classes": counts.by_name(_NAMES),
            "ends_only": baseline.by_name(_NAMES),
        }
        return evaluation_of(texts, guesses, metrics, details, errors, _written)
