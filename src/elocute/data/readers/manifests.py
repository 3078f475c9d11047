"""Files that list utterances: NeMo's, MLPerf's and Lhotse's JSON, and tables."""

import re
from collections.abc import Iterator
from typing import Any

from elocute.data.example import Example, Problem
from elocute.data.json_entries import first_character, read_json_entries
from elocute.data.readers.base import CorpusPath, Reader
from elocute.data.readers.entries import (
    AUDIO_KEYS,
    SPEAKER_KEYS,
    TEXT_KEYS,
    Entries,
    Locator,
    ReadOptions,
    example_of,
    seconds_of,
)
from elocute.data.tables import read_table

_SAMPLE = '{"audio_filepath": "a.wav", "text": "hello"}'
_SUPERVISION_KEYS = ("text", "speaker", "duration")
_TIMES = ("duration", "offset", "start", "end")


def _mlperf_entry(item: dict[str, Any]) -> dict[str, Any]:
    """The files are one utterance at several speeds; the reference reads the last."""
    if not item.keys() & set(TEXT_KEYS):
        raise ValueError(f'"transcript" is missing; the item has {", ".join(item)}')
    return {**item, "audio": item["files"][-1]["fname"], "duration": item.get("original_duration")}


def _lhotse_entries(cut: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each supervision."""
    recording = cut.get("recording", {})
    sources = recording.get("sources", [])
    if len(sources) != 1 or sources[0]["type"] != "file" or recording.get("transforms"):
        raise ValueError("only cuts of one plain audio file are read; use Lhotse's save_audios()")
    if not cut.get("supervisions"):
        raise ValueError("the cut has no supervision, and so no text; remove it")
    for supervision in cut["supervisions"]:
        start = (seconds_of(cut, "start") or 0.0) + supervision["start"]
        is_whole = not start and supervision["duration"] == recording.get("duration")
        entry = {key: supervision[key] for key in _SUPERVISION_KEYS if key in supervision}
        yield {**entry, "audio": sources[0]["source"], "offset": None if is_whole else start}


def _examples(
    entry: dict[str, Any], origin: str, locate: Locator, options: ReadOptions
) -> list[Example] | list[Problem]:
    try:
        if "supervisions" in entry or "tracks" in entry:
            entries = list(_lhotse_entries(entry))
        else:
            entries = [_mlperf_entry(entry) if "files" in entry else entry]
        return [example_of(utterance, origin, locate, options) for utterance in entries]
    except ValueError as error:
        return [Problem(origin, str(error))]
    except (KeyError, IndexError, TypeError, AttributeError):
        return [Problem(origin, "this is not a whole MLPerf item or Lhotse cut; write it again")]


class JsonReader(Reader):
    """JSON lines, or one JSON array."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        if corpus.path.is_dir():
            return False
        has_suffix = re.search(r"\.jsonl?(\.gz)?$", corpus.path.name, re.I)
        return bool(has_suffix) or first_character(corpus.path) in "{["

    def read(self, corpus: CorpusPath) -> Entries:
        path = corpus.path
        locate = Locator(path, corpus.options)
        for item in read_json_entries(path, _SAMPLE):
            if isinstance(item, Problem):
                yield item
            else:
                origin, entry = item
                yield from _examples(entry, origin, locate, corpus.options)


class TableReader(Reader):
    """CSV or TSV. It takes any file that no other reader does."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not corpus.path.is_dir()

    def read(self, corpus: CorpusPath) -> Entries:
        path = corpus.path
        locate = Locator(path, corpus.options)
        text = corpus.options.text_keys[0]
        columns = {"audio": AUDIO_KEYS, text: corpus.options.text_keys, "speaker": SPEAKER_KEYS}
        for item in read_table(path, columns | {key: (key,) for key in _TIMES}, ("audio", text)):
            if isinstance(item, Problem):
                yield item
                continue
            origin, row = item
            times = {
                key: re.sub(r"^(\d+),(\d+)$", r"\1.\2", row[key]) for key in _TIMES if key in row
            }
            starts = [key for key in ("offset", "start") if key in times]
            if starts and not any(times[key] for key in starts):
                times[starts[0]] = "0"  # so that its duration counts, as in the other rows
            yield from _examples(row | times, origin, locate, corpus.options)
