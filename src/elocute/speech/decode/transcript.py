"""What a recogniser has heard, and when."""

import dataclasses
import heapq
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from elocute.data.example import clean_text
from elocute.data.words import join_words, split_words
from elocute.speech.decode.cues import MIN_SECONDS, WIDTH, CueLimits
from elocute.speech.decode.subtitles import to_subtitles
from elocute.speech.decode.timed_segments import Segment, evenly_timed_words, group_words
from elocute.speech.decode.words import CONFIDENCE_DIGITS, UnpacksAsThree, Word


class Doubt(NamedTuple):
    """A passage whose text is kept, though it may not be what was said."""

    start: float
    """In seconds."""
    end: float
    """In seconds."""
    reason: Literal["no_speech", "loop"]
    """The passage may hold no speech; or its text repeated itself, and may have been cut."""


@dataclasses.dataclass(frozen=True, eq=False)
class Transcript(UnpacksAsThree):
    """What a recogniser has heard in one recording. It unpacks as its first three attributes."""

    text: str
    """All that was said."""
    words: list[Word]
    """Each word, with its times."""
    alternatives: list[tuple[str, float]]
    """A beam search's texts and their log-probabilities, the best first."""
    language: str | None = None
    """Whisper's code for what was spoken. Other models do not say."""
    doubts: Sequence[Doubt] = ()
    """The passages that an attention head's guards could not settle, each with its `start`, `end`
    and `reason`."""
    segments: Sequence[Segment] = ()
    """The text in timed pieces of about a sentence each, in the order in which they start."""

    @property
    def confidence(self) -> float | None:
        """The mean of its words' confidence, from 0 to 1. None if there are no words."""
        known = [word.confidence for word in self.words if word.confidence is not None]
        return round(sum(known) / len(known), CONFIDENCE_DIGITS) if known else None

    def srt(self, *, width: int = WIDTH, min_seconds: float = MIN_SECONDS) -> str:
        """As SRT subtitles, in cues of at most two lines.

        Args:
            width: the most characters in a line. A Chinese or Japanese one counts as two.
            min_seconds: the least time for which a cue is shown.
        """
        return to_subtitles(self._shown_words(), False, self.text, CueLimits(width, min_seconds))

    def vtt(self, *, width: int = WIDTH, min_seconds: float = MIN_SECONDS) -> str:
        """As `srt`, in WebVTT."""
        return to_subtitles(self._shown_words(), True, self.text, CueLimits(width, min_seconds))

    def _shown_words(self) -> list[Word]:
        """Text whose words could not be timed still gets its subtitles."""
        words = [word for x in self.segments for word in x.words or evenly_timed_words(x)]
        return words or self.words


def with_segments(transcript: Transcript, start: float, end: float) -> Transcript:
    """For the transcript of one clip. Without word times it is one segment, as long as the clip."""
    segments = group_words(transcript.words, transcript.text)
    if transcript.text and not segments:
        segments = [Segment(transcript.text, round(start, 3), round(end, 3))]
    return transcript._replace(segments=tuple(segments))


def join_transcripts(parts: Sequence[Transcript], language: str | None) -> Transcript:
    """Alternative k joins the kth alternative of each part, or its last if it has fewer."""
    alternatives = []
    for rank in range(max((len(part.alternatives) for part in parts), default=0)):
        texts, scores = zip(*(part.alternatives[: rank + 1][-1] for part in parts), strict=True)
        alternatives.append((clean_text(join_words(texts)), sum(scores)))
    text = clean_text(join_words(part.text for part in parts))
    words = [word for part in parts for word in part.words]
    doubts = tuple(doubt for part in parts for doubt in part.doubts)
    segments = tuple(segment for part in parts for segment in part.segments)
    return Transcript(text, words, alternatives, language, doubts, segments)


class Punctuator(Protocol):
    def punctuate(self, texts: Sequence[str]) -> list[str]: ...

    def punctuate_words(self, texts: Sequence[Sequence[str]]) -> list[list[str]]: ...


def restore_punctuation(transcript: Transcript, model: Punctuator) -> Transcript:
    """Each word keeps its times and its confidence. The segments follow the new sentences."""
    texts = list(dict.fromkeys([transcript.text, *(text for text, _ in transcript.alternatives)]))
    written = dict(zip(texts, model.punctuate(texts), strict=True))
    heard = [word.text for word in transcript.words]
    spelt = split_words(written[transcript.text])
    if heard != split_words(transcript.text) or len(spelt) != len(heard):
        (spelt,) = model.punctuate_words([heard])
    words = [word._replace(text=text) for text, word in zip(spelt, transcript.words, strict=True)]
    alternatives = [(written[text], score) for text, score in transcript.alternatives]
    whole = written[transcript.text]
    segments = transcript.segments
    if segments:
        untimed = [segment for segment in segments if not segment.words]
        segments = tuple(heapq.merge(group_words(words, whole), untimed, key=lambda x: x.start))
    return transcript._replace(
        text=whole, words=words, alternatives=alternatives, segments=segments
    )
