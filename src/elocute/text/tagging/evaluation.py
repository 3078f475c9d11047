"""Scores a tagger by whole entities, as CoNLL's scorer and seqeval do."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch.nn import functional

from elocute.classification.evaluation import ClassCounts
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation, Metrics, Sample, worst_indices
from elocute.text.data.rows import NO_LABEL
from elocute.text.data.tagged import TaggedText
from elocute.text.tagging.model import Tagger
from elocute.text.tagging.spans import Span

METRICS: Metrics = {
    "f1": "max",
    "precision": "max",
    "recall": "max",
    "accuracy": "max",
    "loss": "min",
}


def predict_tags(
    model: Tagger, texts: Sequence[TaggedText], batch_size: int | None, shard: Shard
) -> tuple[list[list[str]], dict[str, float]]:
    """Each text's tags, and the accuracy and the mean loss over all words."""
    logits = shard.map(lambda own: model.word_logits(own, batch_size), [x.words for x in texts])
    ids = {label: id_ for id_, label in enumerate(model.labels)}
    truth = torch.tensor([ids.get(tag, NO_LABEL) for text in texts for tag in text.tags])
    joined = torch.cat(logits)
    metrics = {
        "accuracy": (joined.argmax(1) == truth).double().mean().item(),
        "loss": functional.cross_entropy(joined, truth, ignore_index=NO_LABEL).item(),
    }
    return [model.best_tags(x) for x in logits], metrics


def count_spans(
    pairs: Iterable[tuple[list[Span], list[Span]]], labels: Sequence[str]
) -> ClassCounts:
    """Each pair has a text's true spans, and those that were guessed."""
    index = {label: index for index, label in enumerate(labels)}
    right, guessed, support = np.zeros((3, len(labels)), np.int64)
    for truth, guess in pairs:
        for span in truth:
            support[index[span.label]] += 1
        for span in guess:
            guessed[index[span.label]] += 1
        for span in set(truth) & set(guess):
            right[index[span.label]] += 1
    return ClassCounts(right, guessed, support)


def _show(outside: set[str], words: list[str], tags: list[str]) -> str:
    pairs = zip(words, tags, strict=True)
    return " ".join(word if tag in outside else f"{word}/{tag}" for word, tag in pairs)


def evaluate(
    model: Tagger, texts: Sequence[TaggedText], batch_size: int | None, shard: Shard
) -> Evaluation:
    guesses, word_metrics = predict_tags(model, texts, batch_size, shard)
    spans = model.scheme.spans
    pairs = [(spans(text.tags), spans(tags)) for text, tags in zip(texts, guesses, strict=True)]
    counts = count_spans(pairs, model.scheme.labels)
    right, guessed, support = (int(column.sum()) for column in counts)
    metrics = {
        "f1": counts.micro_f1,
        "precision": right / max(guessed, 1),
        "recall": right / max(support, 1),
        **word_metrics,
    }
    errors = [len(set(truth) ^ set(guess)) for truth, guess in pairs]
    details = {"entities": support, "classes": counts.by_name(model.scheme.labels)}
    show = functools.partial(_show, model.scheme.outside)
    return evaluation_of(texts, guesses, metrics, details, errors, show)


def evaluation_of(
    texts: Sequence[TaggedText],
    guesses: Sequence[list[str]],
    metrics: dict[str, float],
    details: dict[str, object],
    errors: Sequence[int],
    show: Callable[[list[str], list[str]], str],
) -> Evaluation:
    """Adds each text's row, and the worst texts. `show` writes out words with their tags."""
    worst = []
    for index in worst_indices(errors):
        words, tags, origin, _ = texts[index]
        worst.append(Sample(origin, show(words, tags), show(words, guesses[index]), errors[index]))
    rows = [
        {"origin": text.origin, "words": text.words, "reference": text.tags, "tags": tags}
        for text, tags in zip(texts, guesses, strict=True)
    ]
    return Evaluation(metrics, worst, {"examples": len(texts), **details}, rows)
