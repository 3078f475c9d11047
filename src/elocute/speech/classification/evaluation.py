"""Scores an audio classifier on a corpus."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from elocute.classification import evaluation
from elocute.classification.classes import ClassifyConfig, check_labels
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus, read_scored
from elocute.data.example import Example, fields_of
from elocute.runtime.shard import WHOLE, Shard
from elocute.scoring.evaluation import AudioSpan, Evaluation
from elocute.speech.classification.model import AudioClassifier
from elocute.speech.train.encoding import encode, load_for_scoring, map_loaded
from elocute.task.config import Scorer


@torch.no_grad()
def _logits(
    model: AudioClassifier, corpus: Corpus, shard: Shard
) -> Iterator[tuple[np.ndarray, Tensor]]:
    size = corpus.config.valid_batch_size
    batches = shard.of(model.inference_batches(corpus.seconds, size, shard.count))
    loaded = load_for_scoring(model, corpus, batches, lambda _: [])
    yield from map_loaded(
        model, loaded, lambda batch, heard: (heard, model.frame_logits(*encode(model, batch)))
    )


def _labelled(example: Example, seconds: float) -> evaluation.LabelledInput:
    audio = AudioSpan(example.audio, example.offset, seconds, example.channel)
    fields = fields_of(example, seconds)
    return evaluation.LabelledInput(example.origin, example.audio, example.text, fields, audio)


def evaluate(model: AudioClassifier, corpus: Corpus, shard: Shard = WHOLE) -> Evaluation:
    examples = list(map(_labelled, corpus, corpus.seconds.tolist()))
    return evaluation.evaluate(model.labels, examples, _logits(model, corpus, shard), shard)


def corpus_scorer(
    model: AudioClassifier, data: AudioDataConfig, classify: ClassifyConfig, paths: list[Path]
) -> Scorer:
    corpus = read_scored(data, paths, classify.label_keys)
    check_labels(((example.text, example.origin) for example in corpus), model.labels)
    model.check_rates(rate for rate, _ in corpus.formats)
    return functools.partial(evaluate, model, corpus)
