"""Pays a search for each token of a phrase, and takes it back if the phrase is left unfinished."""

import re
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.data.words import has_unspaced, without_needless_spaces
from elocute.runtime.errors import ElocuteError

_WITH_BONUS = re.compile(r"(.*\S)\s+:(\d+(?:\.\d*)?)\s*")  # as sherpa-onnx's users write it
_ROOT = 0
Phrase = tuple[list[int], float]  # its tokens, and the bonus for each


def phrase_and_bonus(hot_word: str, usual_bonus: float) -> tuple[str, float]:
    """A phrase may end in a bonus of its own, as `marie curie :3.5` does."""
    match = _WITH_BONUS.fullmatch(hot_word)
    return (match[1], float(match[2])) if match else (hot_word, usual_bonus)


def _in_known_case(tokenizer: Tokenizer, phrase: str) -> str:
    for text in (phrase, phrase.lower(), phrase.upper()):
        if all(map(tokenizer.covers, text)):
            return text
    lacking = "".join(dict.fromkeys(x for x in phrase if not tokenizer.covers(x)))
    raise ElocuteError(f"the hot word {phrase!r} cannot be written: the model lacks {lacking!r}")


def spellings(tokenizer: Tokenizer, phrase: str) -> list[list[int]]:
    """Its tokens where a text starts, after a space, and where its script allows, after neither."""
    phrase = _in_known_case(tokenizer, phrase)
    forms = [phrase, without_needless_spaces(phrase)]
    found = [tokenizer.encode(form) for form in forms]
    found += [tokenizer.encode(f" {form}") for form in forms]
    if has_unspaced(phrase):
        found += [tokenizer.encode_within_word(form) for form in forms]
    return [list(tokens) for tokens in dict.fromkeys(map(tuple, found))]


class _Trie:
    """A state stands for the tokens that lead to it from the root."""

    def __init__(self, phrases: Sequence[Phrase]) -> None:
        self.children: list[dict[int, int]] = [{}]
        self.bonus = [0.0]  # of a state's last token; the largest, where phrases begin alike
        self.complete: set[int] = set()
        for tokens, bonus in phrases:
            state = _ROOT
            for token in tokens:
                if token not in self.children[state]:
                    self.children[state][token] = len(self.children)
                    self.children.append({})
                    self.bonus.append(0.0)
                state = self.children[state][token]
                self.bonus[state] = max(bonus, self.bonus[state])
            self.complete.add(state)


class HotWords:
    """An Aho-Corasick automaton, which answers for many states at once. State 0 is the start.

    From any state, most tokens lead where they would from the root. So only the root has a row for
    the whole vocabulary, and the other states list their exceptions, as sorted arcs.
    """

    owed: Tensor
    """For each state, what has been earned by a phrase that is not complete."""

    def __init__(self, phrases: Sequence[Phrase], classes: int, device: torch.device) -> None:
        trie = _Trie(phrases)
        count = len(trie.children)
        starters = trie.children[_ROOT]
        earned, owed = [0.0] * count, [0.0] * count
        exceptions: list[dict[int, int]] = [{} for _ in range(count)]
        waiting = deque([(_ROOT, _ROOT)])  # a state, and that of its longest proper suffix
        while waiting:
            state, suffix = waiting.popleft()
            if state != _ROOT:
                exceptions[state] = exceptions[suffix] | trie.children[state]
            for token, child in trie.children[state].items():
                earned[child] = earned[state] + trie.bonus[child]
                owed[child] = 0 if child in trie.complete else owed[state] + trie.bonus[child]
                fallback = exceptions[suffix].get(token, starters.get(token, _ROOT))
                waiting.append((child, _ROOT if state == _ROOT else fallback))

        arcs = []
        for state, targets in enumerate(exceptions):
            arcs.append((state * classes + BLANK, state, 0.0))
            for token, target in targets.items():
                goes_on = token in trie.children[state]
                gain = trie.bonus[target] if goes_on else earned[target] - owed[state]
                arcs.append((state * classes + token, target, gain))
        keys, arc_targets, arc_gains = zip(*sorted(arcs), strict=True)
        root_targets = torch.zeros(classes, dtype=torch.int64)
        root_targets[list(starters)] = torch.tensor(list(starters.values()), dtype=torch.int64)

        self._classes = classes
        self.owed = torch.tensor(owed, dtype=torch.float32, device=device)
        self._root_targets = root_targets.to(device)
        self._root_gains = torch.tensor(earned)[root_targets].to(device)
        self._keys = torch.tensor(keys, device=device)
        self._targets = torch.tensor(arc_targets, device=device)
        self._gains = torch.tensor(arc_gains, device=device)
        self._tokens = self._keys % classes
        bounds = torch.searchsorted(self._keys, torch.arange(count + 1, device=device) * classes)
        self._first_arcs, self._last_arcs = bounds[:-1], bounds[1:] - 1
        self._arc_offsets = torch.arange(1 + max(map(len, exceptions)), device=device)

    def __bool__(self) -> bool:
        return len(self.owed) > 1

    def gains(self, states: Tensor) -> Tensor:
        """What each token earns from these states: [...] -> [..., V]."""
        if not self:
            return self.owed.new_zeros(*states.shape, self._classes)
        states = states[..., None]
        # A state that has fewer arcs than the others repeats its last.
        arcs = self._first_arcs[states] + self._arc_offsets
        arcs.clamp_max_(self._last_arcs[states])
        gains = self._root_gains - self.owed[states]
        return gains.scatter_(-1, self._tokens[arcs], self._gains[arcs])

    def advance(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The states after one more token each. Blank changes nothing."""
        if not self:
            return states
        keys = torch.add(tokens, states, alpha=self._classes).contiguous()
        arcs = torch.searchsorted(self._keys, keys).clamp_max_(len(self._keys) - 1)
        is_listed = self._keys[arcs] == keys
        return torch.where(is_listed, self._targets[arcs], self._root_targets[tokens])
