"""A Kaldi data folder: `wav.scp` and `text`, and perhaps `segments` and `utt2spk`.

A folder has `wav.scp` and `text`, and perhaps `utt2spk` and `segments`, with or without channels.
Paths may start up to four folders above it. WAV in `.ark` files is read in place. Commands run only
with `data.allow_commands=true` or `--allow-commands`. The lists are held in memory while the folder
is indexed.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from elocute.data.audio.contents import Member
from elocute.data.cache.keys import fresh_stamp
from elocute.data.corpus.problems import problem_of
from elocute.data.corpus.readers.base import CorpusPath, Reader
from elocute.data.corpus.readers.columns import channel_of, length_between, time_of
from elocute.data.corpus.readers.entries import Entries, Locator, ReadOptions
from elocute.data.corpus.watching import watch
from elocute.data.example import Example, Problem, clean_text
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError

_PARENTS = 4


class KeyedLine(NamedTuple):
    value: str
    origin: str


def read_keyed(path: Path) -> dict[str, KeyedLine]:
    """Reads a file in which each line is a key and a value."""
    watch(path)
    lines: dict[str, KeyedLine] = {}
    for number, line in read_lines(path):
        if not line.strip():
            continue
        key, *rest = line.split(None, 1)
        origin = f"{path}:{number}"
        if key in lines:
            raise ElocuteError(f"{origin}: {key} is on {lines[key].origin} too; keep one")
        lines[key] = KeyedLine("".join(rest).strip(), origin)
    return lines


def _in_archive(path: str, start: int) -> str:
    watch(path)
    with Path(path).open("rb") as file:
        file.seek(start)
        head = file.read(8)
    if head[:4] != b"RIFF":
        raise ValueError(f"{path} has no WAV file at byte {start}")
    return Member(path, start, 8 + int.from_bytes(head[4:], "little"), "audio.wav").path


def _segment(line: str) -> tuple[str, float, float | None, int | None]:
    parts = line.split()
    try:
        recording, start_text, end_text = parts[:3]
        (channel,) = map(channel_of, parts[3:] or [""])
    except (KeyError, ValueError):
        raise ValueError(
            "a line of `segments` reads: utterance recording start end, and perhaps a channel"
        ) from None
    start = time_of({"start": start_text}, "start") or 0.0
    end = None if re.fullmatch(r"-1(\.0*)?", end_text) else time_of({"end": end_text}, "end")
    return recording, start, None if end is None else length_between(start, end), channel


def _read_folder(folder: Path, options: ReadOptions) -> Entries:
    listing = folder / "wav.scp"
    recordings = read_keyed(listing)
    has_texts = options.needs_text or (folder / "text").exists()
    texts = read_keyed(folder / "text") if has_texts else {}
    segments, speakers = (
        read_keyed(path) if path.exists() else {}
        for path in (folder / "segments", folder / "utt2spk")
    )
    watch(folder)
    # Recipes run in a folder above `data/train`, and their paths start there.
    locate = Locator(listing, options, folder.absolute().parents[:_PARENTS])

    @functools.lru_cache(maxsize=16)
    def audio_of(recording: str) -> str:
        if recording not in recordings:
            raise ValueError(f"{recording} is not in {listing}; add it there")
        source, origin = recordings[recording]
        if source.endswith("|"):
            return locate.output_of(source[:-1], origin, fresh_stamp(str(listing.resolve())))
        archived = re.fullmatch(r"(.+):(\d{1,18})", source)
        return _in_archive(locate(archived[1]), int(archived[2])) if archived else locate(source)

    utterances = segments or recordings
    for name, (line, origin) in utterances.items():
        try:
            if name not in texts and options.needs_text:
                raise ValueError(f"{name} is not in {folder / 'text'}; add it there")
            whole = name, 0.0, None, None
            recording, start, duration, channel = _segment(line) if segments else whole
            text = clean_text(texts[name].value) if name in texts else ""
            speaker = speakers[name].value if name in speakers else None
            audio = audio_of(recording)
            yield Example(audio, text, origin, start, duration, speaker, duration, channel)
        except ValueError as error:
            yield problem_of(origin, error)
    for name, (_, origin) in texts.items():
        if name not in utterances:
            where = "segments" if segments else "wav.scp"
            yield Problem(origin, f"{name} is not in {where}; add it there, or remove the line")


class KaldiReader(Reader):
    """Takes the folder, or its `wav.scp`."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return corpus.path.name == "wav.scp" or corpus.path / "wav.scp" in corpus.top_level

    def read(self, corpus: CorpusPath) -> Entries:
        folder = corpus.path if corpus.is_folder else corpus.path.parent
        return _read_folder(folder, corpus.options)
