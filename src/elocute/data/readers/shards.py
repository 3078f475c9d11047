"""Files that hold the audio themselves: tar shards and TensorFlowASR's TFRecords.

One pass over a shard finds where each recording lies, and training reads it from there.
"""

import json
import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from elocute.data import audio
from elocute.data.cache import inflated_copy
from elocute.data.example import Example, Problem, clean_text
from elocute.data.readers.entries import SPEAKER_KEYS, Entries, ReadOptions, string_of
from elocute.data.tfrecord import bytes_example, parse_example, read_records, write_records
from elocute.errors import ElocuteError
from elocute.files import MAX_LINE_CHARACTERS, decode_text

_TFASR_SHARDS = 16


def _text_and_speaker(name: str, data: bytes, options: ReadOptions) -> tuple[str, str | None]:
    if not name.endswith(".json"):
        return decode_text(data), None
    entry = json.loads(data)
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    speaker = next((str(entry[key]) for key in SPEAKER_KEYS if key in entry), None)
    return string_of(entry, options.text_keys), speaker


def read_tar(path: Path, options: ReadOptions) -> Entries:
    """WebDataset's layout: each recording has a `.txt` or `.json` of the same name."""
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


def read_tfrecords(path: Path, _: ReadOptions) -> Entries:
    for record in read_records(path):
        try:
            features = parse_example(record.data)
            if "indices" in features and "transcript" not in features:
                raise ElocuteError(
                    f"{path} holds token ids and no text, as TensorFlowASR wrote from v0.7.1 on; "
                    "use the TSV that it was made from"
                )
            (name,), (sound,), (text,) = (features[k] for k in ("path", "audio", "transcript"))
            start = record.start + record.data.index(sound)
            where = audio.member(record.file.absolute(), start, len(sound), os.fsdecode(name))
            yield Example(where, clean_text(text.decode()), record.origin)
        except (ValueError, KeyError, TypeError, AttributeError):
            yield Problem(record.origin, "it should hold `path`, `audio` and `transcript` as bytes")


def write_tfrecords(examples: Sequence[Example], folder: Path, stage: str) -> None:
    """TensorFlowASR's shards. Any one of them counts as all, so they get their names last."""
    order = np.random.default_rng(0).permutation(len(examples))
    shards = list(enumerate(np.array_split(order, _TFASR_SHARDS), 1))
    for number, indices in shards:
        records = (
            bytes_example(
                {
                    "path": os.fsencode(example.audio),
                    "audio": audio.file_bytes(example.audio),
                    "transcript": example.text.encode(),
                }
            )
            for example in map(examples.__getitem__, indices)
        )
        write_records(folder / f".{stage}_{number}", records)
    for number, _ in shards:
        (folder / f".{stage}_{number}").replace(folder / f"{stage}_{number}.tfrecord")
