"""Files that list utterances: NeMo's, MLPerf's and Lhotse's JSON, and tables.

JSON may be lines, an array, or an object that holds the entries, as SpeechBrain's is. NeMo's
`_skipme` is honoured. An entry may list timed `segments` in place of a text, as GigaSpeech's do. Of
each item of MLPerf's JSON, the last of its `files` is used. Of LJSpeech, the normalised text is
used.

A table's separator is a tab, comma, semicolon or bar. Its header may have any case and order, and
up to 19 rows above it. In a TSV file a quote is text unless it encloses the whole field. Of a
workbook, the first sheet that has the columns is read.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from elocute.data.corpus.problems import problem_of
from elocute.data.corpus.readers import lhotse
from elocute.data.corpus.readers.base import CorpusPath, Reader
from elocute.data.corpus.readers.columns import Columns, names_by_role
from elocute.data.corpus.readers.entries import (
    PART_ENTRIES,
    TEXT_KEYS,
    Entries,
    Locator,
    Part,
    Parts,
    ReadOptions,
)
from elocute.data.corpus.readers.transcripts.examples import cue_examples
from elocute.data.corpus.readers.transcripts.formats import spoken_cues
from elocute.data.corpus.readers.transcripts.segments import segments_in
from elocute.data.example import Example, Problem, clean_text
from elocute.data.formats.json_entries import (
    Entry,
    entries_within,
    first_character,
    is_json_lines,
    parse_lines,
    read_json_entries,
)
from elocute.data.formats.tables import column_name, is_workbook, read_table, unquoted
from elocute.data.formats.values import is_true
from elocute.data.listing import is_recording
from elocute.io.text import read_lines

SAMPLE = '{"audio_filepath": "a.wav", "text": "hello"}'
_PART_CHARACTERS = 2**24
_OPTIONAL_ROLES = ("start", "end", "duration", "speaker", "channel")


def _mlperf_entry(item: dict[str, Any]) -> dict[str, Any]:
    """The files are one utterance at several speeds; the reference reads the last."""
    if not item.keys() & TEXT_KEYS:
        raise ValueError(f'"transcript" is missing; the item has {", ".join(item)}')
    return {**item, "audio": item["files"][-1]["fname"], "duration": item.get("original_duration")}


def _entries_in(entry: Entry, columns: Columns) -> list[Entry]:
    """Those that it only wraps, or else itself."""
    _, values = entry
    if not any(isinstance(value, dict | list) for value in values.values()):
        return [entry]
    inner = entries_within(*entry)
    is_wrapper = not (columns.has(values, "audio") or columns.has(values, "text"))
    return inner if is_wrapper and inner and columns.has(inner[0][1], "audio") else [entry]


def _unwrapped(items: Iterable[Entry | Problem], columns: Columns) -> Iterator[Entry | Problem]:
    for item in items:
        yield from [item] if isinstance(item, Problem) else _entries_in(item, columns)


def _examples_in(origin: str, entry: dict[str, Any], columns: Columns, locate: Locator) -> Entries:
    """An entry may list its recording's segments in place of a text, as GigaSpeech's do."""
    entry = _mlperf_entry(entry) if isinstance(entry.get("files"), list) else entry
    audio, options = locate(columns.string(entry, "audio")), columns.options
    has_text = "text" in entry or columns.has(entry, "text")
    if not has_text and (cues := segments_in(entry, origin, options)):
        yield from cue_examples(spoken_cues(cues, is_captioned=False), audio, options.time_unit)
    else:
        yield columns.example(entry, origin, audio)


def examples_of(items: Iterable[Entry | Problem], path: Path, options: ReadOptions) -> Entries:
    columns = Columns(path, options)
    locate = Locator(path, options)
    for item in _unwrapped(items, columns):
        if isinstance(item, Problem):
            yield item
            continue
        origin, entry = item
        try:
            if "supervisions" in entry or "tracks" in entry:
                yield from lhotse.examples_of(entry, origin, locate, columns)
            elif not is_true(entry.get("_skipme")):  # NeMo's mark
                yield from _examples_in(origin, entry, columns, locate)
        except ValueError as error:
            yield problem_of(origin, error)
        except (KeyError, IndexError, TypeError, AttributeError):
            yield Problem(origin, "this is not a whole MLPerf item or Lhotse cut; write it again")


def _read_lines(path: Path, lines: list[tuple[int, str]], options: ReadOptions) -> Entries:
    return examples_of(parse_lines(path, lines, SAMPLE), path, options)


def _runs(lines: Iterator[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    run = []
    characters = 0
    for line in lines:
        if line[1].strip():
            run.append(line)
            characters += len(line[1])
        if len(run) == PART_ENTRIES or characters > _PART_CHARACTERS:
            yield run
            run, characters = [], 0
    if run:
        yield run


class JsonReader(Reader):
    """JSON lines, a JSON array, or an object that holds the entries."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        if corpus.is_folder or is_workbook(corpus.path):
            return False
        has_suffix = re.search(r"\.jsonl?(\.gz)?$", corpus.path.name, re.I)
        return bool(has_suffix) or first_character(corpus.path) in "{["

    def read(self, corpus: CorpusPath) -> Parts:
        path = corpus.path
        if not is_json_lines(path):
            yield from examples_of(read_json_entries(path, SAMPLE), path, corpus.options)
            return
        for lines in _runs(read_lines(path)):
            yield Part(functools.partial(_read_lines, path, lines, corpus.options), len(lines))


def _ljspeech_audio(name: str, locate: Locator) -> str:
    if is_recording(name):
        return locate(name)
    for suffix in (".wav", ".flac"):
        with contextlib.suppress(ValueError):
            return locate(name + suffix)
    return locate(f"{name}.wav")  # for its message


class LjSpeechReader(Reader):
    """`id|text|normalised text`, with no header and no quoting."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        if corpus.is_folder or corpus.path.suffix.lower() not in (".csv", ".txt"):
            return False
        lines = (line for _, line in read_lines(corpus.path) if line.strip())
        first = [line.split("|") for line in itertools.islice(lines, 3)]
        if not first or not all(len(cells) > 1 and not any(cells[3:]) for cells in first):
            return False
        audio_names = names_by_role(corpus.options)["audio"]
        has_header = any(column_name(cell) in audio_names for cells in first for cell in cells)
        return not has_header and "," not in first[0][0] and "\t" not in first[0][0]

    def read(self, corpus: CorpusPath) -> Entries:
        folder = corpus.path.absolute().parent
        locate = Locator(corpus.path, corpus.options, [folder / "wavs", folder / "wav"])
        for number, line in read_lines(corpus.path):
            origin = f"{corpus.path}:{number}"
            name, *texts = (cell.strip() for cell in line.split("|"))
            if name.startswith('"') or '""' in line:  # a spreadsheet has saved it
                name, *texts = map(unquoted, (name, *texts))
            if not (name or any(texts)):
                continue
            if not texts or any(texts[2:]):
                reason = "it has too many bars, or none; write id|text|normalised text"
                yield Problem(origin, reason, is_minor=True)
                continue
            try:
                audio = _ljspeech_audio(name, locate)
            except ValueError as error:
                yield problem_of(origin, error)
                continue
            del texts[2:]
            # Other programs put the speaker's number after the text.
            has_speaker = len(texts) == 2 and texts[1].isdecimal() and not texts[0].isdecimal()
            speaker = texts.pop() if has_speaker else None
            yield Example(audio, clean_text(texts[-1] or texts[0]), origin, speaker=speaker)


class TableReader(Reader):
    """A workbook, CSV or TSV. It takes any file that no other reader does."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not corpus.is_folder

    def read(self, corpus: CorpusPath) -> Entries:
        names = names_by_role(corpus.options)
        required = (
            [names["audio"], names["text"]] if corpus.options.needs_text else [names["audio"]]
        )
        optional = [x for role in _OPTIONAL_ROLES for x in names[role]]
        cure = "name the columns with data.columns.audio=NAME and data.columns.text=NAME"
        rows = read_table(corpus.path, required, optional, cure)
        return examples_of(rows, corpus.path, corpus.options)
