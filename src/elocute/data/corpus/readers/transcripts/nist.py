"""NIST's STM, which has a line for each utterance, and CTM, which has one for each word.

One file may describe many recordings. They are looked for beside it, in a folder such as `sph` or
`wav` near it, or under `data.root`. Channel `1` or `A` is the first, and `2` or `B` the second; a
mono recording ignores them. The labels in `<...>` are removed, and so are words that need not be
scored, such as `(uh)` and `%hesitation`. Of alternatives, `{ a / b }`, the first is taken.
"""

import itertools
import math
import re
from collections.abc import Iterator

from elocute.data.corpus.readers.transcripts.cues import Cue, TranscriptFile, as_utterances
from elocute.data.corpus.readers.transcripts.markup import is_speech
from elocute.data.formats.values import number_in
from elocute.runtime.errors import ElocuteError

_TIMES = r"\s+(?=\S+\s+\d+\.\d|\d+\.\d)\d+(?:\.\d+)?\s+\d+(?:\.\d+)?"
_CHANNEL = r"\s*\S+\s+(?:[A-D]|\d{1,2}|<?NA>?)"
_STM_LINE = re.compile(rf"{_CHANNEL}\s+\S+{_TIMES}(?:\s.*)?")
_CTM_LINE = re.compile(rf"{_CHANNEL}{_TIMES}(?:\s+\S+){{1,4}}\s*")
_NOBODY = ("inter_segment_gap", "intersegment_gap", "excluded_region")
_LABELS = re.compile(r"^<[^>]*>")
_ALTERNATIVES = re.compile(r"\{([^{}/]*)/[^{}]*\}")
# Words that a recogniser may leave out, hesitations, the empty word, and a pronunciation's number.
_UNSCORED = re.compile(r"\([^()]*\)|(?<!\S)(?:%\S+|@)(?!\S)")
_NOT_WORDS = ("non-lex", "misc", "noscore")  # among CTM's types
_CHANNEL_LETTERS = {letter: number for number, letter in enumerate("ABCD")}


def _are_all_like(pattern: re.Pattern[str], lines: list[str]) -> bool:
    lines = [line for line in lines if not line.lstrip().startswith(";;")]
    return 2 * sum(bool(pattern.fullmatch(line)) for line in lines) > len(lines)


def is_stm(lines: list[str]) -> bool:
    return _are_all_like(_STM_LINE, lines)


def is_ctm(lines: list[str]) -> bool:
    return _are_all_like(_CTM_LINE, lines)


def _rows(file: TranscriptFile, fields: int) -> list[tuple[str, list[str]]]:
    """The last field holds the rest of its line. Those that a line lacks are empty."""
    lines = ((origin, line) for origin, line in file.lines() if not line.lstrip().startswith(";;"))
    return [(origin, [*x.split(None, fields - 1), *[""] * fields][:fields]) for origin, x in lines]


def _channel_numbers(names: set[str]) -> dict[str, int | None]:
    """They count from 1 or from A, though some programs begin at 0."""
    first = 0 if "0" in names else 1
    return {
        x: int(x) - first if re.fullmatch("0|[1-9][0-9]?", x) else _CHANNEL_LETTERS.get(x.upper())
        for x in names
    }


def _scored(text: str) -> str:
    text = _ALTERNATIVES.sub(r"\1", text).replace("((", " ").replace("))", " ")
    return _UNSCORED.sub("", text)


def _expect_times(cues: list[Cue], file: TranscriptFile, sample: str) -> list[Cue]:
    if cues and all(math.isnan(cue.start) for cue in cues):
        raise ElocuteError(f"{cues[0].origin}: the line has no times; write it as: {sample}")
    return cues


def read_stm(file: TranscriptFile) -> list[Cue]:
    rows = _rows(file, 6)
    channels = _channel_numbers({fields[1] for _, fields in rows})
    cues = []
    for origin, (recording, channel, speaker, start, end, text) in rows:
        if speaker.lower() in _NOBODY:
            continue
        times = number_in(start), number_in(end)
        # The text of a broken line may be in any field, and must not pass for silence.
        said = f"{recording} {text}" if math.isnan(sum(times)) else _scored(_LABELS.sub("", text))
        cues.append(Cue(origin, *times, said, speaker, None, channels[channel], recording))
    return _expect_times(cues, file, "recording channel speaker start end text")


def _ctm_words(file: TranscriptFile) -> Iterator[Cue]:
    rows = _rows(file, 8)
    channels = _channel_numbers({fields[1] for _, fields in rows})
    is_alternative = False
    for origin, (recording, channel, start, length, word, _, kind, speaker) in rows:
        if word.upper() in ("<ALT_BEGIN>", "<ALT>", "<ALT_END>"):
            is_alternative = word.upper() == "<ALT>"
            continue
        said = _scored(word.replace("<space>", " ")) if word else recording
        if is_speech(said) and not is_alternative and kind.lower() not in _NOT_WORDS:
            first = number_in(start)
            last = round(first + number_in(length), 6) if word else math.nan
            name = (
                None if speaker.strip(" <>") in ("", "NA", "null", "unknown") else speaker.strip()
            )
            yield Cue(origin, first, last, said, name, None, channels[channel], recording)


def read_ctm(file: TranscriptFile) -> list[Cue]:
    def track(word: Cue) -> tuple[str, int, str]:
        return word.recording or "", word.channel or 0, word.speaker or ""

    words = _expect_times(list(_ctm_words(file)), file, "recording channel start duration word")
    broken = [word for word in words if not (word.end or 0) >= word.start]
    timed = [word for word in words if (word.end or 0) >= word.start]
    tracks = itertools.groupby(sorted(timed, key=lambda x: (track(x), x.start)), track)
    cues = [cue for _, own in tracks for cue in as_utterances(own)]
    return sorted(cues, key=lambda cue: (cue.recording, cue.start)) + broken
