"""Layers that multiply in 8-bit integers, for inference on a CPU.

Each row of a weight has its own scale, and so has each frame or token that it multiplies. So a
loud utterance costs the others in its batch no precision.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.kv_cache import Cache
from elocute.nn.tied_embedding import TiedEmbedding
from elocute.nn.top_k import top_k

# AVX2 adds pairs of products in 16 bits, so one side must do with 7. Inputs have the outliers.
_WEIGHT_LIMIT = 64
_INPUT_LIMIT = 127
_INPUT_ZERO = 128
# Added to a float, it leaves the nearest integer plus `_INPUT_ZERO` in the lowest byte.
_ROUNDER = 1.5 * 2**23 + _INPUT_ZERO
_LEAST_SCALE = 1e-30
VECTOR_BYTES = 32
_FEW_ROWS = 20  # oneDNN lays the weights out anew at each call, which pays only for more
ROWS_IN_A_PART = 4096  # of an output layer; oneDNN is half as quick with the whole of a large one
_EXACT_LOGITS = 16  # for each state


@functools.cache
def has_int8() -> bool:
    """Whether this processor and this torch have quick kernels, which give the right results."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    try:
        return _self_check()
    except (AttributeError, RuntimeError):
        return False


def _self_check() -> bool:
    """With the largest products, which would overflow first."""
    layer = Int8Linear.of(torch.ones(2, 64))
    values = torch.arange(3.0).view(1, 3, 1, 1)
    cache = Int8Cache.of(torch.ones_like(values), values)
    attended = int8_attention(torch.ones(1, 1, 1, 1), cache.keys, cache.values)
    products = [way(torch.ones(1, 64)) / 64 for way in (layer._of_few, layer._of_many)]
    results = torch.cat([*products, attended.flatten(1)], 1)
    return bool((results - 1).abs().max() < 0.01)


class _Packed(NamedTuple):
    codes: Tensor  # in oneDNN's layout
    zeros: Tensor
    offsets: Tensor  # take `_INPUT_ZERO` back out of the products
    rounders: Tensor


class Int8Linear(nn.Module):
    codes: Tensor
    scales: Tensor
    bias: Tensor | None

    def __init__(self, codes: Tensor, scales: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = codes.shape
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales)
        self.register_buffer("bias", bias)
        self._few_rows = 0 if self.in_features % VECTOR_BYTES else _FEW_ROWS

    @staticmethod
    def of(weight: Tensor, bias: Tensor | None = None) -> "Int8Linear":
        scales = _largest(weight).div_(_WEIGHT_LIMIT)
        codes = (weight / scales).round_().to(torch.int8)
        return Int8Linear(codes, scales[:, 0], bias)

    @property
    def weight(self) -> Tensor:
        """For a module that reads its layers' weights, and does not call them."""
        return self.codes * self.scales[:, None]

    @functools.cached_property
    def _aligned(self) -> tuple[Tensor, Tensor]:
        """The codes, where AVX-512 can load them, and scales that change nothing."""
        is_aligned = self.codes.data_ptr() % VECTOR_BYTES == 0
        ones = torch.ones(self.out_features, dtype=torch.bfloat16)
        return self.codes if is_aligned else self.codes.clone(), ones

    @functools.cached_property
    def _packed(self) -> _Packed:
        codes = torch.ops.onednn.qlinear_prepack(self.codes, None)
        zeros = torch.zeros(self.out_features, dtype=torch.int64)
        nothing = torch.full((1, self.in_features), _INPUT_ZERO, dtype=torch.uint8)
        offsets = -_product(nothing, codes, self.scales, zeros, None)[0]
        return _Packed(codes, zeros, offsets, torch.full((self.in_features,), _ROUNDER))

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be copied."""
        return {key: x for key, x in super().__getstate__().items() if key != "_packed"}

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features)
        if not len(rows):
            return x.new_empty(*x.shape[:-1], self.out_features)
        y = self._of_few(rows) if len(rows) <= self._few_rows else self._of_many(rows)
        return y.view(*x.shape[:-1], -1)

    def _of_few(self, rows: Tensor) -> Tensor:
        """Reading the weights takes most of the time, so the rows stay floats."""
        codes, ones = self._aligned
        y = torch._weight_int8pack_mm(rows.bfloat16().contiguous(), codes, ones)
        return y * self.scales if self.bias is None else self.bias.addcmul(y, self.scales)

    def _of_many(self, rows: Tensor) -> Tensor:
        codes, zeros, offsets, rounders = self._packed
        steps = _largest(rows).div_(_INPUT_LIMIT)
        rounded = torch.addcmul(rounders, rows.detach(), steps.reciprocal())
        y = _product(rounded.view(torch.int32).to(torch.uint8), codes, self.scales, zeros, offsets)
        return y.mul_(steps) if self.bias is None else torch.addcmul(self.bias, y, steps, out=y)


def _largest(rows: Tensor) -> Tensor:
    """[N, 1]: each row's greatest magnitude."""
    rows = rows.detach()
    return rows.amax(1, True).maximum(-rows.amin(1, True)).clamp_min_(_LEAST_SCALE)


def _product(
    inputs: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, offsets: Tensor | None
) -> Tensor:
    return torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, 0, codes, scales, zeros, offsets, 1.0, 0, torch.float32, "none", [], ""
    )


class Int8Embedding(nn.Module):
    """A `TiedEmbedding`. Only the likeliest tokens decide a search, so only theirs are exact."""

    weight: Tensor

    def __init__(self, weight: Tensor, parts: Iterable[Int8Linear]) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.parts = nn.ModuleList(parts)

    @staticmethod
    def of(embedding: TiedEmbedding) -> "Int8Embedding":
        weight = embedding.weight.detach()
        return Int8Embedding(weight.half(), map(Int8Linear.of, weight.split(ROWS_IN_A_PART)))

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.weight).float()

    def logits(self, states: Tensor, first_rows: int | None = None) -> Tensor:
        count = first_rows or len(self.weight)
        parts = zip(range(0, count, ROWS_IN_A_PART), self.parts, strict=False)
        logits = torch.cat([part(states)[:, : count - start] for start, part in parts], 1)
        _, likeliest = top_k(logits, min(_EXACT_LOGITS, logits.shape[1]))
        return logits.scatter_(1, likeliest, (self(likeliest) * states[:, None]).sum(2))


class Int8Cache(Cache):
    """Cross-attention's keys and values. Each step reads them all, so their size sets its time.

    `keys` [B, heads, size, ...] has a scale for each channel, and `values` [B, heads, T, ...] one
    for each frame.
    """

    @staticmethod
    def of(keys: Tensor, values: Tensor) -> "Int8Cache":
        """Each is [B, T, heads, size]."""
        return Int8Cache(_as_table(keys.permute(0, 2, 3, 1)), _as_table(values.transpose(1, 2)))

    @staticmethod
    def joined(parts: Sequence["Int8Cache"]) -> "Int8Cache":
        return Int8Cache(torch.cat([x.keys for x in parts]), torch.cat([x.values for x in parts]))

    def reorder(self, rows: Tensor) -> None:
        self.keys, self.values = self.keys.index_select(0, rows), self.values.index_select(0, rows)


def _as_table(rows: Tensor) -> Tensor:
    return torch.ops.quantized.embedding_bag_byte_prepack(rows.contiguous())


@functools.lru_cache(maxsize=4)
def _bags(tables: int, count: int, rows: int) -> Tensor:
    """For each of some tables that lie end to end, `count` lists of all its rows."""
    indices = torch.arange(tables * rows, dtype=torch.int32).view(tables, 1, rows)
    return indices.expand(-1, count, -1).reshape(-1, rows)


def _times_table(weights: Tensor, table: Tensor) -> Tensor:
    """[B, heads, queries, rows] times each head's rows. Only embedding bags read such tables."""
    batch, heads, count, rows = weights.shape
    sums = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(
        table.flatten(0, 2),
        _bags(batch * heads, count, rows),
        per_sample_weights=weights.reshape(-1, rows),
    )
    return sums.view(batch, heads, count, -1)


def int8_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None
) -> Tensor:
    """As `attention`, over what an `Int8Cache` holds."""
    scores = _times_table(queries.transpose(1, 2) * queries.shape[3] ** -0.5, keys)
    if mask is not None:
        scores.masked_fill_(~mask, -torch.inf)
    return _times_table(scores.softmax(3), values).transpose(1, 2)
