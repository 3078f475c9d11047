"""Pays a search for each token of a phrase, and takes it back if the phrase is left unfinished."""

from collections import deque
from collections.abc import Iterable

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK


class HotWords:
    """Aho-Corasick, as tables. State 0 is the start."""

    following: Tensor  # [states, V]: where each token leads
    gain: Tensor  # [states, V]: what it earns
    owed: Tensor  # [states]: what was earned by a phrase that is not complete

    def __init__(
        self, phrases: Iterable[list[int]], classes: int, bonus: float, device: torch.device
    ) -> None:
        children: list[dict[int, int]] = [{}]
        complete = set()
        for phrase in phrases:
            state = 0
            for token in phrase:
                if token not in children[state]:
                    children[state][token] = len(children)
                    children.append({})
                state = children[state][token]
            complete.add(state)

        following = torch.zeros(len(children), classes, dtype=torch.int64)
        gain = torch.zeros(following.shape)
        depth = torch.zeros(len(children))
        owed = torch.zeros(len(children))
        waiting = deque([(0, 0)])  # a state, and that of its longest proper suffix
        while waiting:
            state, suffix = waiting.popleft()
            following[state] = following[suffix]
            gain[state] = depth[following[state]] - owed[state]
            for token, child in children[state].items():
                waiting.append((child, int(following[state, token]) if state else 0))
                following[state, token] = child
                gain[state, token] = 1
                depth[child] = depth[state] + 1
                owed[child] = 0 if child in complete else owed[state] + 1
        following[:, BLANK] = torch.arange(len(children))
        gain[:, BLANK] = 0
        self.following = following.to(device)
        self.gain = bonus * gain.to(device)
        self.owed = bonus * owed.to(device)
