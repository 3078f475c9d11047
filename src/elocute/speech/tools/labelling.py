"""Unlabelled recordings -> model-labelled utterances, with a journal by which the work resumes."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from elocute.data.audio.recordings import FileRecording
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.speech.decode.transcriber import SEGMENTS_AT_A_TIME, Clip, Decoder
from elocute.speech.tools.journal import Journal, path_in, stamped
from elocute.speech.tools.manifests import Entry, path_from


class _Item(NamedTuple):
    recording: str
    clip: Clip | None  # None follows a recording's last


class Labeller:
    def __init__(self, decoder: Decoder, journal: Journal, out: Path, channel: int | None) -> None:
        self._decoder = decoder
        self._journal = journal
        self._out = out
        self._channel = channel
        self.unreadable = 0

    def _span(self, clip: Clip) -> Entry:
        milliseconds = len(clip.samples) * 1000 // self._decoder.model.sample_rate
        return {"offset": round(clip.start, 3), "duration": milliseconds / 1000}

    def _unlabelled(self, recording: str, clips: Iterable[Clip]) -> Iterator[Clip]:
        """From the first that the journal lacks. Another release may have cut them otherwise."""
        waiting = iter(clips)
        for count, entry in enumerate(self._journal.entries.get(recording, ())):
            clip = next(waiting, None)
            if clip is None or not self._span(clip).items() <= entry.items():
                self._journal.cut(recording, count)
                return itertools.chain([clip] if clip else [], waiting)
        return waiting

    def _items(self, names: dict[str, str]) -> Iterator[_Item]:
        with progress("Labelling", len(names)) as advance:
            for key, name in names.items():
                recording = FileRecording(name, channel=self._channel)
                try:
                    seconds, share = recording.seconds() or 1, 0.0
                    clips = self._decoder.segments(recording, self._decoder.config.vad)
                    for clip in self._unlabelled(key, clips):
                        self._decoder.model.heard_part(clip.samples, name)  # raises on NaN
                        yield _Item(key, clip)
                        advance(clip.start / seconds - share)
                        share = clip.start / seconds
                    yield _Item(key, None)
                    advance(1 - share)
                except ElocuteError as error:
                    log.error("%s", error)
                    self.unreadable += 1

    def _entries(self, clips: list[Clip]) -> Iterator[Entry]:
        for clip, heard in zip(clips, self._decoder.from_segments(clips), strict=True):
            doubts = sorted({doubt.reason for doubt in heard.doubts}) or None
            optional = {"channel": self._channel, "language": heard.language, "doubts": doubts}
            yield {
                "audio_filepath": path_from(self._out, clip.name),
                **self._span(clip),
                "text": heard.text,
                "confidence": heard.confidence,
                **{key: value for key, value in optional.items() if value is not None},
            }

    def label(self, recordings: list[str]) -> list[str]:
        """Labels what the journal lacks. Returns the names that all of them have there."""
        journal = self._journal
        names = {stamped(name, self._out): name for name in recordings}
        waiting = {key: name for key, name in names.items() if key not in journal.finished}
        if len(waiting) < len(names):
            log.info("%s of the recordings are labelled already.", f"{len(names) - len(waiting):,}")
        known = set(map(path_in, journal.finished))
        if changed := sum(path_in(key) in known for key in waiting):
            log.info("%s have another size or date now, and are labelled again.", f"{changed:,}")
        items = self._items(waiting)
        while some := list(itertools.islice(items, SEGMENTS_AT_A_TIME)):
            entries = self._entries([item.clip for item in some if item.clip])
            owners = (item.recording for item in some if item.clip)
            finished = [item.recording for item in some if not item.clip]
            journal.add(list(zip(owners, entries, strict=True)), finished)
        return list(names)
