"""The limits of confidence under which `label` sets an utterance aside."""

from typing import NamedTuple, Self

from elocute.speech.tools.journal import Place
from elocute.speech.tools.manifests import Entry


class ConfidenceLimits(NamedTuple):
    """A long utterance's mean hides its wrong words, so its weakest word has a limit too."""

    mean: float = 0.7
    word: float = 0.2

    @classmethod
    def of(cls, mean: float | None, word: float | None) -> Self:
        """The defaults hold only if neither is given, so a limit of 0 keeps all."""
        return cls() if mean is None and word is None else cls(mean or 0, word or 0)

    def place_for(self, entry: Entry) -> Place:
        if entry.get("doubts"):  # a loop, or invented text, may have a high confidence
            return "doubtful"
        # A head of the user's may give no confidence, and then only a limit of 0 keeps anything.
        mean = entry["confidence"] or 0
        # Release 0.2 stored no words.
        weakest = min((word["confidence"] or 0 for word in entry.get("words", ())), default=mean)
        return "kept" if mean >= self.mean and weakest >= self.word else "doubtful"
