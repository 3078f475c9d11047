"""A manifest and its doubtful lines, kept in step with the files.

The files are the only record. Each decision is made under the lock that `label` also takes, on
the lines as they are on disk at that moment, and is written before it is answered.
"""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from operator import attrgetter
from pathlib import Path

from elocute.data.formats.json_entries import first_character, is_json_lines
from elocute.io.inflating import unpacked_text
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.lifetime import without_collecting
from elocute.runtime.messages import json_text, log
from elocute.speech.review.decisions import Decision, decided, state_of, text_of
from elocute.speech.review.utterances import Utterance
from elocute.speech.tools.journal import Place
from elocute.speech.tools.manifests import Entry, editing, manifest_paths, replace_lines

_SAMPLE = '{"audio_filepath": "a.wav", "text": "hello"}'
_DOUBTFUL = ".doubtful.jsonl"


def _pair_of(manifest: Path) -> dict[Place, Path]:
    """Either of the two may be named."""
    if manifest.name.endswith(_DOUBTFUL):
        stem = manifest.name.removesuffix(_DOUBTFUL)
        names = (manifest.with_name(stem + suffix) for suffix in (".jsonl", ".json"))
        kept = next(filter(Path.exists, names), manifest.with_name(f"{stem}.jsonl"))
        return {"kept": kept, "doubtful": manifest}
    return {"kept": manifest, "doubtful": manifest_paths(manifest)[1]}


def _check_editable(path: Path) -> None:
    if not path.is_file() or not path.stat().st_mode & 0o200 or not os.access(path, os.W_OK):
        raise ElocuteError(f"{path} cannot be written, and is corrected in place; review a copy")
    with path.open("rb") as file:
        if unpacked_text(file, path) is not file:
            raise ElocuteError(f"{path} is compressed, and is corrected in place; unpack it")
    if first_character(path) not in ("{", "") or not is_json_lines(path):
        raise ElocuteError(f"{path} is not JSON lines; give each entry a line, as {_SAMPLE}")


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class Store:
    """Read it and change it only within `current`."""

    def __init__(self, manifest: Path) -> None:
        self.paths = _pair_of(manifest)
        if not manifest.exists():
            raise ElocuteError(f"{manifest}: there is no such file")
        for path in filter(Path.exists, self.paths.values()):
            _check_editable(path)
        self.ranked: list[Utterance] = []
        """The most doubtful first. A decision does not change the order."""
        self._ranks: dict[str, int] = {}
        self._unnamed = enumerate(self.ranked)
        self._lines: list[Utterance] = []
        self._stamps: list[object] = []
        self._lock = threading.Lock()  # some file systems have no locks
        with self.current():
            if not self.ranked:
                raise ElocuteError(
                    f"{manifest} lists no utterance; each line should look like {_SAMPLE}"
                )
            self._warn_of_other_lines()

    def _warn_of_other_lines(self) -> None:
        if others := [x for x in self._lines if not x.recording and x.line.strip()]:
            message = "%s names no recording; %s such line(s) are not shown, and stay as they are"
            log.warning(message, self.origin_of(others[0]), f"{len(others):,}")

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Keeps other writers out, and reads what they have written."""
        with self._lock, editing(self.paths["kept"]):
            stamps: list[object] = [_stamp(path) for path in self.paths.values()]
            if stamps != self._stamps:
                with without_collecting():
                    self._read()
                self._stamps = stamps
            yield

    def _read(self) -> None:
        self._lines = [
            Utterance.of(line, place)
            for place, path in self.paths.items()
            if path.exists()
            for _, line in read_lines(path)
        ]
        shown = [utterance for utterance in self._lines if utterance.recording]
        repeats: dict[tuple[str, float, str], int] = {}
        for x in shown:
            moment = x.recording, x.offset, x.channel
            x.repeat = repeats[moment] = repeats.get(moment, -1) + 1
        self.ranked = sorted(shown, key=attrgetter("priority"), reverse=True)
        self._ranks, self._unnamed = {}, enumerate(self.ranked)

    def rank_of(self, id_: str) -> int | None:
        """Ids are worked out only as far down as they are asked for, so that opening is quick."""
        if id_ not in self._ranks:
            for rank, utterance in self._unnamed:
                self._ranks[utterance.id] = rank
                if id_ in self._ranks:
                    break
        return self._ranks.get(id_)

    def find(self, id_: str) -> Utterance | None:
        rank = self.rank_of(id_)
        return None if rank is None else self.ranked[rank]

    def origin_of(self, utterance: Utterance) -> str:
        """Its file and line, for messages."""
        lines = (x for x in self._lines if x.place == utterance.place)
        number = next(number for number, x in enumerate(lines, 1) if x is utterance)
        return f"{self.paths[utterance.place]}:{number}"

    def neighbours(self, utterance: Utterance) -> tuple[Utterance | None, Utterance | None]:
        """What is said just before it in its recording, and just after."""
        others = [x for x in self._lines if x.recording == utterance.recording]
        before = (x for x in others if x.offset < utterance.offset)
        after = (x for x in others if x.offset > utterance.offset)
        return (
            max(before, key=lambda x: x.offset, default=None),
            min(after, key=lambda x: x.offset, default=None),
        )

    def decide(self, decisions: Mapping[str, Decision]) -> None:
        """Writes the decisions, which are given by their utterances' ids."""
        outcomes: dict[Place, list[tuple[Utterance, Entry]]] = {"kept": [], "doubtful": []}
        for id_, decision in decisions.items():
            if not (utterance := self.find(id_)):
                raise KeyError(id_)
            entry, place = decided(utterance.entry, utterance.place, decision)
            if (entry, place) != (utterance.entry, utterance.place):
                outcomes[place].append((utterance, entry))
        for place, arriving in outcomes.items():
            if arriving:
                self._put(arriving, place)

    def _put(self, arriving: list[tuple[Utterance, Entry]], place: Place) -> None:
        """The file that gains the lines is replaced first, so that a kill cannot lose one."""
        changed = dict.fromkeys([place, *(utterance.place for utterance, _ in arriving)])
        self._stamps = []  # if the writing fails, the files are read again
        for utterance, entry in arriving:
            utterance.line, utterance.place = json_text(entry), place
            utterance.text, utterance.state = text_of(entry), state_of(entry)
        replace_lines({self.paths[x]: self._lines_in(x) for x in changed})
        self._stamps = [_stamp(path) for path in self.paths.values()]

    def _lines_in(self, place: Place) -> list[str]:
        return [utterance.line for utterance in self._lines if utterance.place == place]
