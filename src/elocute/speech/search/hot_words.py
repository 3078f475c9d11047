"""Pays a search for each token of a phrase, and takes it back if the phrase is left unfinished."""

import re
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK

_WITH_BONUS = re.compile(r"(.*\S)\s+:(\d+(?:\.\d*)?)\s*")  # as sherpa-onnx's users write it


def phrase_and_bonus(hot_word: str, usual_bonus: float) -> tuple[str, float]:
    """A phrase may end in a bonus of its own, as `marie curie :3.5` does."""
    match = _WITH_BONUS.fullmatch(hot_word)
    return (match[1], float(match[2])) if match else (hot_word, usual_bonus)


class HotWords:
    """Aho-Corasick, as tables. State 0 is the start."""

    following: Tensor  # [states, V]: where each token leads
    gain: Tensor  # [states, V]: what it earns
    owed: Tensor  # [states]: what was earned by a phrase that is not complete

    def __init__(
        self, phrases: Sequence[tuple[list[int], float]], classes: int, device: torch.device
    ) -> None:
        """Each has a bonus for its tokens. Where several begin alike, the largest counts."""
        children: list[dict[int, int]] = [{}]
        bonuses: dict[int, float] = {}
        complete = set()
        for phrase, bonus in phrases:
            state = 0
            for token in phrase:
                if token not in children[state]:
                    children[state][token] = len(children)
                    children.append({})
                state = children[state][token]
                bonuses[state] = max(bonus, bonuses.get(state, 0))
            complete.add(state)

        following = torch.zeros(len(children), classes, dtype=torch.int64)
        gain = torch.zeros(following.shape)
        earned = torch.zeros(len(children))
        owed = torch.zeros(len(children))
        waiting = deque([(0, 0)])  # a state, and that of its longest proper suffix
        while waiting:
            state, suffix = waiting.popleft()
            following[state] = following[suffix]
            gain[state] = earned[following[state]] - owed[state]
            for token, child in children[state].items():
                waiting.append((child, int(following[state, token]) if state else 0))
                following[state, token] = child
                gain[state, token] = bonuses[child]
                earned[child] = earned[state] + bonuses[child]
                owed[child] = 0 if child in complete else owed[state] + bonuses[child]
        following[:, BLANK] = torch.arange(len(children))
        gain[:, BLANK] = 0
        self.following = following.to(device)
        self.gain = gain.to(device)
        self.owed = owed.to(device)

    def __bool__(self) -> bool:
        return self.owed.numel() > 1
