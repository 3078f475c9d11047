"""RTTM files, in which diarisers list who speaks when, and which recording each turn is of."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from elocute.data.example import clean_text
from elocute.data.formats.values import number_in
from elocute.data.listing import files_under, is_recording
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_SAMPLE = "SPEAKER recording 1 start duration <NA> <NA> name <NA> <NA>"
_OTHER_TYPES = frozenset(
    """A/P CB EDIT FILLER IP LEXEME NO_RT_METADATA NON-LEX NON-SPEECH NOSCORE SEGMENT SPKR-INFO
    SU""".split()
)
_MOST_FIELDS = 64  # names may hold spaces, though the format forbids it
_NULL = re.compile(r"<NA>|NA|<null>", re.IGNORECASE)
_SCORE = re.compile(r"-?\d*[.,]\d+(e-?\d+)?")
_NO_NAMES = ("<na>", "na", "waveform", "audio", "file", "stream")  # for audio that is in memory


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str


def _is_number(field: str) -> bool:
    return not math.isnan(number_in(field))


def _speaker_in(fields: list[str]) -> str:
    """The name is followed by up to two fields, which are scores or are empty."""
    for _ in range(2):
        if len(fields) > 1 and (_NULL.fullmatch(fields[-1]) or _SCORE.fullmatch(fields[-1])):
            fields = fields[:-1]
    return clean_text(" ".join(fields))


def _parse_turn(fields: list[str], origin: str) -> tuple[str, Turn]:
    """Its recording's name ends before the channel, which two numbers and two others follow."""
    for at in range(3, min(len(fields), _MOST_FIELDS) - 4):
        if list(map(_is_number, fields[at : at + 4])) == [True, True, False, False]:
            break
    else:
        raise ElocuteError(f"{origin}: this is not a speaker's turn; write it as: {_SAMPLE}")
    start, seconds = number_in(fields[at]), number_in(fields[at + 1])
    speaker = _speaker_in(fields[at + 4 :])
    if not (math.isfinite(start + seconds) and seconds >= 0):
        raise ElocuteError(f"{origin}: a turn cannot start at {start:g} s and last {seconds:g} s")
    if speaker.upper() == "<NA>":
        raise ElocuteError(f"{origin}: the turn has no speaker; write it as: {_SAMPLE}")
    return " ".join(fields[1 : at - 1]), Turn(max(start, 0), round(start + seconds, 6), speaker)


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """The turns of each recording that it names. Their channels are not read."""
    turns = defaultdict(list)
    for number, line in read_lines(path):
        fields = line.split()
        if not fields or fields[0].startswith((";", "#")) or fields[0].upper() in _OTHER_TYPES:
            continue
        if fields[0].upper() != "SPEAKER":
            raise ElocuteError(f"{path}:{number}: this is not a line of RTTM, such as: {_SAMPLE}")
        name, turn = _parse_turn(fields, f"{path}:{number}")
        turns[name].append(turn)
    return dict(turns)


def _parts(name: str) -> tuple[str, ...]:
    """Of a path, from the last. Diarisers keep or drop its suffix, and replace its spaces."""
    path = PurePosixPath(clean_text(name).casefold().replace("\\", "/").replace(" ", "_"))
    path = path.with_suffix("") if is_recording(path.name) else path
    return path.parts[::-1] or ("",)


def _is_rttm(file: Path) -> bool:
    return file.name.lower().endswith((".rttm", ".rttm.gz"))


class _Listed(NamedTuple):
    parts: tuple[str, ...]  # of the name that it goes by
    file: Path
    turns: list[Turn]


def _listed_in(file: Path) -> list[_Listed]:
    """A file of one recording also goes by its own name, since the one inside may be `audio`."""
    by_name = read_rttm(file)
    named = [_Listed(_parts(name), file, turns) for name, turns in by_name.items()]
    if len(named) > 1:
        return named
    own_name = re.sub(r"(?i)\.rttm(\.gz)?$", "", str(file.absolute()))
    return [_Listed(_parts(own_name), file, next(iter(by_name.values()), [])), *named]


class Diarisation:
    """The turns in an RTTM file or a folder of them, for the recordings that are named."""

    def __init__(self, path: Path, recordings: Sequence[str]) -> None:
        self._path = path
        self.files = list(filter(_is_rttm, files_under(path))) if path.is_dir() else [path]
        if not self.files:
            raise ElocuteError(f"{path} holds no .rttm files")
        self._by_stem: dict[str, list[_Listed]] = defaultdict(list)
        for file in self.files:
            for listed in _listed_in(file):
                self._by_stem[listed.parts[0]].append(listed)
        self._matches = {name: self._best_matches(name) for name in recordings}
        if len(self._matches) == 1 and not path.is_dir():
            self._pair_by_default(recordings[0])
        self._uses = Counter(id(x[0].turns) for x in self._matches.values() if len(x) == 1)
        if recordings and not any(self._matches.values()):
            raise self._missing(recordings[0])

    def _best_matches(self, recording: str) -> list[_Listed]:
        """Among namesakes, those whose folders are named most like the recording's."""
        parts = _parts(str(Path(recording).absolute()))

        def likeness(listed: _Listed) -> tuple[int, bool]:
            pairs = enumerate(zip(parts, listed.parts, strict=False))
            shared = next(
                (at for at, (a, b) in pairs if a != b), min(len(parts), len(listed.parts))
            )
            return shared, _parts(listed.file.stem)[0] == parts[0]

        namesakes = self._by_stem.get(parts[0], [])
        best = max(map(likeness, namesakes), default=None)
        return list({id(x.turns): x for x in namesakes if likeness(x) == best}.values())

    def _pair_by_default(self, recording: str) -> None:
        """One recording goes with a file that has the turns of only one, whatever their names."""
        listed = [x for namesakes in self._by_stem.values() for x in namesakes]
        if not self._matches[recording] and len({id(x.turns) for x in listed}) == 1:
            self._matches[recording] = listed[:1]
            name = listed[-1].parts[0]
            if name not in _NO_NAMES and is_recording(recording):
                log.warning(
                    "%s has the turns of %s; they are used for %s", self._path, name, recording
                )

    def _missing(self, recording: str) -> ElocuteError:
        return ElocuteError(
            f"{self._path} has no turns of {recording}; an RTTM file, or the second field of its "
            f"lines, has to be named {Path(recording).stem}"
        )

    def turns_of(self, recording: str) -> list[Turn]:
        found = self._matches[recording]
        if not found:
            raise self._missing(recording)
        if any(other.turns != found[0].turns for other in found):
            raise ElocuteError(
                f"{found[0].file} and {found[-1].file} both have turns of {recording}; keep one"
            )
        if self._uses[id(found[0].turns)] > 1:
            raise ElocuteError(
                f"the turns in {found[0].file} fit both {recording} and another recording of that "
                "name; put each one's RTTM file beside it"
            )
        return found[0].turns
