"""Tar shards. One pass finds where each recording lies, and training reads it from there."""

import json
import re
import tarfile
from pathlib import Path

from elocute.data import audio
from elocute.data.cache import inflated_copy
from elocute.data.example import Example, Problem, clean_text
from elocute.data.readers.base import CorpusPath, Reader
from elocute.data.readers.entries import SPEAKER_KEYS, Entries, ReadOptions, string_of
from elocute.errors import ElocuteError
from elocute.files import MAX_LINE_CHARACTERS, decode_text

TAR_NAME = re.compile(r"\.(tar|tar\.gz|tgz)$", re.I)


def _text_and_speaker(name: str, data: bytes, options: ReadOptions) -> tuple[str, str | None]:
    if not name.endswith(".json"):
        return decode_text(data), None
    entry = json.loads(data)
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    speaker = next((str(entry[key]) for key in SPEAKER_KEYS if key in entry), None)
    return string_of(entry, options.text_keys), speaker


def _read_shard(path: Path, options: ReadOptions) -> Entries:
    plain = inflated_copy(path) if path.suffix.lower() in (".gz", ".tgz") else path.absolute()
    recordings: dict[str, tarfile.TarInfo] = {}
    texts: dict[str, dict[str, tarfile.TarInfo]] = {}
    try:
        with tarfile.open(plain, "r:") as archive:
            for entry in archive:
                key, _, suffix = entry.name.rpartition(".")
                if not entry.isfile() or entry.name.rpartition("/")[2].startswith("."):
                    continue
                if f".{suffix.lower()}" in audio.SUFFIXES:
                    recordings[key] = entry
                elif suffix in ("txt", "json") and entry.size < MAX_LINE_CHARACTERS:
                    texts.setdefault(key, {})[suffix] = entry
            with plain.open("rb") as file:  # tarfile takes a damaged header for the end
                file.seek(archive.offset)
                if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it ends early")
    except tarfile.TarError as error:
        raise ElocuteError(f"{path} is not a whole tar file ({error}); copy it again") from None

    def place(entry: tarfile.TarInfo) -> str:
        return audio.member(plain, entry.offset_data, entry.size, entry.name)

    for key, entry in recordings.items():
        origin = f"{path}: {entry.name}"
        beside = texts.get(key, {})
        if not (source := beside.get("txt") or beside.get("json")):
            yield Problem(origin, f"the shard has no {key}.txt or {key}.json; add its transcript")
            continue
        try:
            text, speaker = _text_and_speaker(source.name, audio.file_bytes(place(source)), options)
            yield Example(place(entry), clean_text(text), origin, speaker=speaker)
        except (ValueError, RecursionError) as error:
            yield Problem(f"{path}: {source.name}", f"{error}; write it again")


class TarReader(Reader):
    """WebDataset's layout: each recording has a `.txt` or `.json` of the same name."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not corpus.path.is_dir() and bool(TAR_NAME.search(corpus.path.name))

    def read(self, corpus: CorpusPath) -> Entries:
        return _read_shard(corpus.path, corpus.options)
