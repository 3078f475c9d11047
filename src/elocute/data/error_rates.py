"""Word and character error rates: edits over the reference's length, summed over a corpus."""

from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein


@dataclass
class ErrorCounts:
    word_edits: int = 0
    words: int = 0
    character_edits: int = 0
    characters: int = 0

    def add(self, reference: str, hypothesis: str) -> int:
        """Counts one utterance, and returns its word edits."""
        edits = Levenshtein.distance(reference.split(), hypothesis.split())
        self.word_edits += edits
        self.words += len(reference.split())
        self.character_edits += Levenshtein.distance(reference, hypothesis)
        self.characters += len(reference)
        return edits

    # With empty references only, each insertion counts as one.
    @property
    def wer(self) -> float:
        return self.word_edits / max(self.words, 1)

    @property
    def cer(self) -> float:
        return self.character_edits / max(self.characters, 1)
