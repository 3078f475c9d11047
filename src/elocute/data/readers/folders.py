"""Folders of recordings: with transcripts beside them, as in LibriSpeech, or one for each class."""

import re
from pathlib import Path

from elocute.data.audio import SUFFIXES, recordings_among
from elocute.data.example import Example, Problem, clean_text
from elocute.data.readers.base import CorpusPath, Reader, read_path
from elocute.data.readers.entries import Entries
from elocute.data.readers.kaldi import read_keyed
from elocute.data.readers.tar import TAR_NAME
from elocute.data.subtitles import read_cues
from elocute.errors import ElocuteError
from elocute.files import is_text, read_text
from elocute.messages import log

_TRANSCRIPTS = (".srt", ".vtt", ".txt")
_TFRECORD_NAME = re.compile(r"\.tfrecords?\b", re.I)
_MANIFEST_NAME = re.compile(r"\.(jsonl?|csv|tsv)(\.gz)?$", re.I)


class LibriSpeechReader(Reader):
    """A `.trans.txt` in each folder of recordings."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return any(file.name.endswith(".trans.txt") for file in corpus.files)

    def read(self, corpus: CorpusPath) -> Entries:
        files = corpus.files
        unlisted = {file.with_suffix(""): file for file in recordings_among(files)}
        for listing in (file for file in files if file.name.endswith(".trans.txt")):
            for name, (text, origin) in read_keyed(listing).items():
                if recording := unlisted.pop(listing.parent / name, None):
                    speaker = name.partition("-")[0]
                    yield Example(str(recording), clean_text(text), origin, speaker=speaker)
                else:
                    yield Problem(origin, f"there is no {name}.flac beside it; remove the line")
        for recording in unlisted.values():
            yield Problem(str(recording), "no .trans.txt beside it lists it; add it there")


def _transcripts_beside(files: list[Path]) -> dict[Path, Path | None]:
    """For each recording `a.wav`: `a.srt`, `a.vtt`, `a.txt` or `a.wav.txt`."""
    known = {(file.with_suffix(""), file.suffix.lower()): file for file in files}
    transcripts: dict[Path, Path | None] = {}
    for recording in recordings_among(files):
        keys = ((stem, x) for x in _TRANSCRIPTS for stem in (recording.with_suffix(""), recording))
        transcripts[recording] = next((known[key] for key in keys if key in known), None)
    return transcripts


def _read_pairs(pairs: dict[Path, Path | None]) -> Entries:
    for recording, transcript in pairs.items():
        try:
            if transcript is None:
                yield Problem(str(recording), f"there is no {recording.stem}.txt or .srt beside it")
            elif transcript.suffix.lower() == ".txt":
                yield Example(str(recording), clean_text(read_text(transcript)), f"{transcript}:1")
            else:
                for line, (text, start, end) in read_cues(transcript):
                    origin = f"{transcript}:{line}"
                    yield Example(str(recording), clean_text(text), origin, start, end - start)
        except ElocuteError as error:
            origin, _, reason = str(error).partition(": ")
            yield Problem(origin, reason)


class ClassFoldersReader(Reader):
    """A recording's text is the name of the subfolder that it is in."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        places = (file.relative_to(corpus.path).parts for file in recordings_among(corpus.files))
        return len({parts[0] for parts in places if len(parts) > 1}) > 1

    def read(self, corpus: CorpusPath) -> Entries:
        folder = corpus.path
        if not corpus.options.wants_labels:
            log.warning("%s has no transcripts; its subfolders' names are taken as such", folder)
        for recording in recordings_among(corpus.files):
            name, *below = recording.relative_to(folder).parts
            if not below:
                yield Problem(str(recording), "it is in no class's folder; move it into one")
            elif not is_text(name):
                yield Problem(str(recording), "its folder's name is not UTF-8; rename the folder")
            else:
                yield Example(str(recording), clean_text(name), str(recording))


class TranscriptsReader(Reader):
    """One recording, or a folder of them, each with a transcript or subtitles beside it."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        if not corpus.path.is_dir():
            return corpus.path.suffix.lower() in SUFFIXES
        return not corpus.options.wants_labels and any(_transcripts_beside(corpus.files).values())

    def read(self, corpus: CorpusPath) -> Entries:
        if corpus.path.is_dir():
            return _read_pairs(_transcripts_beside(corpus.files))
        recording = corpus.path.absolute()
        neighbours = [file for file in recording.parent.iterdir() if file.is_file()]
        return _read_pairs({recording: _transcripts_beside(neighbours)[recording]})


def _shards(corpus: CorpusPath) -> list[Path]:
    return [x for x in corpus.files if TAR_NAME.search(x.name) or _TFRECORD_NAME.search(x.name)]


class ShardFolderReader(Reader):
    """A folder of tar or TFRecord shards."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return bool(_shards(corpus)) and not recordings_among(corpus.files)

    def read(self, corpus: CorpusPath) -> Entries:
        for shard in _shards(corpus):
            yield from read_path(shard, corpus.options)


def _manifests(corpus: CorpusPath) -> list[Path]:
    return [x for x in corpus.files if x.parent == corpus.path and _MANIFEST_NAME.search(x.name)]


class ManifestFolderReader(Reader):
    """A folder with one manifest in it."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return bool(_manifests(corpus))

    def read(self, corpus: CorpusPath) -> Entries:
        manifests = _manifests(corpus)
        if len(manifests) > 1:
            names = ", ".join(file.name for file in manifests[:10])
            raise ElocuteError(
                f"{corpus.path} holds several manifests ({names}); name the one to read"
            )
        return read_path(manifests[0], corpus.options)
