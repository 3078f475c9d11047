"""Scores a masked language model, on masks that are the same each time."""

import heapq
import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.loader.sampler import plain_batches
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import WORST_SAMPLES, Evaluation, Sample
from elocute.text.data.rows import NO_LABEL, Row, TokenBatch, pack
from elocute.text.pretraining.corpus import TextCorpus
from elocute.text.pretraining.masking import RowMaker
from elocute.text.pretraining.model import MaskedLanguageModel


def head_logits(
    model: MaskedLanguageModel, batch: TokenBatch, outputs: Tensor, has_sentence_task: bool
) -> dict[str, tuple[Tensor, Tensor]]:
    """Each loss term's logits and targets."""
    masked, first = outputs.split([len(batch.targets), len(batch.labels)])
    heads = {"mlm": (model.token_logits(masked), batch.targets)}
    if has_sentence_task:
        heads["sentence"] = (model.sentence_head(model.bert.pool(first)), batch.labels)
    return heads


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, ignore_index=NO_LABEL, reduction="sum")


def _sample(model: MaskedLanguageModel, row: Row, guesses: np.ndarray) -> Sample:
    def spelt(filling: np.ndarray) -> str:
        ids = row.ids.copy()
        ids[row.target_positions] = filling.clip(max=len(model.vocabulary) - 1)
        return " ".join(model.vocabulary.spelling(id_) for id_ in ids)

    return Sample(row.name, spelt(row.targets), spelt(guesses), int((guesses != row.targets).sum()))


def _worst(samples: list[Sample]) -> list[Sample]:
    return heapq.nlargest(WORST_SAMPLES, samples, key=lambda sample: sample.errors)


@torch.no_grad()
def _sums(
    model: MaskedLanguageModel, corpus: TextCorpus, batch_size: int | None, shard: Shard
) -> Evaluation:
    """Of this process's rows, with sums and counts for metrics."""
    maker = RowMaker(corpus)
    has_sentence_task = corpus.row_format.objective.sentence_task != "none"
    sums: defaultdict[str, float] = defaultdict(int)
    worst: list[Sample] = []
    details = []
    for indices in shard.of(plain_batches(len(corpus), batch_size)):
        rows = [maker.row(0, 0, index) for index in indices.tolist()]
        batch = pack(rows, model.device)
        heads = head_logits(model, batch, model.selected_outputs(batch), has_sentence_task)
        for name, (logits, targets) in heads.items():
            sums[name] += int((targets != NO_LABEL).sum())
            sums[f"{name}_loss"] += summed_loss(logits, targets).item()
            sums[f"{name}_right"] += int((logits.argmax(1) == targets).sum())
        if model.unigram is not None:
            sums["unigram_loss"] -= model.unigram[batch.targets.cpu()].sum().item()
        guesses = heads["mlm"][0].argmax(1).cpu().split([len(row.targets) for row in rows])
        for row, guess in zip(rows, guesses, strict=True):
            sample = _sample(model, row, guess.numpy())
            worst.append(sample)
            details.append({"origin": row.name, "masked": len(guess), "errors": sample.errors})
        worst = _worst(worst)
    return Evaluation(sums, worst, {}, details)


def evaluate(
    model: MaskedLanguageModel, corpus: TextCorpus, batch_size: int | None, shard: Shard
) -> Evaluation:
    with shard.together():
        own = _sums(model, corpus, batch_size, shard)
    parts = shard.gather(own)

    def total(key: str) -> float:
        return sum(part.metrics[key] for part in parts)

    def mean(key: str, count: str) -> float:
        return total(key) / total(count) if total(count) else math.nan

    metrics = {"mlm_loss": mean("mlm_loss", "mlm"), "mlm_accuracy": mean("mlm_right", "mlm")}
    metrics["loss"] = metrics["mlm_loss"]
    if not math.isnan(sentence_loss := mean("sentence_loss", "sentence")):
        metrics["loss"] += sentence_loss
        metrics["sentence_accuracy"] = mean("sentence_right", "sentence")
    if model.unigram is not None:
        metrics["unigram_loss"] = mean("unigram_loss", "mlm")
    worst = _worst([sample for part in parts for sample in part.worst])
    rows = [row for part in parts for row in part.rows]
    return Evaluation(metrics, worst, {"rows": len(corpus), "masked_tokens": total("mlm")}, rows)
