"""Text whose lines begin with times, or with none: labels, a recogniser's console, and notes."""

import itertools
import math
import re

from elocute.data.corpus.readers.transcripts.cues import Cue, TranscriptFile
from elocute.data.corpus.readers.transcripts.markup import plain_lines
from elocute.data.corpus.readers.transcripts.speakers import (
    is_dialogue,
    is_like_a_name,
    with_speakers,
)
from elocute.data.formats.tables import unquoted
from elocute.data.formats.values import number_in
from elocute.data.words import join_words
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_CLOCK = r"(?:\d{1,3}:)?\d{1,3}:[0-5]\d(?:[.,]\d{1,9})?"
_TIME = rf"(?:{_CLOCK}|\d{{1,9}}\.\d{{1,20}})"  # no whole number, which speech is full of
_LABEL_TIME = re.compile(rf"{_CLOCK}|\d{{1,15}}(?:[.,]\d{{1,20}})?(?:[eE][+-]\d\d)?")
_LABEL_SEPARATORS = ("\t", ";", "|", None, ",")  # None is any run of spaces
_SPREADSHEET_ERROR = re.compile(r'"?#(?:N/A|[A-Z/0]+[!?]|#+)"?[\t;,]')  # in the place of a time
_EXACT = re.compile(r"\d+\.\d{3,}")
_SPAN = re.compile(
    rf"\s*(?:Transcript: )?(?P<name>[^\[(\s][^\[(]{{0,40}}(?=[\[(]))?(?P<bracket>[\[(]\s*)?"
    rf"(?P<start>{_TIME})s? *(?P<arrow>-{{1,2}}>|=>|\u2192|[-\u2013]) *(?P<end>{_TIME})s?"
    rf"(?![\d:;.]\d)(?: *[\])])?[\s:|]*(?P<text>.*)"
)
_LOG = re.compile(r"\s*(?:[a-z]+(?:_\w+)+ ?:|main:|Progress:|\d+%\|)")
_STAMP = re.compile(
    rf"\s*(?:(?P<name>\S.{{0,40}}?)\s+(?=[\[(]{_CLOCK}[\])]|{_CLOCK}\s*$))?"
    rf"(?P<bracket>[\[(])?(?P<time>{_CLOCK})(?:[\])]|(?=\s|$))[\s:|\u2013-]*(?P<text>.*)"
)
_STAMP_IN_TEXT = re.compile(rf"\[{_CLOCK}\]|\(\d\d:\d\d:\d\d\)|#\d\d:\d\d:\d\d-\d#")
# Frames, timecodes, or a start in seconds with no end.
_OTHER_TIME = re.compile(
    r"\s*(?:\{\d+\}\{\d*\}|\[\d+\]\[\d*\]|(?:\d\d[:;]){3}\d\d\b|\[\d+\.\d+s?\]|\d+\.\d+\t)"
)
_FIELD_TIME = re.compile(rf"(?<![^\s,;|\[(])(?:{_TIME})(?![^\s,;|\])])")
_MOST_OTHER_LINES = 20  # of a title, or of a program's messages
_TITLE_SECONDS = 5  # what stands above so early a first time is a title
_OPENING_SECONDS = 60  # a later first time may be one of the day, or a verse's number
_MOST = 0.8  # of the lines


def _is_comment(line: str) -> bool:
    """Audacity puts a label's frequencies on a line of their own, after a backslash."""
    if _SPREADSHEET_ERROR.match(line):
        return False
    return line.lstrip('" ').startswith(("\\", "#")) or not line.strip('\t ,;|"')


def _label(line: str) -> tuple[str, str, str] | None:
    """Its start, end and text, as they are written."""
    for separator in _LABEL_SEPARATORS:
        cells = [cell.strip() for cell in line.strip().rstrip(separator).split(separator, 2)]
        start, end, text, *_ = *map(unquoted, cells), "", ""
        if _LABEL_TIME.fullmatch(start) and _LABEL_TIME.fullmatch(end) and "\t" not in text:
            return start, end, text
    return None


def is_labels(lines: list[str]) -> bool:
    lines = [line for line in lines if not _is_comment(line)]
    labels = list(filter(None, map(_label, lines)))
    spans = [(number_in(start), number_in(end)) for start, end, _ in labels]
    if not labels or 2 * sum(start <= end for start, end in spans) <= len(lines):
        return False
    # Numbers that are spoken can begin a line too.
    if any("\t" in line for line in lines) or _EXACT.fullmatch(labels[0][1]):
        return True
    are_times = any(not end.isdecimal() or len(end) > 3 for _, end, _ in labels)
    has_words = any(character.isalpha() for *_, text in labels for character in text)
    return len(labels) > 1 and are_times and has_words and spans[0][0] < spans[-1][0]


def read_labels(file: TranscriptFile) -> list[Cue]:
    cues = []
    for origin, line in file.lines():
        if label := _label(line):
            cues.append(Cue(origin, number_in(label[0]), number_in(label[1]), label[2]))
        elif not _is_comment(line):
            cues.append(Cue(origin, math.nan, math.nan, line))
    spans = [cue for cue in cues if cue.start != cue.end]
    if not any(cue.start >= 0 for cue in spans):
        raise ElocuteError(
            f"{file.path}:1: no label has a length; write each as its start, its end and its text"
        )
    if points := len(cues) - len(spans):
        log.warning("%s: %s label(s) mark only a point, and are left out", file.path, f"{points:,}")
    return spans


def _without_logs(lines: list[str]) -> list[str]:
    return [line for line in lines if not _LOG.match(line) or _SPAN.match(line)]


def is_console(lines: list[str]) -> bool:
    lines = _without_logs(lines)
    spans = [match for line in lines if (match := _SPAN.match(line))]
    if not spans or len(lines) - 4 * len(spans) > _MOST_OTHER_LINES:
        return False
    first = spans[0]
    is_marked = len(first["arrow"]) > 1 or (first["bracket"] and not first["name"])
    return bool(is_marked) or (len(spans) > 1 and any(map(_SPAN.match, lines[:3])))


def read_console(file: TranscriptFile) -> list[Cue]:
    """`[00:01.000 --> 00:02.500] text`, among a program's other messages."""
    cues: list[Cue] = []
    strays: list[Cue] = []
    text_follows = False
    for origin, line in file.lines():
        if match := _SPAN.match(line):
            start, end = number_in(match["start"]), number_in(match["end"])
            speaker = (match["name"] or "").strip(" :") or None
            cues += [
                *strays,
                Cue(origin, start, end, " ".join(plain_lines(match["text"])), speaker),
            ]
            strays, text_follows = [], not cues[-1].text
        elif "-->" in line:
            cues.append(Cue(origin, math.nan, math.nan, line))
        elif cues and not _LOG.match(line):
            if text_follows:
                cues[-1] = cues[-1]._replace(text=f"{cues[-1].text}\n{line}")
            else:
                strays.append(Cue(origin, math.nan, math.nan, line))
    if not cues:
        raise ElocuteError(f"{file.path}:1: no line has times; write [00:01.0 --> 00:02.5] text")
    return cues


def _stamp(line: str) -> re.Match[str] | None:
    """A sentence may end in a time of day, so what stands before one has to be a name."""
    match = _STAMP.fullmatch(line)
    name = match["name"].strip("[]: ") if match and match["name"] else ""
    return match if " " not in name or is_like_a_name(name) else None


def is_stamped(lines: list[str]) -> bool:
    stamps = [(at, match) for at, line in enumerate(lines) if (match := _stamp(line))]
    if not stamps or stamps[0][0] > _MOST_OTHER_LINES:
        return False
    times = [number_in(match["time"]) for _, match in stamps]
    at, first = stamps[0]
    is_marked = not at and first["bracket"] and not first["name"]
    starts_early = times[0] < (_TITLE_SECONDS if at else _OPENING_SECONDS)
    is_heading = not (at or first["text"])
    is_clock = len(times) > 1 and times == sorted(times) and (starts_early or is_heading)
    return bool(is_marked or is_clock or (len(times) > 1 and all(x["bracket"] for _, x in stamps)))


def _as_one(lines: list[Cue]) -> Cue:
    speakers = {line.speaker for line in lines}
    text = join_words(line.text.strip() for line in lines)
    return lines[0]._replace(text=text, speaker=speakers.pop() if len(speakers) == 1 else None)


def read_stamped(file: TranscriptFile) -> list[Cue]:
    """Each time says only where a passage starts, as in lyrics or an interview's transcript."""
    passages: list[tuple[Cue, list[str]]] = [(Cue(f"{file.path}:1", 0, None, ""), [])]
    for origin, line in file.lines():
        if match := _stamp(line):
            speaker = (match["name"] or "").strip("[]: ") or None
            passages.append((Cue(origin, number_in(match["time"]), None, "", speaker), []))
            line = match["text"]
        passages[-1][1].extend(plain_lines(_STAMP_IN_TEXT.sub(" ", line)))
    cues = [cue._replace(text="\n".join(said)) for cue, said in passages]
    if len(cues) > 1 and cues[1].start < _TITLE_SECONDS:
        del cues[0]
    if any(cue.start % 1 for cue in cues):
        return [*(x._replace(end=after.start) for x, after in itertools.pairwise(cues)), cues[-1]]
    log.warning(
        "%s: its times are whole seconds, too rough to cut at, so it is read as one text without "
        "them; `elocute align` cuts it",
        file.path,
    )
    return [_as_one(with_speakers(cues))._replace(start=0)]


def has_unknown_times(lines: list[str]) -> bool:
    """Whether it is markup, or has times in a layout that is not read."""
    is_xml = lines[0].lstrip().startswith("<?xml")
    timed = sum(bool(_OTHER_TIME.match(x)) or len(_FIELD_TIME.findall(x[:500])) > 1 for x in lines)
    has_timecodes = sum(bool(_OTHER_TIME.match(line)) for line in lines[:10]) > 1
    return is_xml or has_timecodes or timed >= max(2, _MOST * (len(lines) - 1))


def read_plain(file: TranscriptFile) -> list[Cue]:
    whole = Cue(f"{file.path}:1", 0, None, file.text)
    if ":" not in file.text and "\uff1a" not in file.text:
        return [whole]
    text = _STAMP_IN_TEXT.sub(" ", file.text)
    lines = [whole._replace(text=line) for line in text.split("\n") if line.strip()]
    return [_as_one(with_speakers(lines)) if is_dialogue(lines) else whole._replace(text=text)]
