"""Scores a tagger by whole entities, as CoNLL's scorer and seqeval do."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from elocute.classification.evaluation import Counts
from elocute.runtime.shard import Shard
from elocute.task.evaluation import Evaluation, Metrics, Sample, worst_places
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


class Tagged(NamedTuple):
    tags: list[list[str]]  # that the model gives each text
    loss: float  # for each word
    accuracy: float


def tagged(
    model: Tagger, texts: Sequence[TaggedText], batch_size: int | None, shard: Shard
) -> Tagged:
    logits = shard.map(lambda own: model.word_logits(own, batch_size), [x.words for x in texts])
    ids = {label: id_ for id_, label in enumerate(model.labels)}
    truth = torch.tensor([ids.get(tag, NO_LABEL) for text in texts for tag in text.tags])
    joined = torch.cat(logits)
    return Tagged(
        [[model.labels[id_] for id_ in x.argmax(1).tolist()] for x in logits],
        functional.cross_entropy(joined, truth, ignore_index=NO_LABEL).item(),
        (joined.argmax(1) == truth).double().mean().item(),
    )


def count_spans(pairs: Iterable[tuple[list[Span], list[Span]]], labels: Sequence[str]) -> Counts:
    """Each pair has a text's true spans, and those that were guessed."""
    tallies: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for truth, guess in pairs:
        for tally, spans in zip(tallies, ({*truth} & {*guess}, guess, truth), strict=True):
            tally.update(span.label for span in spans)
    return Counts(*(np.array([tally[label] for label in labels], np.int64) for tally in tallies))


def _shown(outside: set[str], words: list[str], tags: list[str]) -> str:
    pairs = zip(words, tags, strict=True)
    return " ".join(word if tag in outside else f"{word}/{tag}" for word, tag in pairs)


def evaluate(
    model: Tagger, texts: Sequence[TaggedText], batch_size: int | None, shard: Shard
) -> Evaluation:
    guesses, loss, accuracy = tagged(model, texts, batch_size, shard)
    spans = model.scheme.spans
    pairs = [(spans(text.tags), spans(tags)) for text, tags in zip(texts, guesses, strict=True)]
    counts = count_spans(pairs, model.scheme.labels)
    right, guessed, support = (int(column.sum()) for column in counts)
    metrics = {
        "f1": counts.micro_f1,
        "precision": right / max(guessed, 1),
        "recall": right / max(support, 1),
        "accuracy": accuracy,
        "loss": loss,
    }
    errors = [len({*truth} ^ {*guess}) for truth, guess in pairs]
    worst = worst_samples(texts, guesses, errors, functools.partial(_shown, model.scheme.outside))
    details = {
        "examples": len(texts),
        "entities": support,
        "classes": counts.by_name(model.scheme.labels),
    }
    return Evaluation(metrics, worst, details, rows_of(texts, guesses))


def rows_of(texts: Sequence[TaggedText], guesses: Sequence[list[str]]) -> list[dict[str, object]]:
    return [
        {"origin": text.origin, "words": text.words, "reference": text.tags, "tags": tags}
        for text, tags in zip(texts, guesses, strict=True)
    ]


def worst_samples(
    texts: Sequence[TaggedText],
    guesses: Sequence[list[str]],
    errors: Sequence[int],
    shown: Callable[[list[str], list[str]], str],
) -> list[Sample]:
    worst = ((texts[place], guesses[place], errors[place]) for place in worst_places(errors))
    return [
        Sample(text.origin, shown(text.words, text.tags), shown(text.words, tags), count)
        for text, tags, count in worst
    ]
