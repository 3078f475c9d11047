"""A manifest's lines, as the utterances that a person is to check."""

import dataclasses
import json
from typing import Self

from pydantic_core import from_json

from elocute.data.cache.keys import digest
from elocute.data.corpus.readers.entries import AUDIO_KEYS
from elocute.speech.review.decisions import State, state_of, text_of, unreviewed
from elocute.speech.review.ranking import offset_of, priority_of
from elocute.speech.tools.journal import Place
from elocute.speech.tools.manifests import Entry, entry_in

_WORDS = ', "words": [{'


def _outline(line: str) -> Entry:
    """The entry, perhaps without its words, which take most of the time that parsing does."""
    start = line.find(_WORDS)
    has_words_last = start > 0 and line.find("]", start) == len(line) - 2
    try:
        entry = from_json(line[:start] + "}" if has_words_last else line)
    except ValueError:  # the slower parser takes a little more, such as half of a character
        return entry_in(line)
    if isinstance(entry, dict) and ("confidence" in entry or not has_words_last):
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
    recording: str
    offset: float
    channel: str
    text: str
    state: State
    priority: float
    repeat: int = 0
    """How many earlier lines start at the same moment of the same audio."""

    @classmethod
    def of(cls, line: str, place: Place) -> Self:
        entry = _outline(line)
        text, state = text_of(entry), state_of(entry)
        if state == "unchecked":
            priority = priority_of(text, entry, place)
        else:
            original, first_place = unreviewed(entry, place)
            priority = priority_of(text_of(original), original, first_place)
        recording, channel = _recording_of(entry), str(entry.get("channel"))
        return cls(line, place, recording, offset_of(entry), channel, text, state, priority)

    @property
    def id(self) -> str:
        """The same in every process, and whatever becomes of the text."""
        return digest(self.recording, float(self.offset), self.channel, self.repeat)[:16]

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
