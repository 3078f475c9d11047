"""Scores a masked language model, on masks that are the same each time."""

import heapq
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.loader.sampler import plain_batches
from elocute.runtime.shard import Shard
from elocute.task.evaluation import WORST_SAMPLES, Evaluation, Sample
from elocute.text.data.rows import NO_LABEL, Row, TokenBatch, pack
from elocute.text.pretraining.corpus import TextCorpus
from elocute.text.pretraining.masking import RowMaker
from elocute.text.pretraining.model import MaskedLanguageModel


class Predicted(NamedTuple):
    logits: Tensor
    targets: Tensor


def head_logits(
    model: MaskedLanguageModel, batch: TokenBatch, outputs: Tensor, has_sentence_task: bool
) -> dict[str, Predicted]:
    """By the name of each loss term."""
    masked, first = outputs.split([len(batch.targets), len(batch.labels)])
    heads = {"mlm": Predicted(model.token_logits(masked), batch.targets)}
    if has_sentence_task and model.sentence_head is not None:
        heads["sentence"] = Predicted(model.sentence_head(model.bert.pool(first)), batch.labels)
    return heads


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, ignore_index=NO_LABEL, reduction="sum")


def _sample(model: MaskedLanguageModel, row: Row, guesses: np.ndarray) -> Sample:
    def spelt(filling: np.ndarray) -> str:
        ids = row.ids.copy()
        ids[row.target_positions] = filling.clip(max=len(model.vocabulary) - 1)
        return " ".join(model.vocabulary.spelling(id_) for id_ in ids)

    return Sample(row.name, spelt(row.targets), spelt(guesses), int((guesses != row.targets).sum()))


class _Tally(NamedTuple):
    """What one process has scored."""

    totals: Counter[str]
    worst: list[Sample]
    rows: list[dict[str, object]]


@torch.no_grad()
def _tally(
    model: MaskedLanguageModel, corpus: TextCorpus, batch_size: int | None, shard: Shard
) -> _Tally:
    maker = RowMaker(corpus)
    has_sentence_task = corpus.row_format.objective.sentence_task != "none"
    tally = _Tally(Counter(), [], [])
    for indices in shard.of(plain_batches(len(corpus), batch_size)):
        rows = [maker.row(0, 0, index) for index in indices.tolist()]
        batch = pack(rows, model.device)
        heads = head_logits(model, batch, model.selected_outputs(batch), has_sentence_task)
        for name, (logits, targets) in heads.items():
            tally.totals[name] += int((targets != NO_LABEL).sum())
            tally.totals.update({f"{name}_loss": summed_loss(logits, targets).item()})
            tally.totals[f"{name}_right"] += int((logits.argmax(1) == targets).sum())
        if model.unigram is not None:
            tally.totals.update({"unigram_loss": -model.unigram[batch.targets.cpu()].sum().item()})
        guesses = (
            heads["mlm"].logits.argmax(1).cpu().split([len(row.target_positions) for row in rows])
        )
        samples = [_sample(model, row, x.numpy()) for row, x in zip(rows, guesses, strict=True)]
        tally.worst[:] = _worst(tally.worst + samples)
        tally.rows.extend(
            {"origin": row.name, "masked": len(row.target_positions), "errors": sample.errors}
            for row, sample in zip(rows, samples, strict=True)
        )
    return tally


def _worst(samples: list[Sample]) -> list[Sample]:
    return heapq.nlargest(WORST_SAMPLES, samples, key=lambda sample: sample.errors)


def evaluate(
    model: MaskedLanguageModel, corpus: TextCorpus, batch_size: int | None, shard: Shard
) -> Evaluation:
    with shard.together():
        tally = _tally(model, corpus, batch_size, shard)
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
