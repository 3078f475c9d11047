"""The alignments of given tokens with an utterance's log-probabilities [T, V]."""

import math

import numpy as np
import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK


def unknown_as_blank(log_probs: Tensor, unknown: int) -> Tensor:
    """A copy."""
    log_probs = log_probs.to(torch.promote_types(log_probs.dtype, torch.float32), copy=True)
    if unknown != BLANK:
        log_probs[..., BLANK] = log_probs[..., BLANK].logaddexp(log_probs[..., unknown])
        log_probs[..., unknown] = -math.inf
    return log_probs


def first_frames(log_probs: np.ndarray, tokens: list[int]) -> list[int]:
    """Where each token starts in the likeliest alignment."""
    symbols = np.full(2 * len(tokens) + 1, BLANK)
    symbols[1::2] = tokens
    skipping_blank = np.where(symbols[2:] != symbols[:-2], 0, -np.inf)
    arrivals = np.full((3, len(symbols)), -np.inf)  # by how many symbols back they come from
    best = np.append(0, arrivals[0, 1:])
    steps = []
    for frame in log_probs[:, symbols]:
        arrivals[0], arrivals[1, 1:], arrivals[2, 2:] = best, best[:-1], best[:-2] + skipping_blank
        steps.append(arrivals.argmax(0))
        best = arrivals.max(0) + frame
    state = len(symbols) - 2 + int(best[-2:].argmax())
    firsts = [0] * len(symbols)
    for index in reversed(range(len(steps))):
        firsts[state] = index
        state -= int(steps[index][state])
    return firsts[1::2]


def _staying(entering: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    """Sums the paths that enter a symbol before some frame and stay in it; [T + 1] -> [T + 1]."""
    totals = log_probs.cumsum()
    return np.append(-np.inf, totals + np.logaddexp.accumulate(entering[:-1] + log_probs - totals))


def token_log_probs(log_probs: np.ndarray, tokens: list[int]) -> list[float]:
    """Of each token after those before it, and of the end, summed over all alignments."""
    blanks = log_probs[:, BLANK]
    in_blank = np.append(0, blanks.cumsum())
    in_label = np.full_like(in_blank, -np.inf)
    prefixes = [0.0]
    for last, token in zip([BLANK, *tokens], tokens, strict=False):
        entering = in_blank if token == last else np.logaddexp(in_blank, in_label)
        prefixes.append(np.logaddexp.reduce(entering[:-1] + log_probs[:, token]))
        in_label = _staying(entering, log_probs[:, token])
        in_blank = _staying(in_label, blanks)
    return np.diff([*prefixes, np.logaddexp(in_blank[-1], in_label[-1])]).clip(max=0).tolist()
