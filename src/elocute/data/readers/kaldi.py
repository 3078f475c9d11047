"""A Kaldi data folder: `wav.scp` and `text`, and perhaps `segments` and `utt2spk`."""

import functools
import re
import subprocess
from pathlib import Path
from typing import BinaryIO, NamedTuple

from elocute.data.audio import member
from elocute.data.cache import cache_path, kept_file, stamp
from elocute.data.example import Example, Problem, clean_text
from elocute.data.readers.base import CorpusPath, Reader
from elocute.data.readers.entries import Entries, Locator, ReadOptions, seconds_of
from elocute.errors import ElocuteError
from elocute.files import read_lines


class KeyedLine(NamedTuple):
    value: str
    origin: str


def read_keyed(path: Path) -> dict[str, KeyedLine]:
    """Reads a file in which each line is a key and a value."""
    lines: dict[str, KeyedLine] = {}
    for number, line in read_lines(path):
        if line.strip():
            key, *rest = line.split(None, 1)
            if key in lines:
                raise ElocuteError(
                    f"{path}:{number}: {key} is on {lines[key].origin} too; keep one"
                )
            lines[key] = KeyedLine("".join(rest).strip(), f"{path}:{number}")
    return lines


def _output_of(command: str, listing: Path) -> str:
    """Runs once; the audio is kept until the listing changes."""

    def run(file: BinaryIO) -> None:
        done = subprocess.run(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-200:]
            raise ValueError(f"the command failed with status {done.returncode}: {said}")

    key = stamp(listing.resolve()), str(Path.cwd()), command
    return str(kept_file(cache_path("commands", *key), run))


def _in_archive(path: str, start: int) -> str:
    with Path(path).open("rb") as file:
        file.seek(start)
        head = file.read(8)
    if head[:4] != b"RIFF":
        raise ValueError(f"{path} has no WAV file at byte {start}")
    return member(path, start, 8 + int.from_bytes(head[4:], "little"), "audio.wav")


def _segment(line: str) -> tuple[str, float, float | None]:
    parts = line.split()
    if len(parts) != 3:
        raise ValueError("a line of `segments` reads: utterance recording start end")
    recording, start_text, end_text = parts
    start = seconds_of({"start": start_text}, "start") or 0.0
    end = None if re.fullmatch(r"-1(\.0*)?", end_text) else seconds_of({"end": end_text}, "end")
    if end is not None and end <= start:
        raise ValueError(f"it ends ({end:g} s) before it starts ({start:g} s)")
    return recording, start, None if end is None else end - start


def _read_folder(folder: Path, options: ReadOptions) -> Entries:
    listing = folder / "wav.scp"
    recordings = read_keyed(listing)
    texts = read_keyed(folder / "text")
    segments, speakers = (
        read_keyed(path) if path.exists() else {}
        for path in (folder / "segments", folder / "utt2spk")
    )
    locate = Locator(listing, options)

    @functools.lru_cache(maxsize=16)
    def audio_of(recording: str) -> str:
        if recording not in recordings:
            raise ValueError(f"{recording} is not in {listing}; add it there")
        source, origin = recordings[recording]
        if source.endswith("|") and not options.allow_commands:
            raise ElocuteError(
                f"{origin} is a shell command. If you trust the file, set "
                "data.allow_commands=true, or give --allow-commands"
            )
        if source.endswith("|"):
            return _output_of(source[:-1], listing)
        archived = re.fullmatch(r"(.+):(\d{1,18})", source)
        return _in_archive(locate(archived[1]), int(archived[2])) if archived else locate(source)

    utterances = segments or recordings
    for name, (line, origin) in utterances.items():
        try:
            if name not in texts:
                raise ValueError(f"{name} is not in {folder / 'text'}; add it there")
            recording, start, duration = _segment(line) if segments else (name, 0.0, None)
            text = clean_text(texts[name].value)
            speaker = speakers[name].value if name in speakers else None
            yield Example(audio_of(recording), text, origin, start, duration, speaker, duration)
        except ValueError as error:
            yield Problem(origin, str(error))
    for name, (_, origin) in texts.items():
        if name not in utterances:
            where = "segments" if segments else "wav.scp"
            yield Problem(origin, f"{name} is not in {where}; add it there, or remove the line")


class KaldiReader(Reader):
    """Takes the folder, or its `wav.scp`."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return corpus.path.name == "wav.scp" or (corpus.path / "wav.scp").exists()

    def read(self, corpus: CorpusPath) -> Entries:
        folder = corpus.path if corpus.path.is_dir() else corpus.path.parent
        return _read_folder(folder, corpus.options)
