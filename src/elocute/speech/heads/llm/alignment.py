"""When each token is spoken, by a language model's attention to the frames in its prompt."""

import numpy as np
import torch
from torch import Tensor

from elocute.nn.transformer import Attends
from elocute.speech.heads.autoregressive.alignment import standardized

_KEPT_HEADS = 8


class ListeningHeads:
    """Attends as `layout` does for one packed sequence, and keeps the heads that follow the speech.

    No checkpoint lists them. They are taken to be those that give each token a few frames, and
    different tokens different frames.
    """

    def __init__(self, layout: Attends, answers: int, frames: slice) -> None:
        """The last `answers` positions predict the tokens and the end."""
        self._layout = layout
        self._answers = answers
        self._frames = frames
        self._best: list[Tensor] = []  # each is one head's weights, [answers, frames]

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        length, heads, size = queries.shape
        asking = queries[-self._answers :].transpose(0, 1)
        scores = asking @ keys.repeat_interleave(heads // keys.shape[1], 1).permute(1, 2, 0)
        order = torch.arange(length, device=scores.device)
        is_later = order > order[-self._answers :, None]
        weights = (scores.float() * size**-0.5).masked_fill(is_later, -torch.inf).softmax(2)
        candidates = torch.stack([*self._best, *weights[:, :, self._frames]])
        merits = (candidates - candidates.mean(1, keepdim=True)).norm(dim=1).sum(1)
        self._best = list(candidates[merits.topk(min(_KEPT_HEADS, len(merits))).indices])
        return self._layout.attend(queries, keys, values)

    def gains(self) -> np.ndarray:
        """[answers, frames], once every block has attended."""
        return standardized(torch.stack(self._best).mean(0, keepdim=True))[0].cpu().numpy()
