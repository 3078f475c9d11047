"""Scores a masked language model, on masks that are the same each time."""

import functools
import heapq
import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.corpus.splitting import expect_some
from elocute.data.loader.sampler import plain_batches
from elocute.runtime.shard import WHOLE, Shard
from elocute.task.config import Scorer
from elocute.task.evaluation import WORST_SAMPLES, Evaluation, Metrics, Sample
from elocute.text.data.rows import NO_LABEL, Packed, Row, pack
from elocute.text.data.sources import text_files
from elocute.text.pretraining.config import PretrainingConfig
from elocute.text.pretraining.corpus import TextCorpus, read_corpora
from elocute.text.pretraining.masking import RowMaker
from elocute.text.pretraining.model import MaskedLanguageModel

METRICS: Metrics = {
    "mlm_loss": "min",
    "mlm_accuracy": "max",
    "loss": "min",
    "sentence_accuracy": "max",
}


class Predicted(NamedTuple):
    logits: Tensor
    targets: Tensor


def head_logits(
    model: MaskedLanguageModel, packed: Packed, outputs: Tensor, has_sentence_task: bool
) -> dict[str, Predicted]:
    """By the name of each loss term."""
    masked, first = outputs.split([len(packed.targets), len(packed.labels)])
    heads = {"mlm": Predicted(model.token_logits(masked), packed.targets)}
    if has_sentence_task and model.sentence_head is not None:
        heads["sentence"] = Predicted(model.sentence_head(model.bert.pool(first)), packed.labels)
    return heads


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, ignore_index=NO_LABEL, reduction="sum")


def _sample(model: MaskedLanguageModel, row: Row, guesses: np.ndarray) -> Sample:
    def spelt(filling: np.ndarray) -> str:
        ids = row.ids.copy()
        ids[row.places] = filling.clip(max=len(model.vocabulary) - 1)
        return " ".join(model.vocabulary.spelling(id_) for id_ in ids)

    return Sample(row.name, spelt(row.targets), spelt(guesses), int((guesses != row.targets).sum()))


class _Tally(NamedTuple):
    """What one process has scored."""

    totals: Counter[str]
    worst: list[Sample]
    rows: list[dict[str, object]]


@torch.no_grad()
def _tally(
    model: MaskedLanguageModel, config: PretrainingConfig, corpus: TextCorpus, shard: Shard
) -> _Tally:
    maker = RowMaker(corpus, config, model.vocabulary)
    has_sentence_task = config.pretrain.sentence_task != "none"
    tally = _Tally(Counter(), [], [])
    for indices in shard.of(plain_batches(len(corpus), config.data.valid_batch_size)):
        rows = [maker.row(0, 0, index) for index in indices.tolist()]
        packed = pack(rows).to(model.device)
        heads = head_logits(model, packed, model.wanted_outputs(packed), has_sentence_task)
        for name, (logits, targets) in heads.items():
            tally.totals[name] += int((targets != NO_LABEL).sum())
            tally.totals.update({f"{name}_loss": summed_loss(logits, targets).item()})
            tally.totals[f"{name}_right"] += int((logits.argmax(1) == targets).sum())
        if model.unigram is not None:
            tally.totals.update({"unigram_loss": -model.unigram[packed.targets.cpu()].sum().item()})
        guesses = heads["mlm"].logits.argmax(1).cpu().split([len(row.places) for row in rows])
        samples = [_sample(model, row, x.numpy()) for row, x in zip(rows, guesses, strict=True)]
        tally.worst[:] = _worst(tally.worst + samples)
        tally.rows.extend(
            {"origin": row.name, "masked": len(row.places), "errors": sample.errors}
            for row, sample in zip(rows, samples, strict=True)
        )
    return tally


def _worst(samples: list[Sample]) -> list[Sample]:
    return heapq.nlargest(WORST_SAMPLES, samples, key=lambda sample: sample.errors)


def evaluate(
    model: MaskedLanguageModel, config: PretrainingConfig, corpus: TextCorpus, shard: Shard = WHOLE
) -> Evaluation:
    with shard.together():
        tally = _tally(model, config, corpus, shard)
    tallies = shard.gather(tally)

    def total(key: str) -> int:
        return sum(tally.totals[key] for tally in tallies)

    def mean(key: str, count: str) -> float:
        return total(key) / total(count) if total(count) else math.nan

    metrics = {"mlm_loss": mean("mlm_loss", "mlm"), "mlm_accuracy": mean("mlm_right", "mlm")}
    metrics["loss"] = metrics["mlm_loss"]
    if not math.isnan(sentence_loss := mean("sentence_loss", "sentence")):
        metrics["loss"] += sentence_loss
        metrics["sentence_accuracy"] = mean("sentence_right", "sentence")
    if model.unigram is not None:
        metrics["unigram_loss"] = mean("unigram_loss", "mlm")
    return Evaluation(
        metrics,
        _worst([sample for tally in tallies for sample in tally.worst]),
        {"rows": len(corpus), "masked_tokens": total("mlm")},
        [row for tally in tallies for row in tally.rows],
    )


def corpus_scorer(
    model: MaskedLanguageModel, config: PretrainingConfig, paths: list[Path]
) -> Scorer:
    if paths := config.data.scored_paths(paths):
        corpus = TextCorpus(text_files(paths), config, model.vocabulary)
    else:
        corpus = expect_some(read_corpora(config, model.vocabulary)[1])
    return functools.partial(evaluate, model, config, corpus)
