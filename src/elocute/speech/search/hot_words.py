"""Pays a search for each token of a phrase, and takes it back if the phrase is left unfinished."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.runtime.errors import ElocuteError

_BONUS = r"(?P<bonus>-?(?:\d+(?:[.,]\d*)?|[.,]\d+))"
_WITH_BONUS = (
    re.compile(rf"(?P<phrase>.*\S)\s+[:\uff1a]{_BONUS}"),  # as sherpa-onnx's users write it
    # In the other forms a large number is no bonus, as in `Blade Runner: 2049`. Nor is one that
    # follows a digit, as in `10:30`.
    re.compile(rf"(?P<phrase>.*\S) *\t\s*(?!\d{{3}}){_BONUS}"),
    re.compile(rf"(?P<phrase>.*[^\d\s])\s*(?:[:\uff1a]\s*|[,;])(?!\d{{3}}){_BONUS}"),
)
_ROOT = 0
_MOST_COPIED = 2**18  # arcs, in all
Phrase = tuple[list[int], float]  # its tokens, and the bonus for each


def phrase_and_bonus(hot_word: str, usual_bonus: float) -> tuple[str, float]:
    """A phrase may end in a bonus of its own, as `marie curie :3.5` does."""
    line = hot_word.strip().rstrip(",;")  # a spreadsheet's empty cells
    match = next(filter(None, (form.fullmatch(line) for form in _WITH_BONUS)), None)
    if match and not match["bonus"].startswith("-"):
        return match["phrase"], float(match["bonus"].replace(",", "."))
    if match or re.search(r"\t\s*\d+$", line):
        raise ElocuteError(
            f"the hot word {hot_word!r} ends in a number that cannot be its bonus; give one from 0 "
            "to about 10, as in 'marie curie :3'"
        )
    return line, usual_bonus


class _Level(NamedTuple):
    """The states of a trie that are equally far from its root."""

    parents: np.ndarray
    tokens: np.ndarray
    bonuses: np.ndarray  # the largest, where phrases begin alike
    are_complete: np.ndarray


def _levels(phrases: Iterable[Phrase], classes: int) -> Iterator[_Level]:
    """States are numbered from 1 as they come."""
    all_tokens: list[int] = []
    spans, phrase_bonuses = [], []
    for phrase, bonus in phrases:
        if phrase:
            spans.append((len(all_tokens), len(all_tokens) + len(phrase)))
            phrase_bonuses.append(bonus)
            all_tokens += phrase
    tokens, bonuses = np.array(all_tokens, np.int64), np.array(phrase_bonuses)
    positions, ends = np.array(spans, np.int64).reshape(-1, 2).T
    states, count = np.full(len(ends), _ROOT), 1
    while len(states):
        keys, children = np.unique(states * classes + tokens[positions], return_inverse=True)
        largest = np.zeros(len(keys))
        np.maximum.at(largest, children, bonuses)
        goes_on = positions + 1 < ends
        are_complete = np.isin(np.arange(len(keys)), children[~goes_on])
        yield _Level(keys // classes, keys % classes, largest, are_complete)
        states, positions = count + children[goes_on], positions[goes_on] + 1
        ends, bonuses = ends[goes_on], bonuses[goes_on]
        count += len(keys)


class _Tables:
    """The automaton as it is built, a level at a time. An arc's key is its state and its token."""

    def __init__(self, phrases: Iterable[Phrase], classes: int) -> None:
        self._classes = classes
        self.root_targets = np.full(classes, _ROOT)
        self.earned, self.owed = np.zeros(1), np.zeros(1)
        self._suffixes = np.array([_ROOT])  # for each state, that of its longest proper suffix
        self.keys, self.targets = np.array([BLANK]), np.array([_ROOT])
        self.gains = np.zeros(1, np.float32)
        self.links = np.array([_ROOT])
        levels = list(_levels(phrases, classes))
        self._most_copied = _MOST_COPIED // (1 + sum(len(level.tokens) for level in levels))
        states = np.array([_ROOT])
        for level in levels:
            children = self._add_states(level)
            if states[0] == _ROOT:
                self.root_targets[level.tokens] = children
            else:
                keys = level.parents * classes + level.tokens
                self._add_arcs(states, keys, children, level.bonuses)
            states = children
        if states[0] != _ROOT:
            self._add_arcs(states, *np.zeros((3, 0), np.int64))

    def linked(self, states: np.ndarray) -> list[np.ndarray]:
        """The states that these link to, directly or not, the farthest first."""
        links = self.links[states]
        return [*self.linked(links), links] if links.any() else []

    def _advance(self, states: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        targets = self.root_targets[tokens]
        for owners in (*self.linked(states), states):
            keys = owners * self._classes + tokens
            arcs = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
            targets = np.where(self.keys[arcs] == keys, self.targets[arcs], targets)
        return targets

    def _add_states(self, level: _Level) -> np.ndarray:
        suffixes = self._advance(self._suffixes[level.parents], level.tokens)
        owed = np.where(level.are_complete, 0, self.owed[level.parents] + level.bonuses)
        states = len(self.owed) + np.arange(len(owed))
        self._suffixes = np.append(self._suffixes, suffixes)
        self.earned = np.append(self.earned, self.earned[level.parents] + level.bonuses)
        self.owed = np.append(self.owed, owed)
        return states

    def _add_arcs(
        self, states: np.ndarray, keys: np.ndarray, children: np.ndarray, bonuses: np.ndarray
    ) -> None:
        """A state has arcs to its children, one for blank, and for other tokens its suffix's."""
        suffixes = self._suffixes[states]
        firsts = self.keys.searchsorted(suffixes * self._classes)
        counts = self.keys.searchsorted((suffixes + 1) * self._classes) - firsts
        is_copied = counts <= self._most_copied
        self.links = np.append(self.links, np.where(is_copied, self.links[suffixes], suffixes))
        counts = np.where(is_copied, counts, 0)
        heirs = states.repeat(counts)
        arcs = np.arange(len(heirs)) + (firsts - counts.cumsum() + counts).repeat(counts)
        inherited = heirs * self._classes + self.keys[arcs] % self._classes
        fallbacks = self.targets[arcs]
        fallback_gains = self.earned[fallbacks] - self.owed[heirs]

        keys = np.concatenate([keys, states * self._classes + BLANK, inherited])
        keys, kept = np.unique(keys, return_index=True)  # of equal keys, the first
        targets = np.concatenate([children, states, fallbacks])
        gains = np.concatenate([bonuses, np.zeros(len(states)), fallback_gains], dtype=np.float32)
        self.keys = np.append(self.keys, keys)
        self.targets = np.append(self.targets, targets[kept])
        self.gains = np.append(self.gains, gains[kept])


class HotWords:
    """An Aho-Corasick automaton, which answers for many states at once. State 0 is the start.

    From any state, most tokens lead where they would from the root. So only the root has a row for
    the whole vocabulary, and the other states list their exceptions, as sorted arcs. Those
    include the arcs of a state's longest suffix. In a long list, where copies of them would take
    too much room, the state links to that suffix instead.
    """

    owed: Tensor
    """For each state, what has been earned by a phrase that is not complete."""

    def __init__(self, phrases: Iterable[Phrase], classes: int, device: torch.device) -> None:
        tables = _Tables(phrases, classes)
        root_gains = tables.earned[tables.root_targets]
        bounds = tables.keys.searchsorted(np.arange(len(tables.owed) + 1) * classes)
        self._classes = classes
        self.owed = torch.as_tensor(tables.owed, dtype=torch.float32, device=device)
        self._root_targets = torch.as_tensor(tables.root_targets, device=device)
        self._root_gains = torch.as_tensor(root_gains, dtype=torch.float32, device=device)
        self._keys = torch.as_tensor(tables.keys, device=device)
        self._targets = torch.as_tensor(tables.targets, device=device)
        self._gains = torch.as_tensor(tables.gains, device=device)
        self._tokens = self._keys % classes
        self._first_arcs = torch.as_tensor(bounds[:-1], device=device)
        self._last_arcs = torch.as_tensor(bounds[1:] - 1, device=device)
        self._arc_offsets = torch.arange(int(np.diff(bounds).max()), device=device)
        self._earned = torch.as_tensor(tables.earned, dtype=torch.float32, device=device)
        linked = tables.linked(np.arange(len(tables.owed)))
        self._links = [torch.as_tensor(links, device=device) for links in linked]

    def __bool__(self) -> bool:
        return len(self.owed) > 1

    def start(self, *shape: int) -> Tensor:
        """The states of hypotheses that have no tokens yet. The first axis is the batch."""
        return torch.full(shape, _ROOT, device=self.owed.device)

    def _arcs_of(self, states: Tensor) -> Tensor:
        """A state that has fewer arcs than the others repeats its last."""
        return (self._first_arcs[states] + self._arc_offsets).clamp_max_(self._last_arcs[states])

    def gains(self, states: Tensor) -> Tensor:
        """What each token earns from these states: [...] -> [..., V]."""
        if not self:
            return self.owed.new_zeros(*states.shape, self._classes)
        states = states[..., None]
        owed = self.owed[states]
        gains = self._root_gains - owed
        for links in self._links:
            arcs = self._arcs_of(links[states])
            gains.scatter_(-1, self._tokens[arcs], self._earned[self._targets[arcs]] - owed)
        arcs = self._arcs_of(states)
        return gains.scatter_(-1, self._tokens[arcs], self._gains[arcs])

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The states after one more token each. Blank changes nothing."""
        if not self:
            return states
        targets = self._root_targets[tokens]
        for owners in (*(links[states] for links in self._links), states):
            keys = torch.add(tokens, owners, alpha=self._classes).contiguous()
            arcs = torch.searchsorted(self._keys, keys).clamp_max_(len(self._keys) - 1)
            targets = torch.where(self._keys[arcs] == keys, self._targets[arcs], targets)
        return targets


class HotWordsByRow:
    """As `HotWords`, for a batch whose utterances have lists of their own.

    Each utterance's states are numbered on from those of the one before it.
    """

    def __init__(self, lists: Sequence[HotWords], classes: int) -> None:
        self._classes = classes
        self.owed = torch.cat([hot_words.owed for hot_words in lists])
        sizes = (len(hot_words.owed) for hot_words in lists[:-1])
        self._roots = list(itertools.accumulate(sizes, initial=_ROOT))
        self._lists = {root: x for root, x in zip(self._roots, lists, strict=True) if x}

    def __bool__(self) -> bool:
        return bool(self._lists)

    def start(self, *shape: int) -> Tensor:
        roots = torch.tensor(self._roots, device=self.owed.device)
        return roots.view(shape[0], *[1] * len(shape[1:])).expand(shape)

    def _by_list(self, states: Tensor) -> Iterator[tuple[HotWords, int, Tensor]]:
        """Each list with its root, and a mask of the states that are its own."""
        for root, hot_words in self._lists.items():
            yield hot_words, root, (root <= states) & (states < root + len(hot_words.owed))

    def gains(self, states: Tensor) -> Tensor:
        gains = self.owed.new_zeros(*states.shape, self._classes)
        for hot_words, root, is_own in self._by_list(states):
            gains[is_own] = hot_words.gains(states[is_own] - root)
        return gains

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        advanced = states.clone()
        for hot_words, root, is_own in self._by_list(states):
            advanced[is_own] = root + hot_words.advance(states[is_own] - root, tokens[is_own])
        return advanced
