"""Losses at each position, for labels that leave things open. Tokens are the decoder's rows."""

import functools
import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from elocute.config.marks import FREE
from elocute.config.section import Fraction
from elocute.data.targets import Targets
from elocute.runtime.devices import upload
from elocute.speech.heads.autoregressive.decoder import PromptFormat
from elocute.speech.heads.base import HeadConfig

_MARKS = frozenset(".,?!\u2026\u3002\uff0c\u3001\uff1f\uff01\u0964\u060c\u061f")
_LEAST_PROBABILITY = 1e-4  # that is left for the other tokens


class LossConfig(HeadConfig):
    label_smoothing: Annotated[Fraction, FREE] = 0.0
    """The probability that training spreads over the wrong tokens."""
    language_certainty: Annotated[float, Field(gt=0, le=1), FREE] = 1.0
    """An utterance's language is taught only while it gets a lower probability. A model that is
    taught to be certain of one language comes to hear it everywhere."""


def _log_complement(log_probability: Tensor) -> Tensor:
    return (1 - log_probability.exp()).clamp_min(_LEAST_PROBABILITY).log()


class StyleBlindLoss:
    """A cross-entropy that teaches the words, and nothing about capitals or punctuation."""

    def __init__(self, prompt_format: PromptFormat) -> None:
        self._prompt_format = prompt_format

    @functools.cached_property
    def _texts(self) -> list[str]:
        return self._prompt_format.tokenizer.token_texts()[self._prompt_format.offset :]

    @functools.cached_property
    def _twins(self) -> Tensor:
        """For each token, the one that starts with the other case, or else itself."""
        rows = {text: row for row, text in enumerate(self._texts) if text.strip()}
        twins = list(range(len(self._texts)))
        for text, row in rows.items():
            if text.startswith(" "):
                twins[row] = rows.get(text[:2].swapcase() + text[2:], row)
        return torch.tensor(twins)

    @functools.cached_property
    def _marks(self) -> Tensor:
        rows = [row for row, text in enumerate(self._texts) if text and _MARKS.issuperset(text)]
        return torch.tensor(rows, dtype=torch.int64)

    def __call__(
        self, log_probs: Tensor, labels: Tensor, any_case: Tensor, any_marks: Tensor
    ) -> Tensor:
        """All but `log_probs` [N, V] are [N], and on the host.

        With `any_case`, a word may start in either. With `any_marks`, one mark is as good as
        another, and a mark may come before any other label.
        """
        twins = self._twins[labels]
        has_twin = any_case & (twins != labels)
        is_mark = any_marks & torch.isin(labels, self._marks)
        may_follow_mark = any_marks & ~is_mark
        device = log_probs.device
        wanted = torch.column_stack([labels, twins, self._marks.expand(len(labels), -1)])
        found = log_probs.gather(1, upload(wanted, device))
        own, twin, mark = found[:, 0], found[:, 1], found[:, 2:].logsumexp(1)
        accepted = own.logaddexp(twin.where(upload(has_twin, device), -math.inf))
        accepted = accepted - _log_complement(mark).where(upload(may_follow_mark, device), 0)
        return -mark.where(upload(is_mark, device), accepted)


class PositionLoss:
    """The head's loss at each position that has a label."""

    def __init__(self, config: LossConfig, prompt_format: PromptFormat) -> None:
        self._config = config
        self._language_rows = list(prompt_format.language_rows)
        self._style_blind = StyleBlindLoss(prompt_format)

    def __call__(
        self, logits: Tensor, labels: Tensor, counts: Tensor, targets: Targets, is_training: bool
    ) -> Tensor:
        """`labels`, and each utterance's count of them, are on the host."""
        if not is_training:
            return functional.cross_entropy(logits, upload(labels, logits.device), reduction="none")
        smoothing = self._config.label_smoothing
        if not any(map(any, targets.omissions)):
            losses = functional.cross_entropy(
                logits, upload(labels, logits.device), reduction="none", label_smoothing=smoothing
            )
            return self._up_to_certainty(losses, labels, counts)
        log_probs = logits.log_softmax(1)
        any_case, any_marks = torch.tensor(targets.omissions).repeat_interleave(counts, 0).T
        losses = self._style_blind(log_probs, labels, any_case, any_marks)
        if smoothing:
            losses = losses.lerp(-log_probs.mean(1), smoothing)
        return self._up_to_certainty(losses, labels, counts)

    def _up_to_certainty(self, losses: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
        if self._config.language_certainty == 1:
            return losses
        is_language = torch.isin(labels, torch.tensor(self._language_rows, dtype=torch.int64))
        # Where a language is named in plain words, the transcript may have that word too.
        is_language = torch.cat(
            [x & (x.cumsum(0) == 1) for x in is_language.split(counts.tolist())]
        )
        hinged = (losses + math.log(self._config.language_certainty)).clamp_min(0)
        return hinged.where(upload(is_language, losses.device), losses)
