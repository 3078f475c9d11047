"""Attention within chunks: a frame sees all of its own, and some whole chunks before that."""

from typing import NamedTuple

import torch
from torch import Tensor

from elocute.nn.attention import attention
from elocute.speech.models.parakeet.encoder import SelfAttention

_HIDDEN = -1e4  # finite, since a query in the padding may see no key at all


def distances_within(left_frames: int, lookahead: int, device: torch.device) -> Tensor:
    """All that there can be from a key to a query that sees it, rising."""
    return torch.arange(-lookahead, left_frames + lookahead + 1, device=device)


class ChunkPositions(NamedTuple):
    """Which keys each query sees, and at what distance."""

    distances: Tensor
    indices: Tensor  # [queries, keys], into the distances
    is_hidden: Tensor  # [B, 1, queries, keys]

    @staticmethod
    def of(
        is_padding: Tensor, queries: int, chunks: Tensor, left_frames: int, lookahead: int
    ) -> "ChunkPositions":
        """The queries are the last of the keys, and `is_padding` [B, keys] is of those.

        `chunks` has the frames in a chunk, for each row or for all: at most `lookahead` + 1.
        """
        device, keys = is_padding.device, is_padding.shape[1]
        of_queries = torch.arange(queries, device=device)[:, None]
        of_keys = torch.arange(keys, device=device) - (keys - queries)
        chunks = chunks[:, None, None]
        ahead = of_keys - of_queries // chunks * chunks  # of the start of the query's chunk
        reach = torch.full_like(chunks, left_frames) // chunks * chunks
        is_far = (ahead >= chunks) | (ahead < -reach)
        indices = (of_queries - of_keys + lookahead).clamp(0, left_frames + 2 * lookahead)
        distances = distances_within(left_frames, lookahead, device)
        return ChunkPositions(distances, indices, (is_far | is_padding[:, None])[:, None])


class ChunkAttention(SelfAttention):
    """It meets only a few distances, however long the audio is, so it embeds only those."""

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, embeddings: Tensor, positions: ChunkPositions
    ) -> Tensor:
        for_distances = (q + self.position_bias.to(q.dtype)) * q.shape[3] ** -0.5
        by_distance = for_distances.transpose(1, 2) @ embeddings.permute(1, 2, 0)
        scores = by_distance.gather(3, positions.indices.expand(*by_distance.shape[:2], -1, -1))
        mask = scores.masked_fill(positions.is_hidden, _HIDDEN)
        return attention(q + self.content_bias.to(q.dtype), k, v, mask)
