"""Transcribes for a person who waits: in order, with a progress bar, and with warnings."""

from collections.abc import Callable, Iterator, Sequence

from elocute.data.audio.recordings import Recording
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import OnSegments, Outcome, transcribe_recordings
from elocute.speech.decode.timed_segments import Segment
from elocute.speech.decode.transcript import Transcript
from elocute.speech.speakers.dialogue import transcribe_dialogues
from elocute.speech.speakers.source import Speakers

_DOUBTS = {"no_speech": "there may be no speech", "loop": "the text repeats itself, or is cut"}


def _warn_of_doubts(recording: Recording, transcript: Transcript) -> None:
    spans = [f"{x.start:.1f} to {x.end:.1f} s: {_DOUBTS[x.reason]}" for x in transcript.doubts]
    if spans:
        log.warning("check the text of %s:%s", recording.name, listing(spans))


def _in_order(outcomes: Iterator[tuple[int, Outcome]]) -> Iterator[tuple[int, Outcome]]:
    waiting: dict[int, Outcome] = {}
    due = 0
    for index, outcome in outcomes:
        waiting[index] = outcome
        while due in waiting:
            yield due, waiting.pop(due)
            due += 1


def _raising(outcomes: Iterator[tuple[int, Outcome]]) -> Iterator[tuple[int, Outcome]]:
    for index, outcome in outcomes:
        if isinstance(outcome, ElocuteError):
            raise outcome
        yield index, outcome


def transcribe_in_order(
    decoder: ClipDecoder,
    recordings: Sequence[Recording],
    speakers: Speakers | None = None,
    on_segments: OnSegments | None = None,
    rewrite: Callable[[Transcript], Transcript] | None = None,
    stops_at_error: bool = False,
) -> Iterator[Outcome]:
    """Each outcome comes as soon as those before it have.

    `on_segments` is given the segments of long recordings and of dialogues, before their outcomes.
    They come as they are decoded, unless there is a `rewrite`, which needs the whole text.
    """
    is_owed = [speakers is not None] * len(recordings)

    def tell_early(index: int, segments: list[Segment]) -> None:
        is_owed[index] = rewrite is not None
        if on_segments and not rewrite:
            on_segments(index, segments)

    listener = tell_early if on_segments else None
    with progress("Transcribing", 1) as advance:
        if speakers:
            outcomes = transcribe_dialogues(decoder, recordings, speakers, advance, listener)
        else:
            outcomes = transcribe_recordings(decoder, recordings, advance, listener)
        for index, outcome in _in_order(_raising(outcomes) if stops_at_error else outcomes):
            if isinstance(outcome, Transcript):
                outcome = rewrite(outcome) if rewrite else outcome
                if on_segments and is_owed[index]:
                    on_segments(index, list(outcome.segments))
                _warn_of_doubts(recordings[index], outcome)
            yield outcome
