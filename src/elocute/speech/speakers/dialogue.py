"""Recordings -> transcripts that say who speaks."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from elocute.data.audio.recordings import Recording, rates_of
from elocute.data.example import clean_text
from elocute.data.words import join_words
from elocute.runtime.errors import ElocuteError
from elocute.speech.decode.clips import Advance, ClipDecoder, ignore_progress
from elocute.speech.decode.recordings import (
    CutRecording,
    OnSegments,
    Outcome,
    main_language,
    transcribe_recordings,
    warn_of_no_speech,
)
from elocute.speech.decode.timed_segments import Segment, cut_before
from elocute.speech.decode.transcript import Transcript
from elocute.speech.speakers.crosstalk import separate_channels
from elocute.speech.speakers.rttm import Diarisation
from elocute.speech.speakers.source import Speakers
from elocute.speech.speakers.turns import Turns, assign_segments, assign_speakers, check_fit

_PAUSE_SECONDS = 0.25  # in which another speaker may take the floor


def _around_replies(segment: Segment, speaker: str, others: np.ndarray) -> list[Segment]:
    """Cut at each pause that one of the `others` falls in. They are the middles of words."""
    if not segment.words:
        return [Segment(segment.text, segment.start, segment.end, speaker)]
    words = [word._replace(speaker=speaker) for word in segment.words]
    cuts = [
        at
        for at, (word, following) in enumerate(itertools.pairwise(words), 1)
        if following.start - word.end >= _PAUSE_SECONDS
        and others.searchsorted(word.end) < others.searchsorted(following.start)
    ]
    return cut_before(words, segment.text, cuts)


def merge_channels(channels: Sequence[Transcript]) -> Transcript:
    """One dialogue, in the order in which segments start. Those spoken at once stay whole."""
    segments = []
    for number, own in enumerate(channels):
        words = (word for other in channels if other is not own for word in other.words)
        others = np.sort([(word.start + word.end) / 2 for word in words])
        for segment in own.segments:
            segments += _around_replies(segment, f"channel {number}", others)
    segments.sort(key=lambda segment: segment.start)
    return Transcript(
        text=clean_text(join_words(segment.text for segment in segments)),
        words=[word for segment in segments for word in segment.words],
        alternatives=[],
        language=channels[0].language,
        doubts=tuple(sorted(doubt for channel in channels for doubt in channel.doubts)),
        segments=tuple(segments),
    )


def transcribe_channels(
    decoder: ClipDecoder, recording: Recording, advance: Advance = ignore_progress
) -> Transcript:
    """A call with one speaker on each channel. `advance` counts up to 1."""
    # Spliced, a word could be timed on the wrong side of the other speaker's whole turn.
    cuts = [CutRecording(decoder, side, splices=False) for side in separate_channels(recording)]
    total = len(cuts) * recording.seconds() or 1
    for cut in cuts:
        for _ in cut.decode(lambda seconds: advance(seconds / total)):
            pass
    if not any(cut.parts for cut in cuts):
        warn_of_no_speech(recording)
    language = main_language(cuts)
    return merge_channels([cut.in_language(language) for cut in cuts])


def _by_channel(
    decoder: ClipDecoder, recordings: Sequence[Recording], advance: Advance
) -> Iterator[tuple[int, Outcome]]:
    decoder.model.check_rates(rates_of(recordings))
    for index, call in enumerate(recordings):
        try:
            yield index, transcribe_channels(decoder, call, lambda x: advance(x / len(recordings)))
        except ElocuteError as error:
            yield index, error


def _by_turn(
    decoder: ClipDecoder,
    recordings: Sequence[Recording],
    diarisation: Diarisation,
    advance: Advance,
    on_segments: OnSegments | None,
) -> Iterator[tuple[int, Outcome]]:
    turns = {}
    for index, recording in enumerate(recordings):
        try:
            turns[index] = Turns(diarisation.turns_of(recording.name))
        except ElocuteError as error:
            yield index, error
    indices = list(turns)

    def tell(listener: OnSegments, at: int, segments: list[Segment]) -> None:
        listener(indices[at], assign_segments(segments, turns[indices[at]]))

    listener = functools.partial(tell, on_segments) if on_segments else None
    usable = [recordings[index] for index in indices]
    for at, outcome in transcribe_recordings(decoder, usable, advance, listener):
        if isinstance(outcome, Transcript):
            outcome = assign_speakers(outcome, turns[indices[at]])
            check_fit([word.speaker for word in outcome.words], "words", usable[at].name)
        yield indices[at], outcome


def transcribe_dialogues(
    decoder: ClipDecoder,
    recordings: Sequence[Recording],
    speakers: Speakers,
    advance: Advance,
    on_segments: OnSegments | None,
) -> Iterator[tuple[int, Outcome]]:
    """As `transcribe_recordings`. A call's channels are merged at its end, and not told early."""
    if isinstance(speakers, Diarisation):
        return _by_turn(decoder, recordings, speakers, advance, on_segments)
    return _by_channel(decoder, recordings, advance)
