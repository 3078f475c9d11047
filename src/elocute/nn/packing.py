"""The two layouts of a batch of sequences: padded, [B, T, ...], and packed end to end, [N, ...]."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.attention import attention, looped_attention
from elocute.nn.folded_attention import Folding
from elocute.nn.gpu_attention import PackedKernel, packed_kernel
from elocute.nn.layers import length_mask
from elocute.nn.transformer import Attends
from elocute.runtime.devices import upload

_LEAST_PADDING = 0.2  # packing has a cost of its own


class Packing:
    """Moves between the two. It is made from lengths on the host, so no size is read back."""

    def __init__(
        self, lengths: Sequence[int], device: torch.device, padded_length: int | None = None
    ) -> None:
        self.lengths = list(lengths)
        self.longest = max(lengths)
        self._padded_shape = len(lengths), padded_length or self.longest
        is_real = length_mask(torch.tensor(lengths), self._padded_shape[1])
        self.indices = upload(is_real.flatten().nonzero()[:, 0], device)  # in [B * T]
        edges = [0, *itertools.accumulate(lengths)]
        self.edges = upload(torch.tensor(edges, dtype=torch.int32), device)

    def positions(self) -> Tensor:
        """[N]: each item's position in its own sequence."""
        return self.indices % self._padded_shape[1]

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.indices)

    def pad(self, packed: Tensor) -> Tensor:
        count, length = self._padded_shape
        zeros = packed.new_zeros(count * length, *packed.shape[1:])
        return zeros.index_copy_(0, self.indices, packed).unflatten(0, (count, length))


def is_worth_packing(lengths: Tensor, padded_length: int) -> bool:
    return bool(lengths.float().mean() < (1 - _LEAST_PADDING) * padded_length)


def pack(padded: Tensor, lengths: Sequence[int]) -> Tensor:
    return Packing(lengths, padded.device, padded.shape[1]).pack(padded)


class PaddedLayout(NamedTuple):
    mask: Tensor | None = None  # as `attention` takes it
    is_padding: Tensor | None = None  # [B, T]
    causal: bool = False

    def pack(self, padded: Tensor) -> Tensor:
        return padded

    def pad(self, x: Tensor) -> Tensor:
        return x if self.is_padding is None else x.masked_fill(self.is_padding[..., None], 0)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return attention(queries, keys, values, self.mask, causal=self.causal)


class PackedLayout(NamedTuple):
    """Each sequence of queries sees only its own keys."""

    queries: Packing
    keys: Packing
    causal: bool = False
    kernel: PackedKernel | None = None  # a GPU's

    @staticmethod
    def of(
        queries: Packing, keys: Packing, head_width: int, causal: bool = False
    ) -> "PackedLayout":
        return PackedLayout(queries, keys, causal, packed_kernel(queries.edges.device, head_width))

    @property
    def folding(self) -> Folding | None:
        return None if self.causal else Folding(self.queries.lengths, self.keys.lengths)

    def pack(self, padded: Tensor) -> Tensor:
        return self.queries.pack(padded)

    def pad(self, x: Tensor) -> Tensor:
        return self.queries.pad(x)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if self.kernel:
            edges = self.queries.edges, self.keys.edges
            longest = self.queries.longest, self.keys.longest
            return self.kernel(
                queries, keys, values, edges=edges, longest=longest, causal=self.causal
            )
        return self.attend_in_turn(queries, keys, values)

    def attend_in_turn(
        self, queries: Tensor, keys: Tensor, values: Tensor, key_biases: Tensor | None = None
    ) -> Tensor:
        loop = looped_attention
        if torch.compiler.is_compiling():  # or each list of lengths would be compiled anew
            loop = torch.compiler.disable(loop)
        lengths = self.queries.lengths, self.keys.lengths
        return loop(queries, keys, values, lengths, self.causal, key_biases)


class WeightedLayout(NamedTuple):
    """Under `layout`, each key counts as if it were there several times."""

    layout: Attends
    log_weights: Tensor  # [B, T] or [N], as the keys are laid out

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if isinstance(self.layout, PackedLayout) and queries.is_cpu and not self.layout.causal:
            return self.layout.attend_in_turn(queries, keys, values, self.log_weights)
        # A GPU's kernel takes no mask, so the heads get one more value to carry the weights.
        size = queries.shape[-1]
        bias = (self.log_weights * size**0.5).to(keys.dtype)[..., None, None]
        keys = torch.cat([keys, bias.expand(*keys.shape[:-1], 1)], -1)
        queries = functional.pad(queries, (0, 1), value=1) * ((size + 1) / size) ** 0.5
        return self.layout.attend(queries, keys, functional.pad(values, (0, 1)))[..., :size]


# `pack` brings a padded tensor into the layout, and `pad` brings it back, with zeros for padding.
Layout = PaddedLayout | PackedLayout
