"""The files under a folder, and which of them are recordings."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from elocute.io.urls import Url
from elocute.runtime.credentials import hide
from elocute.runtime.errors import ElocuteError

_AUDIO = """wav wave w64 rf64 bwf flac ogg oga opus spx mp3 mp2 mpga m4a m4b aac mka weba wma aif
aiff aifc au snd caf sph nist amr awb 3ga ac3 eac3 dts ape wv tta mpc shn voc dss ra"""
_VIDEO = """mp4 m4v mov qt mkv webm avi wmv asf flv f4v 3gp 3g2 mpg mpeg vob ts mts m2ts m2t mxf ogv
rm rmvb dv wtv nut"""
SUFFIXES = frozenset(f".{suffix}" for suffix in (_AUDIO + " " + _VIDEO).split())


def files_under(folder: Path, on_folder: Callable[[Path], None] = lambda _: None) -> list[Path]:
    """Every file, in a fixed order. Hidden ones, such as macOS's `._` files, are left out."""
    if isinstance(folder, Url):
        on_folder(folder)
        below = len(folder.parts)
        remote = folder.files_below()
        return sorted(x for x in remote if not any(name[0] == "." for name in x.parts[below:]))
    files = []
    seen = {folder.resolve()}
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        on_folder(current)
        with os.scandir(current) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    continue
                path = current / entry.name
                if not entry.is_dir():
                    files.append(path)
                elif path.resolve() not in seen:  # links may form a loop
                    seen.add(path.resolve())
                    waiting.append(path)
    return sorted(files)


def is_recording(name: str | Path) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES  # noqa: PTH122


def is_video(path: Path) -> bool:
    return path.suffix.lower()[1:] in _VIDEO.split()


def recordings_among(files: list[Path]) -> list[Path]:
    return list(filter(is_recording, files))


def recordings_at(names: Sequence[str]) -> list[str]:
    """A folder stands for all the recordings under it."""
    recordings = []
    for name in names:
        if not name or not Path(name).is_dir():
            recordings.append(hide(name))
        elif within := recordings_among(files_under(Path(name))):
            recordings += map(str, within)
        else:
            raise ElocuteError(f"{name} holds no audio files")
    return recordings
