"""Scores a masked language model, on masks that are the same each time."""

import heapq
import json
import math
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from elocute.config.section import Count
from elocute.data.sampler import text_batches
from elocute.data.text.masking import RowMaker
from elocute.data.text.rows import NO_LABEL, Packed, Row, pack
from elocute.data.text.store import TextCorpus
from elocute.data.text.wordpiece import Vocabulary
from elocute.engine.task import WORST_SAMPLES, Evaluation, Sample
from elocute.files import read_stored, write_atomically
from elocute.models.language import LanguageModel
from elocute.parallel.share import Share
from elocute.tasks.text import warn_of_unknown_words

METRICS = {"mlm_loss": True, "mlm_accuracy": False, "loss": True, "sentence_accuracy": False}
_COUNTS_FILE = "token_counts.json"
_COUNTED_ROWS = 200_000


def write_token_counts(corpus: TextCorpus, vocabulary: Vocabulary, folder: Path) -> None:
    counts = np.zeros(len(vocabulary), np.int64)
    for index in range(0, len(corpus), -(-len(corpus) // _COUNTED_ROWS)):
        np.add.at(counts, corpus[index].ids, 1)
    warn_of_unknown_words(int(counts[vocabulary.unknown]), int(counts.sum()))
    write_atomically(folder / _COUNTS_FILE, json.dumps(counts.tolist()))


def unigram_model(folder: Path, tokens: int) -> Tensor | None:
    """Log-probabilities from the training text, with one added to each count."""
    if not (folder / _COUNTS_FILE).exists():
        return None
    shape = Annotated[list[Count], Field(min_length=tokens, max_length=tokens)]
    counts = torch.tensor(read_stored(folder / _COUNTS_FILE, shape), dtype=torch.float64) + 1
    return (counts / counts.sum()).log()


def head_logits(
    model: LanguageModel, packed: Packed, outputs: Tensor
) -> dict[str, tuple[Tensor, Tensor]]:
    """Each term's logits and targets."""
    masked, first = outputs.split([len(packed.targets), len(packed.labels)])
    found = {"mlm": (model.token_logits(masked), packed.targets)}
    if model.sentence_head is not None and model.config.pretrain.sentence_task != "none":
        found["sentence"] = model.sentence_head(model.bert.pool(first)), packed.labels
    return found


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, ignore_index=NO_LABEL, reduction="sum")


def _sample(model: LanguageModel, row: Row, guesses: np.ndarray) -> Sample:
    def spelt(filling: np.ndarray) -> str:
        ids = row.ids.copy()
        ids[row.places] = filling.clip(max=len(model.vocabulary) - 1)
        return " ".join(model.vocabulary.tokens[id_] for id_ in ids)

    return Sample(row.name, spelt(row.targets), spelt(guesses), int((guesses != row.targets).sum()))


@torch.no_grad()
def evaluate(
    model: LanguageModel, unigram: Tensor | None, corpus: TextCorpus, share: Share
) -> Evaluation:
    maker = RowMaker(corpus, model.config, model.vocabulary)
    own: Counter[str] = Counter()
    worst: list[Sample] = []
    details = []
    for indices in share.of(text_batches(len(corpus), model.config.data.valid_batch_size)):
        rows = [maker.row(0, 0, index) for index in indices.tolist()]
        packed = pack(rows).to(model.device)
        heads = head_logits(model, packed, model.wanted_outputs(packed))
        for name, (logits, targets) in heads.items():
            own[name] += int((targets != NO_LABEL).sum())
            own.update({f"{name}_loss": summed_loss(logits, targets).item()})
            own[f"{name}_right"] += int((logits.argmax(1) == targets).sum())
        if unigram is not None:
            own.update({"unigram_loss": -unigram[packed.targets.cpu()].sum().item()})
        guesses = heads["mlm"][0].argmax(1).cpu().split([len(row.places) for row in rows])
        samples = [_sample(model, row, x.numpy()) for row, x in zip(rows, guesses, strict=True)]
        worst = heapq.nlargest(WORST_SAMPLES, worst + samples, key=lambda sample: sample.errors)
        details += [
            {"origin": row.name, "masked": len(row.places), "errors": sample.errors}
            for row, sample in zip(rows, samples, strict=True)
        ]
    parts = share.gather((own, worst, details))

    def mean(key: str, count: str) -> float:
        total, number = (sum(part[0][name] for part in parts) for name in (key, count))
        return total / number if number else math.nan

    metrics = {"mlm_loss": mean("mlm_loss", "mlm"), "mlm_accuracy": mean("mlm_right", "mlm")}
    metrics["loss"] = metrics["mlm_loss"]
    if not math.isnan(sentence_loss := mean("sentence_loss", "sentence")):
        metrics["loss"] += sentence_loss
        metrics["sentence_accuracy"] = mean("sentence_right", "sentence")
    if unigram is not None:
        metrics["unigram_loss"] = mean("unigram_loss", "mlm")
    return Evaluation(
        metrics,
        heapq.nlargest(WORST_SAMPLES, (x for part in parts for x in part[1]), lambda x: x.errors),
        {"rows": len(corpus), "masked_tokens": sum(part[0]["mlm"] for part in parts)},
        [row for part in parts for row in part[2]],
    )
