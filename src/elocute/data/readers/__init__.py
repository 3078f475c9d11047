"""Recognises a corpus's format, and reads it as examples."""

import re
from pathlib import Path

from elocute.data.audio import SUFFIXES, files_under, recordings_among
from elocute.data.json_entries import first_character
from elocute.data.readers import folders
from elocute.data.readers.entries import TEXT_KEYS, Entries, ReadOptions
from elocute.data.readers.kaldi import read_kaldi
from elocute.data.readers.manifests import read_json_manifest, read_table_manifest
from elocute.data.readers.shards import read_tar, read_tfrecords
from elocute.data.tfrecord import is_tfrecord
from elocute.errors import ElocuteError
from elocute.files import expand_pattern
from elocute.messages import log

_TAR = re.compile(r"\.(tar|tar\.gz|tgz)$", re.I)
_TFRECORD = re.compile(r"\.tfrecords?\b", re.I)
_MANIFEST = re.compile(r"\.(jsonl?|csv|tsv)(\.gz)?$", re.I)


def read_corpus(path: Path, options: ReadOptions) -> Entries:
    for own in expand_pattern(path):
        yield from _read_folder(own.absolute(), options) if own.is_dir() else _read(own, options)


def _read(path: Path, options: ReadOptions) -> Entries:
    if _TAR.search(path.name):
        return read_tar(path, options)
    if is_tfrecord(path):
        return read_tfrecords(path, options)
    if path.name == "wav.scp":
        return read_kaldi(path.parent, options)
    if path.suffix.lower() in SUFFIXES:
        beside = [file for file in path.absolute().parent.iterdir() if file.is_file()]
        transcript = folders.transcripts_beside(beside)[path.absolute()]
        return folders.read_pairs({path.absolute(): transcript})
    if re.search(r"\.jsonl?(\.gz)?$", path.name, re.I) or first_character(path) in "{[":
        return read_json_manifest(path, options)
    return read_table_manifest(path, options)


def _read_folder(folder: Path, options: ReadOptions) -> Entries:
    if (folder / "wav.scp").exists():
        return read_kaldi(folder, options)
    files = files_under(folder)
    shards = [file for file in files if _TAR.search(file.name) or _TFRECORD.search(file.name)]
    if shards and not recordings_among(files):
        return (entry for shard in shards for entry in _read(shard, options))
    if any(file.name.endswith(".trans.txt") for file in files):
        return folders.read_librispeech(files)
    pairs = folders.transcripts_beside(files)
    has_classes = options.text_keys != TEXT_KEYS
    if any(pairs.values()) and not has_classes:
        return folders.read_pairs(pairs)
    manifests = [file for file in files if file.parent == folder and _MANIFEST.search(file.name)]
    if len(manifests) == 1:
        return _read(manifests[0], options)
    if manifests:
        names = ", ".join(file.name for file in manifests[:10])
        raise ElocuteError(f"{folder} holds several manifests ({names}); name the one to read")
    if len({recording.relative_to(folder).parts[:-1][:1] for recording in pairs} - {()}) > 1:
        if not has_classes:
            log.warning("%s has no transcripts; its subfolders' names are taken as such", folder)
        return folders.read_classes(folder, files)
    missing = "subfolder for each class" if has_classes else ".txt or .srt beside its recordings"
    raise ElocuteError(f"{folder} has no {missing if pairs else 'recordings and no manifest'}")
