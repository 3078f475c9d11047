"""One entry of a manifest or a table -> an example.

Audio is looked for under `data.root`, beside the manifest, in the working directory, and then in
`clips/` beside the manifest. Its path may have backslashes, accents in either Unicode form, and
SpeechBrain's `$data_root`. It may be an object, as `{"path": "a.wav", "start_time": 1, "end_time":
2}`.

A time is written as `62.5`, `62,5` or `1:02.5`. It is in seconds, unless a `duration` beside it
shows that it is in samples or milliseconds. In a table, an empty start is 0. Without a start the
whole file is read, since listed durations are often rounded. A channel is a number from 0, `A` or
`B`, or `left` or `right`.

A value in quotes means what it means without them, so `"1.5"` is a time, and `"false"` and `"null"`
are no text in `_skipme` or `speaker`.

A column that looks like a time or a channel and is not used gets a warning, which
`data.columns.ignore` ends. There is none if the audio is as long as those times say, since they
then describe the recording that the clip was cut from. Where the audio is inside the table or the
shard, such columns are used only if you name them.
"""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from elocute.data.audio.reading import probe
from elocute.data.corpus.problems import OddEntry, problem_of
from elocute.data.corpus.readers.entries import AUDIO_KEYS, TEXT_KEYS, ReadOptions
from elocute.data.corpus.readers.lookalikes import LOOKS_LIKE, advice_on
from elocute.data.example import Example, Problem, clean_text
from elocute.data.formats.tables import column_name
from elocute.data.formats.values import flattened, is_null, name_in, number_in, value_at
from elocute.io.text import is_text
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_MORE_TEXT_KEYS = ("wrd", "words", "normalized_text", "raw_transcription", "raw_text")
_NESTED_AUDIO_KEYS = ("audio.path", "audio.src", "audio.url", "audio.file", "data.audio")
_USUAL = {
    "audio": (*AUDIO_KEYS, "wav_path", "wav_file", *_NESTED_AUDIO_KEYS),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id", "speaker.id", "speaker.name"),
    "start": ("offset", "start", "audio.offset", "audio.start", "audio.start_time"),
    "end": ("end", "stop", "audio.end", "audio.end_time"),
    "duration": ("duration", "audio.duration"),
    "channel": ("channel", "channel_selector", "audio.channel"),
    "language": ("language", "lang", "locale", "source_lang"),
}
_SPAN_ROLES = ("start", "end", "channel")
_KEPT_ROLES = ("speaker", "language")  # their columns stay among the fields, under other names
_CHANNEL_NAMES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_LONGEST_FIELD = 200  # characters, of one that is kept with its example
_LOWEST_RATE = 4000
_MOST_LAYOUTS = 64
_LONG = 300  # for an utterance, if these are seconds


def string_of(entry: Mapping[str, Any], keys: Sequence[str], may_be_number: bool = False) -> str:
    """A label may be a number, which pandas may have made a float."""
    present = [key for key in keys if key in entry]
    if not present:
        raise ValueError(f'"{keys[0]}" is missing; the entry has {", ".join(entry) or "no keys"}')
    key = next((key for key in present if entry[key] is not None), present[0])
    value = entry[key]
    if value is None:
        raise OddEntry(f'"{key}" is null; fill it in, or remove the entry')
    if may_be_number:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        value = str(value) if isinstance(value, int) else value
    if not isinstance(value, str):
        raise ValueError(f'"{key}" should be a string in quotes, not {str(value)[:40]}')
    if "\0" in value or not (key.rpartition(".")[2] in AUDIO_KEYS or is_text(value)):
        raise ValueError(f'"{key}" holds a NUL, or a \\u escape that is no character; remove it')
    return value


def time_of(entry: Mapping[str, Any], key: str | None) -> float | None:
    if key is None or is_null(value := entry.get(key)):
        return None
    if not 0 <= (time := number_in(value)) < 1e12:
        raise OddEntry(f'"{key}" is {value!r}; it should be seconds, as 1.5')
    return time


def length_between(start: float, end: float) -> float:
    if end <= start:
        raise OddEntry(f"it starts at {start:g} s and ends at {end:g} s; correct it or remove it")
    return end - start


def channel_of(value: object) -> int | None:
    """Raises KeyError for what names no channel."""
    name = str(value).strip().lower().removesuffix(".0")
    if is_null(value) or name == "average":
        return None
    return int(name) if name.isdecimal() and len(name) < 4 else _CHANNEL_NAMES[name]


def names_by_role(options: ReadOptions) -> dict[str, tuple[str, ...]]:
    """The names that each part of an example may go by, the likeliest first."""
    labels = options.wants_labels
    usual = _USUAL | {"text": options.text_keys if labels else (*TEXT_KEYS, *_MORE_TEXT_KEYS)}
    ignored = set(map(column_name, options.columns["ignore"]))
    named = {role: list(map(column_name, options.columns[role])) for role in usual}
    named["audio"] += [f"{name}.path" for name in named["audio"]]
    return {
        role: tuple(named[role]) or tuple(name for name in names if name not in ignored)
        for role, names in usual.items()
    }


def is_brief(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_FIELD
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


class Columns:
    """Reads the entries of one file. Each may have keys of its own."""

    def __init__(self, source: object, options: ReadOptions, holds_clips: bool = False) -> None:
        """If it `holds_clips`, its times are those of recordings that they were cut from."""
        self.options = options
        self._holds_clips = holds_clips
        self._dotted = [x.lower() for names in options.columns.values() for x in names if "." in x]
        self._layouts: set[tuple[str, ...]] = set()  # the keys of the entries so far
        self._unit = options.time_unit  # an entry with no duration has that of the one before
        self._warn = functools.cache(lambda message: log.warning("%s: %s", source, message))  # once
        self.names = names_by_role(options)
        if holds_clips:
            self.names |= {role: () for role in _SPAN_ROLES if not options.columns[role]}
        self.keys_in = functools.lru_cache(maxsize=64)(self._keys_in)
        self._others_in = functools.lru_cache(maxsize=64)(self._other_keys)
        self._rate_of = functools.lru_cache(maxsize=64)(lambda audio: probe(audio).rate)

    def _keys_in(self, keys: tuple[str, ...]) -> dict[str, list[str]]:
        """Those of an entry's keys that play each role."""
        plain = {column_name(key): key for key in reversed(keys)}
        found = {
            role: [plain[x] for x in wanted if x in plain] for role, wanted in self.names.items()
        }
        for role, named in self.options.columns.items():
            if named and role not in ("ignore", "audio", "text") and not found[role]:
                self._warn(f"there is no column {named[0]}, which data.columns.{role} names")
        found["language"] = [key for key in found["language"] if key not in found["text"]]
        return found

    def _warn_of_lookalikes(self, entry: Mapping[str, Any], audio: str) -> None:
        found = self.keys_in(tuple(entry))
        ignored = set(map(column_name, self.options.columns["ignore"]))
        values = {column_name(key): value for key, value in entry.items()}
        unused = {}
        for role, pattern in LOOKS_LIKE.items():
            names = [x for x in values if pattern.fullmatch(x) and x not in ignored]
            is_known = found[role] or (role == "end" and found["start"] and found["duration"])
            if names and not is_known:
                unused[role] = names[0], values[names[0]]
        for message in advice_on(unused, audio, self._holds_clips):
            self._warn(message)

    def _flat(self, entry: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self._dotted:
            return flattened(entry)
        named = {name: x for name in self._dotted if (x := value_at(entry, name)) is not None}
        return flattened({**entry, **named})

    def has(self, entry: Mapping[str, Any], role: str) -> bool:
        return bool(self.keys_in(tuple(self._flat(entry)))[role])

    def string(self, entry: Mapping[str, Any], role: str) -> str:
        return self._string(self._flat(entry), role)

    def _string(self, entry: Mapping[str, Any], role: str) -> str:
        keys = self.keys_in(tuple(entry))[role]
        if role == "text" and not self.options.needs_text and all(entry[x] is None for x in keys):
            return ""
        if not keys:
            raise ValueError(
                f'"{self.names[role][0]}" is missing; the entry has {", ".join(entry) or "no keys"}'
                f". Name the one to read with data.columns.{role}=NAME"
            )
        value = string_of(entry, keys, may_be_number=role == "text")
        if not value.strip() and (role == "audio" or self.options.wants_labels):
            raise OddEntry(f'"{keys[0]}" is empty; fill it in, or remove the entry')
        return value

    def _per_second(self, length: float | None, duration: float | None, audio: str) -> int:
        """How many of the entry's units of time make a second."""
        if self.options.time_unit == "auto" and length and duration:
            ratio = length / duration if length.is_integer() else 1
            if ratio > _LOWEST_RATE:
                self._unit = "samples"
            elif math.isclose(ratio, 1000, rel_tol=0.1):
                self._unit = "milliseconds"
            else:
                self._unit = "seconds"
        if self._unit != "samples":
            return 1000 if self._unit == "milliseconds" else 1
        try:
            return self._rate_of(audio)
        except ElocuteError as error:
            raise ValueError(str(error)) from None

    def _span(
        self, entry: Mapping[str, Any], keys: dict[str, list[str]], audio: str
    ) -> tuple[float | None, float | None]:
        """The entry's offset, if it is a segment of its file, and its listed duration."""
        starts = {key: time for key in keys["start"] if (time := time_of(entry, key)) is not None}
        if len(set(starts.values())) > 1:
            raise ValueError(f"{' and '.join(starts)} differ; keep one")
        start = next(iter(starts.values()), None)
        if start is None and any(entry[key] == "" for key in keys["start"]):
            start = 0.0  # so that its duration counts, as in the table's other rows
        end = time_of(entry, next(iter(keys["end"]), None))
        try:
            duration = time_of(entry, next(iter(keys["duration"]), None))
        except ValueError:
            if start is not None and end is None:
                raise
            duration = None  # the file itself will tell
        if start is None and end is None:
            return None, duration
        start = start or 0.0
        length = None if end is None else end - start
        if keys["duration"] and not duration and self._unit == "auto" and (length or 0) > _LONG:
            raise OddEntry("with no duration, its times' unit is in doubt; set data.time_unit")
        per_second = self._per_second(length, duration, audio)
        start /= per_second
        return start, duration if end is None else length_between(start, end / per_second)

    def _channel(self, entry: Mapping[str, Any], keys: list[str]) -> int | None:
        try:
            return channel_of(entry[keys[0]]) if keys else None
        except KeyError:
            if self.options.columns["channel"]:
                raise OddEntry(f'"{keys[0]}" is no channel; count them from 0') from None
            self._warn(f"the column {keys[0]} is not used where it holds no number, such as 0 or 1")
            return None

    def _other_keys(self, keys: tuple[str, ...]) -> list[str]:
        taken = {key for found in self.keys_in(keys).values() for key in found[:1]}
        taken -= {key for role in _KEPT_ROLES for key in self.keys_in(keys)[role] if key != role}
        return [key for key in keys if key not in taken]

    def other_fields(self, entry: Mapping[str, Any]) -> dict[str, Any] | None:
        others = self._others_in(tuple(entry))
        return {key: entry[key] for key in others if is_brief(entry[key])} or None

    def language(self, entry: Mapping[str, Any]) -> str | None:
        """A number is passed over, since it stands for a name that the entry does not have."""
        values = (entry[key] for key in self.keys_in(tuple(entry))["language"])
        names = (x.strip() for x in values if isinstance(x, str) and not is_null(x))
        return next((name for name in names if not name.isdecimal()), None)

    def example(self, entry: Mapping[str, Any], origin: str, audio: str) -> Example:
        entry = self._flat(entry)
        keys = self.keys_in(layout := tuple(entry))
        if layout not in self._layouts and len(self._layouts) < _MOST_LAYOUTS:
            self._layouts.add(layout)
            self._warn_of_lookalikes(entry, audio)
        offset, duration = self._span(entry, keys, audio)
        speakers = filter(None, (name_in(entry[key]) for key in keys["speaker"]))
        return Example(
            audio=audio,
            text=clean_text(self._string(entry, "text")),
            origin=origin,
            offset=offset or 0.0,
            # Listed durations are often rounded, so one limits the audio only in a segment.
            duration=None if offset is None else duration,
            speaker=next(speakers, None),
            listed_seconds=duration,
            channel=self._channel(entry, keys["channel"]),
            fields=self.other_fields(entry),
            language=self.language(entry),
        )


def json_example(text: str, origin: str, audio: str, columns: Columns) -> Example | Problem:
    """From the JSON file that describes one clip."""
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError):
        entry = None
    if not isinstance(entry, dict):
        return Problem(origin, "its transcript is not a JSON object; write it again")
    try:
        return columns.example(entry, origin, audio)._replace(listed_seconds=None)
    except ValueError as error:
        return problem_of(origin, error)
