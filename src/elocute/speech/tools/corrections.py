"""Brings new labels into manifests that a person may have corrected.

Only a line that is as the model wrote it, and where `label` put it, is ever moved or dropped. An
utterance that has been placed once is not added again, so one that was deleted stays out.
"""

import contextlib
import heapq
import itertools
import math
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from elocute.data.cache.keys import digest
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import json_text, log
from elocute.speech.tools.journal import Journal, Place, path_in, without_date
from elocute.speech.tools.limits import ConfidenceLimits
from elocute.speech.tools.manifests import (
    REVIEW_KEY,
    Entry,
    Manifests,
    editing,
    entry_in,
    replace_lines,
    summary_of,
)

Paths = dict[Place, Path]
_Rank = tuple[int, float]  # the recording's number, and the offset


class _Line(NamedTuple):
    text: str
    entry: Entry  # empty if the line is no JSON object


def _key(entry: Entry) -> str:
    """The same for a recording that is copied, and labelled again with the same result."""
    facts = [entry["audio_filepath"], entry["offset"], entry["duration"], entry["text"]]
    if "speaker" in entry:  # two may say one word at once
        facts.append(entry["speaker"])
    return digest(*facts)[:20]


def _span(entry: Entry) -> tuple[str, float] | None:
    audio, offset = entry.get("audio_filepath"), entry.get("offset", 0)
    return (audio, offset) if isinstance(audio, str) and isinstance(offset, int | float) else None


def _covers(entry: Entry, label: Entry) -> bool:
    """Whether a person's line is about the same speech. Without a duration, it runs to the end."""
    channels = entry.get("channel"), label.get("channel")
    if None not in channels and channels[0] != channels[1]:
        return False
    start, duration = entry.get("offset", 0), entry.get("duration")
    end = start + duration if isinstance(duration, int | float) else math.inf
    shared = min(end, label["offset"] + label["duration"]) - max(start, label["offset"])
    return shared > min(end - start, label["duration"]) / 2


def _lines_in(path: Path) -> Iterator[_Line]:
    return (_Line(text, entry_in(text)) for _, text in read_lines(path))


def read_manifests(paths: Paths) -> dict[Place, list[_Line]]:
    """Those that exist."""
    return {place: list(_lines_in(path)) for place, path in paths.items() if path.exists()}


def _reviewed_lines(paths: Paths) -> dict[Place, list[_Line]]:
    """All that is kept when labelling starts again. The files may not be manifests at all."""
    reviewed: dict[Place, list[_Line]] = {}
    for place, path in paths.items():
        with contextlib.suppress(ElocuteError):
            reviewed[place] = [line for line in _lines_in(path) if REVIEW_KEY in line.entry]
    return reviewed


def _labels_of(journal: Journal, recordings: Collection[str]) -> Iterator[Entry]:
    finished = (name for name in recordings if name in journal.finished)
    return (x for name in finished for x in journal.entries.get(name, ()) if x["text"])


class _Labels:
    """All that the model has written, by which a line is known to be untouched."""

    def __init__(self, journal: Journal) -> None:
        self.every = list(_labels_of(journal, journal.finished))
        self._at: dict[object, list[Entry]] = {}
        self._numbers: dict[str, int] = {}
        for entry in self.every:
            self._at.setdefault(_span(entry), []).append(entry)
            self._numbers.setdefault(entry["audio_filepath"], len(self._numbers))

    def key_of(self, line: _Line) -> str | None:
        """None for a line that a person has written or changed."""
        entry = {name: x for name, x in line.entry.items() if name != "labelled_by"}
        return _key(entry) if entry in self._at.get(_span(entry), ()) else None

    def rank(self, line: _Line) -> _Rank:
        audio, offset = _span(line.entry) or ("", 0)
        return self._numbers.get(audio, -1), offset


def _is_as_first_written(labels: _Labels, manifests: dict[Place, list[_Line]]) -> bool:
    """Whether some limit of confidence gives these manifests, in this order."""
    for lines in manifests.values():
        ranks = list(map(labels.rank, lines))
        if not all(map(labels.key_of, lines)) or ranks != sorted(ranks):
            return False
    kept, doubtful = (
        [line.entry["confidence"] or 0 for line in manifests.get(place, ())]
        for place in ("kept", "doubtful")
    )
    return max(doubtful, default=-1) < min(kept, default=2)


def migrate(journal: Journal, paths: Paths, limits: ConfidenceLimits) -> None:
    """Gives a journal of version 1 its places, as the manifests show them.

    That version wrote only its last command's recordings. So a label that is missing counts as
    deleted only if others of its folder are there, and the job that made it was not killed.
    """
    manifests = read_manifests(paths)
    labels = _Labels(journal)
    lines = [line for some in manifests.values() for line in some]
    spans = list(filter(None, (_span(line.entry) for line in lines)))
    folders = {os.path.dirname(audio) for audio, _ in spans}  # noqa: PTH120 (it may be a URL)
    last_listed = max((labels.rank(line)[0] for line in lines), default=-1)
    written = max((paths[place].stat().st_mtime_ns for place in manifests), default=0)
    was_killed = written < journal.path.stat().st_mtime_ns
    places: dict[str, Place | None] = {}
    for entry in labels.every:
        is_newer = labels.rank(_Line("", entry))[0] > last_listed
        is_near = os.path.dirname(entry["audio_filepath"]) in folders  # noqa: PTH120
        if is_near and not (was_killed and is_newer):
            places[_key(entry)] = limits.place_for(entry)
    is_untouched = _is_as_first_written(labels, manifests)
    for place, some in manifests.items():
        for line in some:
            if key := labels.key_of(line):
                is_in_place = is_untouched or place == limits.place_for(line.entry)
                places[key] = place if is_in_place else "by hand"
    journal.place(places)


def _signed(label: Entry, labelled_by: str) -> Entry:
    """The words come last, where they are in no reader's way."""
    rest = {key: label[key] for key in ("confidence", "words") if key in label}
    first = {key: value for key, value in label.items() if key not in rest}
    return first | {"labelled_by": labelled_by} | rest


def _write(paths: Paths, manifests: dict[Place, list[_Line]]) -> None:
    replace_lines({paths[place]: [x.text for x in lines] for place, lines in manifests.items()})


class _Update:
    """What becomes of each line and each label, when some recordings have been labelled."""

    def __init__(
        self, journal: Journal, recordings: Collection[str], limits: ConfidenceLimits
    ) -> None:
        self._journal = journal
        self._recordings = [name for name in recordings if name in journal.finished]
        self._wanted = {
            _key(entry): limits.place_for(entry) for entry in _labels_of(journal, self._recordings)
        }
        self.labels = _Labels(journal)
        self._staying: dict[Place, list[_Line]] = {"kept": [], "doubtful": []}
        self._arriving: dict[Place, list[_Line]] = {"kept": [], "doubtful": []}
        self.places: dict[str, Place | None] = {}
        self.in_transit: dict[str, Place | None] = {}

    def _send(self, key: str, line: _Line, place: Place) -> None:
        self._arriving[place].append(line)
        self.in_transit[key] = None

    def sort_lines(self, place: Place, lines: list[_Line]) -> None:
        relabelled = set(map(path_in, self._recordings))
        for line in lines:
            key = self.labels.key_of(line)
            if key and self._journal.places.get(key) not in (place, None):
                self.places[key] = "by hand"
            elif key and key in self._wanted:
                self.places[key] = self._wanted[key]
                if self._wanted[key] != place:
                    self._send(key, line, self._wanted[key])
                    continue
            elif key and line.entry["audio_filepath"] in relabelled:  # it has been replaced
                self.in_transit[key] = None
                continue
            self._staying[place].append(line)

    def _decided_by_hand(self, existing: Collection[Place]) -> dict[str, list[Entry]]:
        """By recording, the passages that a person has written, moved or deleted."""
        judged = []
        present = set()
        for line in itertools.chain(*self._staying.values(), *self._arriving.values()):
            key = self.labels.key_of(line)
            present.add(key)
            if _span(line.entry) and key not in self._wanted:
                judged.append(line.entry)
        # A deletion holds for a copy of the recording, which has another date but the same size.
        copies = set(map(without_date, self._recordings))
        earlier = [x for x in self._journal.finished if without_date(x) in copies]
        for label in _labels_of(self._journal, earlier):
            key = _key(label)
            was_in = self._journal.places.get(key)
            if was_in in existing and key not in present and key not in self.in_transit:
                judged.append(label)
        by_recording: dict[str, list[Entry]] = {}
        for entry in judged:
            by_recording.setdefault(entry["audio_filepath"], []).append(entry)
        return by_recording

    def add_labels(self, existing: Collection[Place], labelled_by: str) -> None:
        """The new ones, and those of a manifest that is gone altogether."""
        by_hand = self._decided_by_hand(existing)
        latest = {path_in(name): name for name in (*self._journal.finished, *self._recordings)}
        for label in _labels_of(self._journal, latest.values()):
            key = _key(label)
            was_in = self._journal.places.get(key)
            if was_in == "by hand":
                place = None if "kept" in existing else self._wanted.get(key)
            else:
                place = None if was_in in existing else self._wanted.get(key, was_in)
            if place and key not in self.places:
                self.places[key] = place
                if not any(_covers(x, label) for x in by_hand.get(label["audio_filepath"], ())):
                    entry = _signed(label, labelled_by)
                    self._send(key, _Line(json_text(entry), entry), place)

    def lines(self, place: Place) -> list[_Line]:
        """Those that stay keep their order."""
        arriving = sorted(self._arriving[place], key=self.labels.rank)
        return list(heapq.merge(self._staying[place], arriving, key=self.labels.rank))


def update_manifests(
    journal: Journal,
    paths: Paths,
    recordings: Collection[str],
    limits: ConfidenceLimits,
    labelled_by: str,
) -> Manifests:
    """Adds the labels of `recordings`, and sorts them by confidence. Other recordings' stay."""
    with editing(paths["kept"]):
        is_new = not journal.has_manifests
        before = _reviewed_lines(paths) if is_new else read_manifests(paths)
        update = _Update(journal, recordings, limits)
        for place, lines in before.items():
            update.sort_lines(place, lines)
        update.add_labels(before, labelled_by)
        after = {place: update.lines(place) for place in paths}
        changed = {place: x for place, x in after.items() if is_new or x != before.get(place)}
        # If a kill comes between the two files, what was on its way must not be taken for deleted.
        journal.place(update.in_transit)
        _write(paths, changed)
        journal.place({key: x for key, x in update.places.items() if x != journal.places.get(key)})
    written = (line for lines in after.values() for line in lines if line.text.strip())
    if by_hand := sum(not update.labels.key_of(line) for line in written):
        log.info("Lines that were corrected or added by hand are kept: %s.", f"{by_hand:,}")
    return Manifests(
        *(summary_of(paths[place], [x.entry for x in after[place] if x.entry]) for place in paths)
    )
