"""What the readers share: an entry's keys, and where its audio is."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elocute.data.example import Example, Problem, clean_text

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


class Locator:
    """Looks under the root, beside the manifest, then in the working directory."""

    def __init__(self, manifest: Path, options: ReadOptions) -> None:
        beside = manifest.absolute().parent
        folders = (options.root, beside, Path.cwd(), beside / "clips")  # Common Voice's
        self._folders = [f"{folder}/" for folder in dict.fromkeys(folders) if folder]
        self._where = f"under {options.root}, " if options.root else ""

    def __call__(self, name: str) -> str:
        # With strings: pathlib would take half of the time that a large manifest needs.
        for spelling in (name, os.path.expanduser(name.strip().replace("\\", "/"))):  # noqa: PTH111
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
        raise ValueError(f'"{keys[0]}" is missing; the line has {", ".join(entry) or "no keys"}')
    value = entry[key]
    if key not in TEXT_KEYS + AUDIO_KEYS and isinstance(value, int):  # a label
        return str(value)
    if not isinstance(value, str):
        raise ValueError(f'"{key}" should be a string in quotes, not {str(value)[:40]}')
    if "\0" in value or value.encode(errors="ignore").decode() != value:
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


def example_of(
    entry: Mapping[str, Any], origin: str, locate: Locator, options: ReadOptions
) -> Example:
    offset, start, end = (seconds_of(entry, key) for key in ("offset", "start", "end"))
    if offset is None and start is not None:
        offset = start
    try:
        duration = seconds_of(entry, "duration")
    except ValueError:
        if offset is not None:
            raise
        duration = None  # the file itself will tell
    if start is not None and end is not None:
        if end <= start:
            raise ValueError(f"it ends ({end:g} s) before it starts ({start:g} s)")
        duration = end - start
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
