"""Unlabelled recordings -> model-labelled utterances, with a journal by which the work resumes."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from elocute.data.cache import stamp
from elocute.data.recordings import FileRecording
from elocute.errors import ElocuteError
from elocute.files import naming, write_atomically
from elocute.messages import log
from elocute.progress import progress
from elocute.speech.asr.decoder import SEGMENTS_AT_A_TIME, Clip, Decoder
from elocute.speech.asr.manifests import Entry, path_from
from elocute.urls import is_url

JOURNAL_VERSION = 1


class Journal:
    """A header, and then a line for each batch of segments. A torn last line is dropped."""

    def __init__(self, path: Path, job: str) -> None:
        """`job` stands for the model and the options."""
        self._path = path
        self.entries: dict[str, list[Entry]] = {}  # by recording, as `_stamped` names it
        self.finished: set[str] = set()
        header = json.dumps({"version": JOURNAL_VERSION, "job": job}) + "\n"
        if not path.exists():
            write_atomically(path, header)
        with path.open("r+b") as file:
            if file.readline() != header.encode():
                raise ElocuteError(
                    f"{path} is of another model, or of other options. Choose another --out, or "
                    "delete it and the manifest to start again"
                )
            size = len(header)
            for line in file:
                try:
                    self._take_in(json.loads(line if line.endswith(b"\n") else b""))
                except ValueError:
                    break
                size += len(line)
            file.truncate(size)

    def _take_in(self, batch: dict[str, Any]) -> None:
        for recording, entry in batch["entries"]:
            self.entries.setdefault(recording, []).append(entry)
        self.finished.update(batch["finished"])

    def add(self, entries: list[tuple[str, Entry]], finished: list[str]) -> None:
        batch = {"entries": entries, "finished": finished}
        with naming(self._path), self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps(batch) + "\n")
        self._take_in(batch)


def _stamped(name: str, out: Path) -> str:
    """A recording that is replaced counts as another."""
    is_file = not is_url(name) and Path(name).is_file()
    return f"{path_from(out, name)} {stamp(name)[1:] if is_file else None}"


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

    def _items(self, names: dict[str, str]) -> Iterator[_Item]:
        with progress("Labelling", len(names)) as advance:
            for stamped, name in names.items():
                recording = FileRecording(name, channel=self._channel)
                done = len(self._journal.entries.get(stamped, ()))
                try:
                    seconds, share = recording.seconds() or 1, 0.0
                    clips = self._decoder.segments(recording, self._decoder.config.vad)
                    for clip in itertools.islice(clips, done, None):
                        self._decoder.model.heard_part(clip.samples, name)  # raises on NaN
                        yield _Item(stamped, clip)
                        advance(clip.start / seconds - share)
                        share = clip.start / seconds
                    yield _Item(stamped, None)
                    advance(1 - share)
                except ElocuteError as error:
                    log.error("%s", error)
                    self.unreadable += 1

    def _entries(self, clips: list[Clip]) -> Iterator[Entry]:
        rate = self._decoder.model.sample_rate
        for clip, heard in zip(clips, self._decoder.from_segments(clips), strict=True):
            optional = {"channel": self._channel, "language": heard.language}
            yield {
                "audio_filepath": path_from(self._out, clip.name),
                "offset": round(clip.start, 3),
                "duration": len(clip.samples) * 1000 // rate / 1000,
                "text": heard.text,
                "confidence": heard.confidence,
                **{key: value for key, value in optional.items() if value is not None},
            }

    def label(self, recordings: list[str]) -> list[Entry]:
        """The utterances of all that can be read, whether they are labelled now or were before."""
        journal = self._journal
        names = {_stamped(name, self._out): name for name in recordings}
        waiting = {key: name for key, name in names.items() if key not in journal.finished}
        if len(waiting) < len(names):
            log.info("%s of the recordings are labelled already.", f"{len(names) - len(waiting):,}")
        items = self._items(waiting)
        while some := list(itertools.islice(items, SEGMENTS_AT_A_TIME)):
            entries = self._entries([item.clip for item in some if item.clip])
            owners = (item.recording for item in some if item.clip)
            finished = [item.recording for item in some if not item.clip]
            journal.add(list(zip(owners, entries, strict=True)), finished)
        return [x for key in names if key in journal.finished for x in journal.entries.get(key, ())]
