"""Recordings -> transcripts: short ones in batches, and long ones segment by segment."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from elocute.data.audio.recordings import Recording, rates_of
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.speech.batch_limit import map_batches
from elocute.speech.decode.clips import Advance, ClipDecoder, ignore_progress
from elocute.speech.decode.filling import PAUSE_SECONDS, fill_windows, restore_gaps
from elocute.speech.decode.segmenting import Clip, cut_at_pauses, cut_out_speech, merge_segments
from elocute.speech.decode.timed_segments import Segment
from elocute.speech.decode.transcript import Transcript, join_transcripts, with_segments
from elocute.speech.decode.vad import has_speech

SEGMENTS_AT_A_TIME = 64
_FIRST_SEGMENTS = 4  # so that a long recording's first text comes early
Outcome = Transcript | ElocuteError
OnSegments = Callable[[int, list[Segment]], None]
"""Is given a recording's index, and its next segments."""


def segments_of(decoder: ClipDecoder, recording: Recording, uses_vad: bool) -> Iterator[Clip]:
    rate, longest = decoder.model.sample_rate, decoder.segment_seconds
    cut = cut_out_speech if uses_vad else cut_at_pauses
    segments = cut(recording.blocks(rate), rate, longest)
    # Padded, a short segment costs as much as a long one. And attention needs whole sentences.
    if decoder.model.frontend.is_padded or decoder.head.invents_text:
        segments = merge_segments(segments, rate, longest)
    return (Clip(recording.name, start, samples, rate) for start, samples in segments)


def _with_segments(clips: Iterable[Clip], parts: Iterable[Transcript]) -> list[Transcript]:
    pairs = zip(clips, parts, strict=True)
    return [with_segments(restore_gaps(part, clip), clip.start, clip.end) for clip, part in pairs]


def transcribe_clips(
    decoder: ClipDecoder, clips: Sequence[Clip], advance: Advance = ignore_progress
) -> list[Transcript]:
    """As `ClipDecoder.from_clips`, and each transcript has its timed segments."""
    return _with_segments(clips, decoder.from_clips(clips, advance))


def _in_groups(clips: Iterable[Clip], size: int = SEGMENTS_AT_A_TIME) -> Iterator[list[Clip]]:
    """Each group is twice the size of the last, up to `SEGMENTS_AT_A_TIME`."""
    waiting = iter(clips)
    while group := list(itertools.islice(waiting, size)):
        yield group
        size = min(2 * size, SEGMENTS_AT_A_TIME)


def _trusts_vad(decoder: ClipDecoder, recording: Recording) -> bool:
    """Not where it hears no speech at all, as in song, unless the head would invent some."""
    rate = decoder.model.sample_rate
    return decoder.config.vad and (decoder.is_guarded or has_speech(recording.blocks(rate), rate))


class CutRecording:
    """A long recording, and the transcript of each of its clips that has been decoded so far."""

    def __init__(self, decoder: ClipDecoder, recording: Recording, splices: bool = True) -> None:
        """If it `splices`, a clip may hold speech from either side of a long pause."""
        self._splices = splices
        self.decoder = decoder
        self.recording = recording
        self.uses_vad = _trusts_vad(decoder, recording)
        self.parts: list[Transcript] = []
        self.seconds_by_language: dict[str | None, float] = defaultdict(float)

    def _clips(self) -> Iterator[Clip]:
        model, recording = self.decoder.model, self.recording
        if not (self._splices and model.frontend.is_padded and self.uses_vad):
            return segments_of(self.decoder, recording, self.uses_vad)
        rate, window = model.sample_rate, self.decoder.segment_seconds
        stretches = cut_out_speech(recording.blocks(rate), rate, window, PAUSE_SECONDS)
        return fill_windows(recording.name, stretches, rate, window)

    def decode(self, advance: Advance) -> Iterator[list[Transcript]]:
        """Yields the new parts after each group of clips. `advance` counts seconds."""
        position = 0.0
        for clips in _in_groups(self._clips(), _FIRST_SEGMENTS):
            parts = transcribe_clips(self.decoder, clips, advance)
            for clip, part in zip(clips, parts, strict=True):
                advance(clip.end - position - clip.seconds)  # what was left out
                position = clip.end
                if part.text:
                    self.seconds_by_language[part.language] += clip.seconds
            self.parts += parts
            yield parts

    def in_language(self, language: str | None) -> Transcript:
        """The whole, once the parts in other languages have been decoded again."""
        is_other = [bool(part.text) and part.language != language for part in self.parts]
        if indices := list(itertools.compress(range(len(is_other)), is_other)):
            # The recording is read again, since it may not fit in memory.
            others = itertools.islice(itertools.compress(self._clips(), is_other), len(indices))
            decoder = self.decoder.in_language(language)
            redone = (x for group in _in_groups(others) for x in transcribe_clips(decoder, group))
            for index, part in zip(indices, redone, strict=True):
                self.parts[index] = part
        return join_transcripts(self.parts, language)


def main_language(cuts: Sequence[CutRecording]) -> str | None:
    """That of most of their speech."""
    seconds: dict[str | None, float] = defaultdict(float)
    for cut in cuts:
        for language, amount in cut.seconds_by_language.items():
            seconds[language] += amount
    return max(seconds, key=seconds.__getitem__, default=cuts[0].decoder.config.language)


def warn_of_no_speech(recording: Recording) -> None:
    log.warning("no speech is found in %s; --no-vad decodes it all the same", recording.name)


def _segments_in(parts: Iterable[Transcript]) -> list[Segment]:
    return [segment for part in parts for segment in part.segments]


def transcribe_long(
    decoder: ClipDecoder,
    recording: Recording,
    advance: Advance = ignore_progress,
    on_segments: Callable[[list[Segment]], None] | None = None,
) -> Transcript:
    """All of it is in the language of most of its speech. `advance` counts seconds.

    `on_segments` is given the text as it is decoded, sentence by sentence, and is called at least
    once. After a second language has been heard, the rest has to wait for the end.
    """
    if on_segments:  # only the words' times tell where a sentence ends
        decoder = dataclasses.replace(decoder, times_words=True)
    cut = CutRecording(decoder, recording)
    told = 0  # parts
    for parts in cut.decode(advance):
        if on_segments and len(cut.seconds_by_language) <= 1:
            on_segments(_segments_in(parts))
            told += len(parts)
    if not cut.parts:
        warn_of_no_speech(recording)
    language = main_language([cut])
    if early := {part.language for part in cut.parts[:told] if part.text} - {language}:
        log.warning(
            "the start of %s was shown in %s, but most of it is in %s; --language sets one for all",
            recording.name,
            early.pop(),
            language,
        )
    transcript = cut.in_language(language)
    if on_segments:
        on_segments(_segments_in(cut.parts[told:]))
    return transcript


def read_clip(decoder: ClipDecoder, recording: Recording) -> Clip:
    """The whole of a short recording, as the model is to hear it."""
    rate = decoder.model.sample_rate
    return decoder.prepare(Clip(recording.name, 0.0, recording.read(rate), rate))


def transcribe_recordings(
    decoder: ClipDecoder,
    recordings: Sequence[Recording],
    advance: Advance = ignore_progress,
    on_segments: OnSegments | None = None,
) -> Iterator[tuple[int, Outcome]]:
    """Yields each one's index and outcome as soon as it is known. `advance` counts up to 1.

    One that cannot be read fails alone. The long ones come last and in order, and only they go to
    `on_segments`.
    """
    seconds = np.full(len(recordings), np.nan)  # what stays NaN is neither short nor long
    for index, recording in enumerate(recordings):
        try:
            seconds[index] = recording.seconds()
        except ElocuteError as error:
            yield index, error
    decoder.model.check_rates(rates_of(recordings))
    total = float(np.nansum(seconds)) or 1
    short = np.flatnonzero(seconds <= decoder.whole_seconds)

    def decode(batch: np.ndarray) -> list[tuple[int, Outcome]]:
        clips = {}
        failures: list[tuple[int, Outcome]] = []
        for index in short[batch].tolist():
            try:
                clips[index] = read_clip(decoder, recordings[index])
            except ElocuteError as error:
                failures.append((index, error))
        heard = _with_segments(clips.values(), decoder.from_prepared(list(clips.values())))
        return [*failures, *zip(clips, heard, strict=True)]

    def advance_by(seconds_done: float) -> None:
        advance(seconds_done / total)

    for batch, outcomes in map_batches(decoder.model, seconds[short], decode):
        advance_by(float(seconds[short[batch]].sum()))
        yield from outcomes
    for index in np.flatnonzero(seconds > decoder.whole_seconds).tolist():
        tell = functools.partial(on_segments, index) if on_segments else None
        try:
            yield index, transcribe_long(decoder, recordings[index], advance_by, tell)
        except ElocuteError as error:
            yield index, error
