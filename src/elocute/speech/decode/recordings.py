"""Recordings of any length -> transcripts. One that cannot be read fails alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from elocute.data.audio.recordings import Recording
from elocute.runtime.errors import ElocuteError
from elocute.speech.batch_limit import map_batches
from elocute.speech.decode.clips import Advance, ClipDecoder, ignore_progress
from elocute.speech.decode.long_form import transcribe_long
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.transcript import Transcript

Outcome = Transcript | ElocuteError


def read_clip(decoder: ClipDecoder, recording: Recording) -> Clip:
    """The whole of a short recording, as the model is to hear it."""
    rate = decoder.model.sample_rate
    return decoder.prepare(Clip(recording.name, 0.0, recording.read(rate), rate))


def transcribe_recordings(
    decoder: ClipDecoder, recordings: Sequence[Recording], advance: Advance = ignore_progress
) -> Iterator[tuple[int, Outcome]]:
    """Yields each one's index and outcome as soon as it is known. `advance` counts up to 1."""
    seconds = np.full(len(recordings), np.nan)  # what stays NaN is neither short nor long
    for index, recording in enumerate(recordings):
        try:
            seconds[index] = recording.seconds()
        except ElocuteError as error:
            yield index, error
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
        return [*failures, *zip(clips, decoder.from_prepared(list(clips.values())), strict=True)]

    for batch, outcomes in map_batches(decoder.model, seconds[short], decode):
        advance(float(seconds[short[batch]].sum()) / total)
        yield from outcomes
    for index in np.flatnonzero(seconds > decoder.whole_seconds).tolist():
        try:
            yield index, transcribe_long(decoder, recordings[index], lambda x: advance(x / total))
        except ElocuteError as error:
            yield index, error
