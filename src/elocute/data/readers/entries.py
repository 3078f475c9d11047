"""What the readers share: an entry's keys, and where its audio is."""

import math
import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elocute.data.example import Example, Problem, clean_text
from elocute.files import is_text

Entries = Iterator[Example | Problem]
AUDIO_KEYS = (
    *("audio_filepath", "audio_path", "audio_file", "audio", "path", "wav_filename"),
    *("file_name", "filename", "file_path", "filepath", "file", "wav"),
)
TEXT_KEYS = ("text", "transcript", "transcription", "sentence")
LABEL_KEYS = ("label", "class", "category")
SPEAKER_KEYS = ("speaker", "speaker_id", "client_id")


@dataclass(frozen=True)
class ReadOptions:
    root: Path | None = None
    allow_commands: bool = False
    text_keys: tuple[str, ...] = TEXT_KEYS

    @property
    def wants_labels(self) -> bool:
        """Whether each example's text is a class, and not a transcript."""
        return self.text_keys != TEXT_KEYS


def _spellings(name: str) -> Iterator[str]:
    yield name
    plain = os.path.expanduser(name.strip().replace("\\", "/"))  # noqa: PTH111
    yield plain
    if not plain.isascii():  # macOS stores accents apart from their letters
        yield from (unicodedata.normalize(form, plain) for form in ("NFC", "NFD"))


class Locator:
    """Looks under the root, beside the manifest, then in the working directory."""

    def __init__(self, manifest: Path, options: ReadOptions) -> None:
        beside = manifest.absolute().parent
        folders = (options.root, beside, Path.cwd(), beside / "clips")  # Common Voice's
        self._folders = [f"{folder}/" for folder in dict.fromkeys(folders) if folder]
        self._where = f"under {options.root}, " if options.root else ""

    def __call__(self, name: str) -> str:
        # With strings: pathlib would take half of the time that a large manifest needs.
        for spelling in _spellings(name):
            for folder in ("",) if spelling.startswith("/") else self._folders:
                if os.path.isfile(folder + spelling):  # noqa: PTH113
                    return folder + spelling
        where = f" {self._where}beside the manifest or in the working directory"
        raise ValueError(
            f"there is no audio file {name}{'' if name.startswith('/') else where}; correct the "
            "path or remove the entry"
        )


def string_of(entry: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    for key in keys:
        if key in entry:
            break
    else:
        raise ValueError(f'"{keys[0]}" is missing; the entry has {", ".join(entry) or "no keys"}')
    value = entry[key]
    if key not in TEXT_KEYS + AUDIO_KEYS:  # a label, which pandas may have made a float
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        value = str(value) if isinstance(value, int) else value
    if not isinstance(value, str):
        raise ValueError(f'"{key}" should be a string in quotes, not {str(value)[:40]}')
    if "\0" in value or not (key in AUDIO_KEYS or is_text(value)):
        raise ValueError(f'"{key}" holds a NUL, or a \\u escape that is no character; remove it')
    return value


def seconds_of(entry: Mapping[str, Any], key: str) -> float | None:
    if entry.get(key) in (None, ""):
        return None
    try:
        value = float(entry[key])
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not 0 <= value < 1e9:
        raise ValueError(f'"{key}" should be seconds, as 1.5, not {entry[key]!r}')
    return value


def _span(entry: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """The entry's offset, if it is a segment of its file, and its listed duration."""
    offset, start, end = (seconds_of(entry, key) for key in ("offset", "start", "end"))
    if None not in (offset, start) and offset != start:
        raise ValueError(f'"offset" is {offset:g} and "start" is {start:g}; keep one')
    offset = start if offset is None else offset
    if end is not None:
        if end <= (offset or 0):
            raise ValueError(f"it ends ({end:g} s) before it starts ({offset or 0:g} s)")
        return offset or 0.0, end - (offset or 0)
    try:
        return offset, seconds_of(entry, "duration")
    except ValueError:
        if offset is not None:
            raise
        return None, None  # the file itself will tell


def example_of(
    entry: Mapping[str, Any], origin: str, locate: Locator, options: ReadOptions
) -> Example:
    offset, duration = _span(entry)
    return Example(
        audio=locate(string_of(entry, AUDIO_KEYS)),
        text=clean_text(string_of(entry, options.text_keys)),
        origin=origin,
        offset=offset or 0.0,
        # Listed durations are often rounded, so one limits the audio only in a segment.
        duration=None if offset is None else duration,
        speaker=next((str(entry[key]) for key in SPEAKER_KEYS if key in entry), None),
        listed_seconds=duration,
    )
