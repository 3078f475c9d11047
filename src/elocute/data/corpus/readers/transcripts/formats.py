"""The formats of transcripts, and telling them apart. What a file holds counts before its name.

What a file holds decides its format, so a `.txt` file may be in any of these. `data.format`
overrules the guess. A file with times in any other layout is refused, and so is other XML.

- `srt`, `vtt`, `sbv`, `ass`, `ssa`, `ttml`, `sami`: each cue is an utterance, without its styling.
- `whisper-json`: the segments of Whisper, whisper.cpp, WhisperX, OpenAI's API or transformers. Any
  list with a start, an end and a text will do. With only timed words, it is read as CTM is.
- `whisper-console`: those programs' printed lines, such as `[00:01.000 --> 00:02.500] text`.
- `whisper-tsv`: Whisper's TSV or whisper.cpp's CSV, whose header names a start, an end and a text.
- `audacity`: Audacity's labels and HTK's `.lab`. Labels of a single point are left out, with a
  warning.
- `stm`: each line is an utterance.
- `ctm`: the words between two pauses of 0.4 s are an utterance. One that would last over 20 s is
  cut at a shorter pause.
- `chat`: each utterance that has a bullet.
- `textgrid`, `elan`: each interval that has text. Tiers are taken for speakers. If one covers
  another, as words do phones, `data.tiers` must say which to read.
- `lrc`: the text up to the next time. Times in whole seconds are too rough to cut at, so such a
  file is one text, without its times and names.
- `text`: the whole file.

In labels, tables and JSON, whole numbers are read as seconds, milliseconds, samples or HTK's units:
the first of these by which they fit the recording. `data.time_unit` overrules that.
"""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from elocute.data.corpus.readers.entries import ReadOptions
from elocute.data.corpus.readers.transcripts import captions, chat, lines, nist, segments, tiers
from elocute.data.corpus.readers.transcripts.cues import Cue, TranscriptFile
from elocute.data.corpus.readers.transcripts.markup import is_speech, tidied, with_sounds_as_tags
from elocute.data.corpus.readers.transcripts.repeats import without_lingering
from elocute.data.corpus.readers.transcripts.speakers import with_speakers
from elocute.data.example import clean_text
from elocute.data.formats.json_entries import MOST_CHARACTERS
from elocute.io.text import read_blocks, read_text
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

PLAIN = "text"
JSON = "whisper-json"
TABLE = "whisper-tsv"
_HEAD_CHARACTERS = 2**16
_HEAD_LINES = 200


class Format(NamedTuple):
    read: Callable[[TranscriptFile], list[Cue]]
    suffixes: tuple[str, ...]
    shows_in: Callable[[list[str]], bool] = lambda _: False  # its first lines that are not blank
    is_captioned: bool = False  # its text may hold speakers' names and descriptions of sounds
    has_any_unit: bool = False  # its times need not be seconds


def _opens_with(pattern: str) -> Callable[[list[str]], bool]:
    return lambda first: bool(re.match(pattern, "".join(first[:8]).lstrip(), re.I))


def _of_pysubs2(kind: str, suffixes: tuple[str, ...], opening: str) -> Format:
    read = functools.partial(captions.read_with_pysubs2, kind)
    return Format(read, suffixes, _opens_with(opening), is_captioned=True)


_XML = r"(<\?xml[^>]*>\s*)?"
# In the order in which they are tried.
FORMATS = {
    JSON: Format(segments.read_json, (".json", ".json3", ".jsonl"), segments.is_json, True, True),
    "textgrid": Format(tiers.read_textgrid, (".textgrid",), _opens_with('File type = "ooText')),
    "elan": Format(tiers.read_elan, (".eaf",), _opens_with(f"{_XML}<ANNOTATION_DOCUMENT")),
    "ssa": _of_pysubs2("ssa", (".ssa",), r"\[Script Info\].*v4\.00(?!\+)"),
    "ass": _of_pysubs2("ass", (".ass",), r"\[Script Info\]"),
    "ttml": _of_pysubs2("ttml", (".ttml", ".dfxp"), rf"{_XML}<tt\b"),
    "sami": _of_pysubs2("sami", (".smi",), "<SAMI>"),
    "chat": Format(chat.read_chat, (".cha",), chat.is_chat),
    "srt": Format(captions.read_srt, (".srt",), captions.is_srt, True),
    "vtt": Format(captions.read_srt, (".vtt",), is_captioned=True),
    "sbv": Format(captions.read_sbv, (".sbv",), captions.is_sbv, True),
    TABLE: Format(segments.read_table, (".tsv", ".csv"), is_captioned=True, has_any_unit=True),
    "ctm": Format(nist.read_ctm, (".ctm",), nist.is_ctm),
    "stm": Format(nist.read_stm, (".stm",), nist.is_stm),
    "audacity": Format(lines.read_labels, (), lines.is_labels, True, True),
    "whisper-console": Format(lines.read_console, (), lines.is_console, True),
    "lrc": Format(lines.read_stamped, (".lrc",), lines.is_stamped, True),
    PLAIN: Format(lines.read_plain, ()),
}
_BY_SUFFIX = {suffix: name for name, kind in FORMATS.items() for suffix in kind.suffixes}
# A manifest may have these too.
SHARED_SUFFIXES = (*FORMATS[JSON].suffixes, *FORMATS[TABLE].suffixes)
TIMED_SUFFIXES = tuple(suffix for suffix in _BY_SUFFIX if suffix not in SHARED_SUFFIXES)


def _first_lines(text: str) -> list[str]:
    head = tidied(text[:_HEAD_CHARACTERS]).split("\n")
    return [line for line in head if line.strip()][:_HEAD_LINES]


def _shown_format(first: list[str], options: ReadOptions) -> str | None:
    for name, kind in FORMATS.items() if first else ():
        if segments.is_table(first, options) if name == TABLE else kind.shows_in(first):
            return name
    return None


def format_of(file: TranscriptFile) -> str:
    if file.options.format in FORMATS:
        return file.options.format
    first = _first_lines(file.text)
    by_suffix = _BY_SUFFIX.get(file.path.suffix.lower())
    if by_suffix in ("stm", "ctm"):  # a speaker's number may pass for a time
        return by_suffix
    if name := _shown_format(first, file.options) or by_suffix:
        return name
    if first and lines.has_unknown_times(first):
        raise ElocuteError(
            f"{file.path}:1: it seems to hold times or markup, in a layout that is not known; save "
            f"it as SRT or, if all of it is spoken, set data.format={PLAIN}"
        )
    return PLAIN


def transcript_at(path: Path, options: ReadOptions) -> TranscriptFile:
    return TranscriptFile(path, read_text(path, MOST_CHARACTERS), options)


def is_transcript(path: Path, options: ReadOptions) -> bool:
    """Whether a file that might be anything, such as a manifest, is in one of these formats."""
    if path.suffix.lower() in TIMED_SUFFIXES:
        return True
    try:
        head = next(read_blocks(path), "")
        if (name := _shown_format(_first_lines(head), options)) != JSON:
            return name is not None
        if segments.begins_a_manifest(head):  # which may be far too large to be read whole
            return False
        document = segments.json_document(transcript_at(path, options))
        return segments.is_of_one_recording(document, path, options)
    except ElocuteError:  # whoever reads it will say so
        return False


def spoken_cues(cues: list[Cue], is_captioned: bool) -> list[Cue]:
    """With only what is said in them, and without those in which nothing is."""
    if is_captioned:
        cues = without_lingering(with_speakers(cues))
        cues = [cue._replace(text=with_sounds_as_tags(cue.text)) for cue in cues]
    cleaned = (cue._replace(text=clean_text(cue.text)) for cue in cues)
    return [cue for cue in cleaned if is_speech(cue.text)]


def cues_of(file: TranscriptFile, name: str) -> list[Cue]:
    cues = FORMATS[name].read(file._replace(text=tidied(file.text)))
    if name == PLAIN:  # an empty one teaches silence
        return [cue._replace(text=clean_text(cue.text)) for cue in cues]
    if file.options.wants_labels:  # `[music]` is a class like any other
        return [cue._replace(text=clean_text(cue.text)) for cue in cues if cue.text.strip()]
    if not (spoken := spoken_cues(cues, FORMATS[name].is_captioned)):
        log.warning("%s: nothing in it is speech, so it gives no utterance", file.path)
    return spoken


def spoken_texts(path: Path, options: ReadOptions) -> list[str]:
    """Those of a transcript, which needs no recording for this."""
    file = transcript_at(path, options)
    return [cue.text for cue in cues_of(file, format_of(file))]
