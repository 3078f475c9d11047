"""The recogniser's loss terms."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.batching import SpeechBatch
from elocute.data.tokenizers import BLANK
from elocute.engine.task import Term
from elocute.errors import listing
from elocute.loss import pruned_transducer_loss, transducer_loss
from elocute.messages import log
from elocute.models.encoder import length_mask
from elocute.models.transducer import Transducer
from elocute.tasks.speech import SpeechFeed, fewest_samples


def alignable(model: Transducer, sample_counts: Tensor, token_counts: Tensor) -> Tensor:
    """Which utterances have enough frames for the transducer to emit their tokens."""
    one_per_frame = model.config.loss.topology == "one_per_frame"
    return model.encoded_lengths(sample_counts) >= (
        token_counts.clamp_min(1) if one_per_frame else 1
    )


def _ctc_alignable(model: Transducer, batch: SpeechBatch) -> Tensor:
    """CTC needs a frame for each token, and a blank between two that are equal."""
    tokens = batch.tokens
    lengths = batch.token_lengths
    repeats = (tokens[:, 1:] == tokens[:, :-1]) & length_mask(lengths, tokens.shape[1])[:, 1:]
    return model.encoded_lengths(batch.audio_lengths) >= lengths + repeats.sum(1)


def warn_of_ctc_skips(model: Transducer, feed: SpeechFeed) -> None:
    frames = model.encoded_lengths(fewest_samples(model, feed.corpus)).numpy()
    skipped = []
    # The rest fit, whatever their repeats.
    for index in np.flatnonzero(frames < 2 * feed.target_counts).tolist():
        tokens = model.tokenizer.encode((example := feed.corpus[index]).text)
        if frames[index] < len(tokens) + sum(a == b for a, b in itertools.pairwise(tokens)):
            skipped.append(str(example))
    if skipped:
        log.warning(
            "the CTC loss skips %s utterance(s), which have too few frames for it:%s",
            *(f"{len(skipped):,}", listing(skipped, most=3)),
        )


def loss_terms(model: Transducer, batch: SpeechBatch) -> dict[str, Term]:
    config = model.config.loss
    utterances = len(batch.examples)
    terms = {"transducer": Term(1.0, utterances)}
    if config.mode == "pruned":
        terms["cheap"] = Term(config.cheap_weight, utterances)
    if config.ctc_weight:
        terms["ctc"] = Term(config.ctc_weight, int(_ctc_alignable(model, batch).sum()))
    return terms


def transducer_sums(
    model: Transducer, batch: SpeechBatch, encoded: Tensor, frames: Tensor, pruned: bool
) -> dict[str, Tensor]:
    config = model.config.loss
    joiner = model.joiner
    tokens, lengths = (
        x.to(model.device, non_blocking=True) for x in (batch.tokens, batch.token_lengths)
    )
    predicted = model.predict(tokens)
    enc = joiner.from_encoder(encoded)
    pred = joiner.from_predictor(predicted)
    arguments = (enc, pred, joiner.output.weight, joiner.output.bias, tokens, frames, lengths)
    options: dict[str, Any] = {
        "blank": BLANK,
        "activation": joiner.activation,
        "reduction": "sum",
        "topology": config.topology,
        "dropout": model.joiner_dropout,
        "fastemit": config.fastemit,
        "delay_penalty": config.delay_penalty,
        "skip_tolerance": config.skip_tolerance,
        "memory_budget": int(config.memory_budget_mib * 2**20),
    }
    if not pruned:
        return {"transducer": transducer_loss(*arguments, **options)}
    banded, cheap = pruned_transducer_loss(
        *arguments,
        enc_logits=model.cheap_joiner[0](encoded),
        pred_logits=model.cheap_joiner[1](predicted),
        band=config.band,
        **options,
    )
    return {"transducer": banded, "cheap": cheap}


def loss_sums(model: Transducer, batch: SpeechBatch) -> dict[str, Tensor]:
    encoded, frames = model.encode(batch)
    sums = transducer_sums(model, batch, encoded, frames, model.config.loss.mode == "pruned")
    if model.ctc is not None:
        log_probs = model.ctc(encoded).float().log_softmax(2).transpose(0, 1)
        # CUDA's CTC gradient is not repeatable, and other devices have no CTC at all.
        if not log_probs.is_cuda or torch.are_deterministic_algorithms_enabled():
            log_probs = log_probs.cpu()
        sums["ctc"] = functional.ctc_loss(
            log_probs,
            functional.pad(batch.tokens, (0, 1)).to(log_probs.device),  # it refuses no columns
            model.encoded_lengths(batch.audio_lengths),
            batch.token_lengths,
            BLANK,
            reduction="sum",
            zero_infinity=True,  # for those that `_ctc_alignable` leaves out of the count
        ).to(model.device)
    return sums
