"""The files under a folder, and which of them are recordings."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from elocute.data.formats import telephone
from elocute.io.urls import Url, is_url
from elocute.runtime.credentials import hide
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_AUDIO = """wav wave w64 rf64 bwf flac ogg oga opus spx mp3 mp2 mpga m4a m4b aac mka weba wma aif
aiff aifc au snd caf sph nist amr awb 3ga ac3 eac3 dts ape wv tta mpc shn voc dss ra wav16 wav49"""
_VIDEO = """mp4 m4v mov qt mkv webm avi wmv asf flv f4v 3gp 3g2 mpg mpeg vob ts mts m2ts m2t mxf ogv
rm rmvb dv wtv nut"""
SUFFIXES = frozenset(f".{x}" for x in (*_AUDIO.split(), *_VIDEO.split(), *telephone.SUFFIXES))
# What tools leave beside recordings, which holds neither sound nor a transcript.
TOOLS_FILES = tuple(
    """.asd .bak .bin .ckpt .cue .db .description .f0 .gz .h5 .htk .ini .jpeg .jpg .lock .log .m3u
    .m3u8 .mat .md .md5 .mfc .mid .npy .npz .part .pdf .pfsx .phn .pk .pkf .pkl .png .pt .py
    .reapeaks .rttm .sfk .sha256 .webp .wrd .xml .xmp .yaml .zip""".split()
)
_TEXTS = ".cha .csv .ctm .eaf .json .jsonl .lab .srt .stm .textgrid .tsv .txt .vtt".split()
_NOTE_NAMES = ("readme", "licence", "license", "copying", "credits")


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


def stems_of(name: str) -> Iterator[str]:
    """`a.b.c` -> `a.b`, `a`."""
    while name := name.rpartition(".")[0]:
        yield name


def may_be_data(file: Path) -> bool:
    """False for a README, a picture and the like."""
    name = file.name.lower()
    return not (name.endswith(TOOLS_FILES) or name.startswith(_NOTE_NAMES))


def may_be_sound(file: Path) -> bool:
    return may_be_data(file) and file.suffix.lower() not in _TEXTS


def note_passed_over(
    folder: Path, files: Iterable[Path], why: str = "known as recordings", warns: bool = True
) -> None:
    """Counts the files that are not read, and names a few of each suffix."""
    by_suffix: dict[str, list[str]] = {}
    for file in files:
        by_suffix.setdefault(file.suffix.lower(), []).append(file.name)
    kinds = [
        ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} like it"
        for names in by_suffix.values()
    ]
    if kinds:
        count = sum(map(len, by_suffix.values()))
        names = ", ".join(kinds[:10])
        message = f"{folder}: {count:,} file(s) are passed over, as they are not {why}: {names}"
        # A file's name need not be UTF-8.
        message = message.encode(errors="backslashreplace").decode()
        log.log(logging.WARNING if warns else logging.INFO, "%s", message)


def refuse_if_all_missing(names: Sequence[str]) -> None:
    """If only some are, the rest are still worth the work."""

    def is_missing(name: str) -> bool:
        may_be_elsewhere = name == "-" or "#" in name or is_url(name)  # `#` names a shard's member
        return not (may_be_elsewhere or os.path.exists(name))  # noqa: PTH110

    if names and all(map(is_missing, names)):
        others = f", nor any of the other {len(names) - 1:,}" if len(names) > 1 else ""
        raise ElocuteError(f"there is no audio file {names[0]}{others}")


def recordings_at(names: Sequence[str]) -> list[str]:
    """A folder stands for all the recordings under it."""
    recordings = []
    for name in names:
        if not name or not Path(name).is_dir():
            recordings.append(hide(name))
            continue
        files = files_under(Path(name))
        others = [file for file in files if not is_recording(file)]
        note_passed_over(Path(name), others, warns=any(map(may_be_sound, others)))
        if len(others) == len(files):
            raise ElocuteError(f"{name} holds no audio files")
        recordings += map(str, recordings_among(files))
    return recordings
