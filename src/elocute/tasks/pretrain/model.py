"""The pretrained model as users hold it."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from elocute.data.text.rows import Row, pack, plain_row
from elocute.errors import ElocuteError
from elocute.models.language import LanguageModel

_MASK = "[MASK]"
_ROWS_AT_A_TIME = 64


class MaskedLanguageModel(LanguageModel):
    unigram: Tensor | None = None  # of its training text

    def _log_probabilities(self, rows: Sequence[Row]) -> Tensor:
        packed = pack(rows).to(self.device)
        logits = self.token_logits(self.wanted_outputs(packed)[: len(packed.targets)])
        return logits.log_softmax(1)[:, : len(self.vocabulary)]

    @torch.no_grad()
    def fill_mask(self, text: str, top: int = 5) -> list[list[tuple[str, float]]]:
        """For each `[MASK]` in the text, the likeliest tokens and their probabilities."""
        words = self.vocabulary
        limit = self.config.model.bert.max_positions
        if _MASK not in text:
            raise ElocuteError(f"there is no {_MASK} in {text[:60]!r}; put one for each gap")
        ids = [
            words.start,
            *(x for part in text.split(_MASK) for x in (*words.encode(part), words.mask)),
        ]
        ids[-1] = words.separator
        if len(ids) > limit:
            raise ElocuteError(f"the text has {len(ids)} tokens, and the model takes {limit}")
        row = plain_row(text, ids)
        places = np.flatnonzero(row.ids == words.mask)
        found = self._log_probabilities([row._replace(places=places, targets=places)]).exp()
        best = found.topk(min(top, len(words)))
        return [
            [(words.tokens[id_], chance) for id_, chance in zip(*pair, strict=True)]
            for pair in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    @torch.no_grad()
    def pseudo_log_likelihoods(self, texts: Sequence[str]) -> list[float]:
        """For each text, the sum of each token's log-probability given all the others."""
        words = self.vocabulary
        room = self.max_length - 2

        def masked(ids: list[int], place: int) -> Row:
            start = max(min(place - room // 2, len(ids) - room), 0)
            row = plain_row("", [words.start, *ids[start : start + room], words.separator])
            row.ids[place - start + 1] = words.mask
            return row._replace(
                places=np.array([place - start + 1]), targets=np.array([ids[place]])
            )

        encoded = map(words.encode, texts)
        totals = [0.0] * len(texts)
        jobs = (
            (owner, masked(ids, at)) for owner, ids in enumerate(encoded) for at in range(len(ids))
        )
        while some := list(itertools.islice(jobs, _ROWS_AT_A_TIME)):
            found = self._log_probabilities([row for _, row in some]).cpu()
            for (owner, row), own in zip(some, found, strict=True):
                totals[owner] += float(own[row.targets[0]])
        return totals
