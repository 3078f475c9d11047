"""JSON-lines manifests: an object per line, with NeMo's keys or their usual synonyms."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elocute.data.example import Example, Problem, clean_text
from elocute.errors import ElocuteError
from elocute.files import expand_home, read_lines

_AUDIO_KEYS = ("audio_filepath", "audio_path", "audio", "path")
_TEXT_KEYS = ("text", "transcript", "sentence")
_SPEAKER_KEYS = ("speaker", "speaker_id")
_SAMPLE = '{"audio_filepath": "a.wav", "text": "hello"}'


def read_manifest(path: Path) -> Iterator[Example | Problem]:
    if path.is_dir():
        raise ElocuteError(f"{path} is a folder; give a manifest with lines such as {_SAMPLE}")
    folders = (path.absolute().parent, Path.cwd())
    for number, line in read_lines(path):
        if number == 1 and line.lstrip().startswith("["):
            raise ElocuteError(
                f"{path}:1: this is one JSON array; write an object per line, as {_SAMPLE}"
            )
        if line.strip():
            origin = f"{path}:{number}"
            try:
                yield _parse(line, origin, folders)
            except ValueError as error:
                yield Problem(origin, str(error))


def _parse(line: str, origin: str, folders: tuple[Path, ...]) -> Example:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        detail = getattr(error, "msg", "too large").removesuffix(" at")
        raise ValueError(f"not JSON ({detail}); each line should look like {_SAMPLE}") from None
    if not isinstance(entry, dict):
        raise ValueError(f"not a JSON object; each line should look like {_SAMPLE}")
    entry = {key.strip().lower(): value for key, value in entry.items() if value is not None}
    speaker = next((str(entry[key]) for key in _SPEAKER_KEYS if key in entry), None)
    # Listed durations are often rounded, so one limits the audio only where it marks a segment.
    duration = _seconds(entry, "duration") if "offset" in entry else None
    return Example(
        audio=_locate(_string(entry, _AUDIO_KEYS), folders),
        text=clean_text(_string(entry, _TEXT_KEYS)),
        origin=origin,
        offset=_seconds(entry, "offset") or 0.0,
        duration=duration,
        speaker=speaker,
    )


def _string(entry: dict[str, Any], keys: tuple[str, ...]) -> str:
    key = next((key for key in keys if key in entry), None)
    if key is None:
        raise ValueError(f'"{keys[0]}" is missing; the line has {", ".join(entry) or "no keys"}')
    value = entry[key]
    if not isinstance(value, str):
        raise ValueError(f'"{key}" should be a string in quotes, not {str(value)[:40]}')
    if any("\ud800" <= character <= "\udfff" for character in value) or "\0" in value:
        raise ValueError(f'"{key}" has a \\u escape that is no character; write it as UTF-8')
    return value


def _seconds(entry: dict[str, Any], key: str) -> float | None:
    if key not in entry:
        return None
    try:
        value = float(entry[key])
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not 0 <= value < 1e9:
        raise ValueError(f'"{key}" should be seconds, as 1.5, not {entry[key]!r}')
    return value


def _locate(name: str, folders: tuple[Path, ...]) -> str:
    """A relative path is looked for beside the manifest, then in the working directory."""
    for spelling in dict.fromkeys((name, name.strip().replace("\\", "/"))):
        for folder in folders:
            try:
                path = folder / expand_home(spelling)
                if path.is_file():
                    return str(path)
            except OSError:  # too long a name
                continue
    where = "" if Path(name).is_absolute() else " beside the manifest or in the working directory"
    raise ValueError(f"there is no audio file {name}{where}; correct the path or remove the line")
