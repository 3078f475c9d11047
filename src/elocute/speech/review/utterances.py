"""A manifest's lines, as the utterances that a person is to check."""

import dataclasses
import json
from collections import Counter
from typing import Self

from elocute.data.cache.keys import digest
from elocute.data.corpus.readers.entries import AUDIO_KEYS
from elocute.speech.review.decisions import State, state_of, text_of, unreviewed
from elocute.speech.review.ranking import offset_of, priority_of
from elocute.speech.tools.journal import Place
from elocute.speech.tools.manifests import Entry, entry_in

_WORDS = ', "words": [{'
_SPAN_KEYS = ("offset", "start", "duration", "end", "channel")


def _outline(line: str) -> Entry:
    """The entry, perhaps without its words, which take most of the time that parsing does."""
    start = line.find(_WORDS)
    if start > 0 and line.find("]", start) == len(line) - 2:  # nothing follows them
        entry = entry_in(line[:start] + "}")
        if "confidence" in entry:
            return entry
    return entry_in(line)


def _recording_of(entry: Entry) -> str:
    audio = entry.get("audio_filepath") or next(
        (value for key, value in entry.items() if key.strip().lower() in AUDIO_KEYS), ""
    )
    return audio if isinstance(audio, str) else json.dumps(audio)


@dataclasses.dataclass(slots=True)
class Utterance:
    """One line. If it names no recording, it is not shown, and stays in its file as it is."""

    line: str
    place: Place
    id: str
    """The same in every process, and whatever becomes of the text."""
    recording: str
    offset: float
    text: str
    state: State
    priority: float

    @classmethod
    def of(cls, line: str, place: Place, seen: Counter[str]) -> Self:
        """`seen` counts the earlier lines of each stretch of audio, of which there may be many."""
        entry = _outline(line)
        recording = _recording_of(entry)
        span = digest(recording, *map(entry.get, _SPAN_KEYS))[:16]
        seen[span] += 1
        return cls(
            line=line,
            place=place,
            id=f"{span}-{seen[span]}",
            recording=recording,
            offset=offset_of(entry),
            text=text_of(entry),
            state=state_of(entry),
            priority=priority_of(*unreviewed(entry, place)),
        )

    @property
    def entry(self) -> Entry:
        return entry_in(self.line)

    @property
    def original(self) -> Entry:
        """The entry before any decision."""
        return unreviewed(self.entry, self.place)[0]

    @property
    def revision(self) -> str:
        """Changes when the line does."""
        return digest(self.line)[:16]
