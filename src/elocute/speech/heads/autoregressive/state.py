"""What a Transformer decoder keeps during a search: its KV caches, and who sees which slot."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.cuda_graphs import can_capture, captured
from elocute.nn.kv_cache import KVCache
from elocute.runtime.devices import upload
from elocute.speech.heads.autoregressive.decoder import StepDecoder

_CACHED_TOKENS = 64  # that a cache has room for at first; few utterances have more


class CachedState:
    """An utterance's hypotheses share one row of each cache, and are its queries side by side.

    Each has a mask of the slots that hold its own tokens, so a beam copies no keys or values.
    """

    def __init__(self, decoder: StepDecoder, device: torch.device) -> None:
        self._blocks = len(decoder.blocks)
        self._device = device
        self._uses_graphs = can_capture(decoder, device)

    def _decode(self, tokens: Tensor, positions: Tensor, sees: Tensor) -> Tensor:
        """The states after `tokens` [utterances, queries], whose keys go into `_caches`."""
        raise NotImplementedError

    def _forward(self, tokens: Tensor, positions: Tensor, slots: Tensor, sees: Tensor) -> Tensor:
        for cache in self._caches:
            cache.point_at(slots, sees.shape[2])
        return self._decode(tokens, positions, sees)

    def prefill(self, prompts: Sequence[list[int]]) -> Tensor:
        self._caches = [KVCache() for _ in range(self._blocks)]
        return self._append(prompts, torch.zeros(len(prompts), 0, dtype=torch.bool))

    def _append(self, prompts: Sequence[list[int]], sees_earlier: Tensor) -> Tensor:
        """Shorter prompts are padded on the left, so that all end in the same slot.

        `sees_earlier` [utterances, slots] is on the host, and covers all that the caches hold.
        """
        first, count = sees_earlier.shape[1], max(map(len, prompts))
        if first:
            for cache in self._caches:
                cache.add_slots(count)
        self._used = first + count
        self._graph: Callable[..., Tensor] | None = None
        padded = torch.tensor([[0] * (count - len(x)) + x for x in prompts])
        order = torch.arange(count)
        offsets = order - torch.tensor([[count - len(x)] for x in prompts])
        is_earlier = (offsets >= 0)[:, None] & (order < order[:, None])
        sees_new = is_earlier | (order == order[:, None])
        sees = torch.cat([sees_earlier[:, None].expand(-1, count, -1), sees_new], 2)
        self._prompt_slots = sees[:, -1]
        positions = offsets + sees_earlier.sum(1, keepdim=True)
        padded, positions, slots, sees = (
            upload(x, self._device) for x in (padded, positions, first + order, sees)
        )
        self._positions = positions[:, -1:]  # [utterances, 1], of the latest tokens
        self._sees = sees[:, -1:]  # [utterances, hypotheses, slots]
        return self._forward(padded, positions, slots, sees)[:, -1]

    def _take_slots(self, count: int) -> Tensor:
        """One for each of an utterance's hypotheses, which sees it from now on."""
        first, self._used = self._used, self._used + count
        if self._used > self._sees.shape[2]:
            more = max(count * _CACHED_TOKENS, first)
            self._sees = functional.pad(self._sees, (0, more))
            for cache in self._caches:
                cache.add_slots(more)
            self._graph = None
        self._sees[:, :, first : self._used].diagonal(0, 1, 2).fill_(True)
        return torch.arange(first, self._used, device=self._sees.device)

    def step(self, tokens: Tensor) -> Tensor:
        tokens = tokens.reshape(self._sees.shape[:2])
        slots = self._take_slots(tokens.shape[1])
        self._positions = self._positions + 1
        arguments = tokens, self._positions, slots
        if self._uses_graphs and not self._graph:
            self._graph = captured(self._forward, [*arguments, self._sees])
            self._uses_graphs = self._graph is not None
        if self._graph:
            return self._graph(*arguments, self._sees).flatten(0, 1)
        return self._forward(*arguments, self._sees[:, :, : self._used]).flatten(0, 1)

    def reorder(self, hypotheses: Tensor, utterances: Tensor | None) -> None:
        if utterances is not None:
            self._graph = None
            self._positions = self._positions[utterances]
            for cache in self._caches:
                cache.reorder(utterances)
        sees = self._sees.flatten(0, 1)[hypotheses].unflatten(0, (len(self._positions), -1))
        if sees.shape != self._sees.shape:
            self._graph = None
        self._sees = sees
