"""A back-off n-gram model, as tables that answer for a whole batch at once."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

UNKNOWN, START, END = 0, 1, 2
SPECIAL_UNITS = ["<unk>", "<s>", "</s>"]
_MISSING, _EMPTY = 0, 1  # the ids of an n-gram that the model lacks, and of the empty one
_AT_A_TIME = 2**18
_CPU = torch.device("cpu")

Tables = dict[str, Tensor]
"""All that is slow to work out from an ARPA file, in a form that can be stored."""


class Order(NamedTuple):
    """The n-grams of one length. Logarithms are to the base 10, as in files."""

    grams: np.ndarray  # [count, n]
    log_probs: np.ndarray
    backoffs: np.ndarray


class Ngrams(NamedTuple):
    units: list[str]  # words or tokens, after the special ones
    orders: list[Order]

    def reordered(self, old_ids: list[int]) -> "Ngrams":
        """With the units in another order."""
        new_ids = np.argsort(old_ids).astype(np.int32)
        orders = [order._replace(grams=new_ids[order.grams]) for order in self.orders]
        return Ngrams([self.units[id_] for id_ in old_ids], orders)


def _spelt(gram: np.ndarray, units: list[str]) -> str:
    return repr(" ".join(units[unit] for unit in gram))


def _keys_of(grams: np.ndarray, shorter_keys: np.ndarray, units: list[str]) -> np.ndarray:
    keys = _EMPTY * len(units) + grams[:, 0].astype(np.int64)
    for column in grams.T[1:]:
        contexts = shorter_keys.searchsorted(keys).clip(max=len(shorter_keys) - 1)
        if len(lacking := np.flatnonzero(shorter_keys[contexts] != keys)):
            gram = grams[lacking[0]]
            raise ValueError(f"it has {_spelt(gram, units)} but not {_spelt(gram[:-1], units)}")
        keys = contexts * len(units) + column
    return keys


def tables_of(ngrams: Ngrams) -> Tables:
    """For `NgramModel`. Raises ValueError if an n-gram is listed twice, or its context is not."""
    keys, log_probs, backoffs = [np.array([-2, -1])], [np.zeros(2)], [np.zeros(2)]
    for order in ngrams.orders:
        unsorted = _keys_of(order.grams, np.concatenate(keys), ngrams.units)
        positions = unsorted.argsort()
        keys.append(unsorted[positions])
        if len(twice := np.flatnonzero(np.diff(keys[-1]) == 0)):
            gram = order.grams[positions[twice[0]]]
            raise ValueError(f"{_spelt(gram, ngrams.units)} is listed twice")
        log_probs.append(order.log_probs[positions])
        backoffs.append(order.backoffs[positions])
    keys.append(np.array([np.iinfo(np.int64).max]))  # so that every search finds a place
    lines = bytearray("\n".join(ngrams.units).encode())
    return {
        "units": torch.frombuffer(lines, dtype=torch.uint8),
        "order": torch.tensor(len(ngrams.orders)),
        "keys": torch.from_numpy(np.concatenate(keys)),
        "log_probs": torch.from_numpy(np.concatenate(log_probs) * math.log(10)).float(),
        "backoffs": torch.from_numpy(np.concatenate(backoffs) * math.log(10)).float(),
    }


class NgramModel:
    """An n-gram's id is its place among the sorted keys, each made of its context and last unit.

    A history is a tensor [..., order] with the ids of its last 0, 1, 2, ... units.
    """

    def __init__(self, tables: Tables, device: torch.device) -> None:
        self.units = tables["units"].numpy().tobytes().decode().split("\n")
        self.order = int(tables["order"])
        self._keys = tables["keys"].to(device)
        self._log_probs = tables["log_probs"].to(device)
        self._backoffs = tables["backoffs"].to(device)
        self.no_history = torch.tensor([_EMPTY, *[_MISSING] * (self.order - 1)], device=device)
        self.start = self.advance(self.no_history, torch.tensor(START, device=device))

    def _find(self, contexts: Tensor, units: Tensor) -> Tensor:
        keys = torch.add(units[..., None], contexts, alpha=len(self.units))
        positions = torch.searchsorted(self._keys, keys)
        return positions.where(self._keys[positions] == keys, _MISSING)

    def _backing_off(self, history: Tensor) -> Tensor:
        """What it costs to back off to each length of context."""
        so_far = self._backoffs[history].cumsum(-1)
        return so_far[..., -1:] - so_far

    def advance(self, history: Tensor, units: Tensor) -> Tensor:
        return torch.constant_pad_nd(self._find(history[..., :-1], units), (1, 0), _EMPTY)

    def log_probs(self, history: Tensor, units: Tensor) -> Tensor:
        """The natural logarithms, for several `units` [..., C] after each history."""
        longest, length = self._find(history[..., None, :], units).max(-1)
        return self._log_probs[longest] + self._backing_off(history).gather(-1, length)

    def excess(self, grams: Tensor) -> tuple[Tensor, Tensor]:
        """The ids of some n-grams, and each one's probability over what backing off would give."""
        length = grams.shape[1] - 1
        history = self.no_history.repeat(len(grams), 1)
        for units in grams.T[:-1]:
            history = self.advance(history, units)
        context = history[:, length].clone()
        ids = self._find(context[:, None], grams[:, -1])[:, 0]
        excess = self._log_probs[ids].double().exp()
        if length:
            history[:, length] = _MISSING
            shorter = self.log_probs(history, grams[:, -1:])[:, 0]
            excess -= (shorter.double() + self._backoffs[context].double()).exp()
        return ids, excess


def summing_tables_of(ngrams: Ngrams) -> Tables:
    tables = tables_of(ngrams)
    model = NgramModel(tables, _CPU)
    excess = torch.zeros(len(tables["keys"]), dtype=torch.float64)
    for order in ngrams.orders:
        for grams in torch.from_numpy(order.grams).split(_AT_A_TIME):
            ids, added = model.excess(grams.long())
            excess[ids] = added
    return tables | {"excess_before": excess.cumsum(0) - excess}


class SummingModel(NgramModel):
    """It also sums the probabilities of a range of units, in a time that its size does not affect.

    Each n-gram adds an excess to what backing off would give, and those are summed beforehand.
    """

    def __init__(self, tables: Tables, device: torch.device) -> None:
        """The tables are from `summing_tables_of`."""
        super().__init__(tables, device)
        self._sums_device = _CPU if device.type == "mps" else device  # for float64
        self._excess_before = tables["excess_before"].to(self._sums_device)

    def total(self, history: Tensor, ranges: Tensor) -> Tensor:
        """The probability of the units from `ranges[..., 0]` up to `ranges[..., 1]`."""
        keys = torch.add(ranges[..., None, :], history[..., None], alpha=len(self.units))
        positions = torch.searchsorted(self._keys, keys).to(self._sums_device)
        excess = self._excess_before[positions].diff()[..., 0]
        weights = self._backing_off(history).exp().to(self._sums_device).double()
        return (excess * weights).sum(-1).clamp_min(0).float().to(history.device)
