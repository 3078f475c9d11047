"""Recordings that each have a transcript, subtitles or annotations of the same name."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from elocute.data.audio.reading import probe
from elocute.data.corpus.readers import captions, tiers
from elocute.data.corpus.readers.base import CorpusPath, Reader, TreeReader
from elocute.data.corpus.readers.columns import Columns, json_example
from elocute.data.corpus.readers.entries import PART_ENTRIES, Entries, Part, Parts, ReadOptions
from elocute.data.corpus.watching import watch
from elocute.data.example import Example, Problem, clean_text
from elocute.data.listing import is_recording, is_video, recordings_among
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

Pair = tuple[Path, Path | None]  # a recording and its transcript
Candidates = dict[Path, dict[str, Path]]  # each recording's files, by what follows its name
_USUAL = (".srt", ".vtt", ".txt")
_TIMED = (*captions.SUFFIXES, *tiers.SUFFIXES)
_PLAIN = (".txt", ".lab")
# What tools leave beside recordings.
_NOT_TRANSCRIPTS = """.asd .bak .bin .ckpt .csv .ctm .cue .description .f0 .gz .h5 .htk .jpeg .jpg
.json .lock .log .m3u .m3u8 .mat .md .md5 .mfc .mid .npy .npz .part .pdf .pfsx .phn .pk .pkf .pkl
.png .pt .py .reapeaks .rttm .sfk .sha256 .tsv .webp .wrd .xml .xmp .yaml .zip""".split()
_SAMPLE_NUMBERS = re.compile(r"\s*\d+\s+(\d{4,})\s+(.*)", re.DOTALL)


def _stems(name: str) -> Iterator[str]:
    """`a.b.c` -> `a.b`, `a`."""
    while name := name.rpartition(".")[0]:
        yield name


def _distinct(recordings: list[Path]) -> list[Path]:
    """Without the video that a recording was taken from, or TIMIT's converted `SA1.WAV.wav`."""
    whole = set(recordings)
    sounds = {x.with_suffix("") for x in recordings if not is_video(x)}
    return [x for x in recordings if x.with_suffix("") not in (sounds if is_video(x) else whole)]


def _candidates(recordings: list[Path], files: Iterable[Path], anywhere: bool) -> Candidates:
    """A file goes with the recording that has the longest start of its name."""
    owners: dict[tuple[Path | None, str], list[Path]] = {}
    for recording in recordings:
        for name in (recording.stem, recording.name):
            owners.setdefault((None if anywhere else recording.parent, name), []).append(recording)
    found: Candidates = {recording: {} for recording in recordings}
    for file in itertools.filterfalse(is_recording, files):
        folder = None if anywhere else file.parent
        stem = next((x for x in _stems(file.name) if (folder, x) in owners), None)
        if stem is None:
            continue
        suffix = file.name.removeprefix(stem).lower()
        for recording in owners[folder, stem]:
            if anywhere and (suffix in found[recording] or len(owners[None, stem]) > 1):
                return {}  # names repeat from folder to folder, so they tell nothing
            found[recording].setdefault(suffix, file)
    return found


def _candidates_in(corpus: CorpusPath, anywhere: bool = False) -> Candidates:
    if corpus.is_folder:
        return _candidates(_distinct(corpus.recordings), corpus.files, anywhere)
    recording = corpus.path.absolute()
    if anywhere or not is_recording(recording):
        return {}
    found = _candidates(recordings_among(corpus.namesakes), corpus.namesakes, anywhere=False)
    return {recording: found[recording]}


def _timit(text: str, recording: Path) -> str | None:
    """Its transcripts begin with the numbers of the first and the last sample."""
    if not (match := _SAMPLE_NUMBERS.fullmatch(text)):
        return None
    samples = probe(str(recording)).samples
    return match[2] if abs(int(match[1][:12]) - samples) < 0.1 * samples else None


def _read_pair(recording: Path, transcript: Path, options: ReadOptions) -> Entries:
    kind = transcript.suffix.lower()
    origin = f"{transcript}:1"
    if kind in captions.SUFFIXES:
        yield from captions.read_captions(transcript, str(recording))
    elif kind in tiers.SUFFIXES:
        yield from tiers.read_tiers(transcript, str(recording), options.tiers)
    elif kind == ".json":
        columns = Columns(transcript, options, holds_clips=True)
        yield json_example(read_text(transcript), origin, str(recording), columns)
    elif spoken := _timit(text := read_text(transcript), recording):
        yield Example(str(recording), clean_text(spoken), origin, speaker=recording.parent.name)
    else:
        yield Example(str(recording), clean_text(text), origin)


def _read_pairs(pairs: list[Pair], options: ReadOptions) -> Entries:
    for recording, transcript in pairs:
        if transcript is None:
            reason = f"there is no {recording.stem}.txt or .srt beside it; add one, or remove it"
            yield Problem(str(recording), reason, is_minor=True)
            continue
        watch(transcript)
        try:
            yield from _read_pair(recording, transcript, options)
        except ElocuteError as error:
            origin, _, reason = str(error).partition(": ")
            yield Problem(origin, reason) if reason else Problem(str(transcript), origin)


def _in_parts(corpus: CorpusPath, pairs: list[Pair]) -> Parts:
    if len(pairs) == 1:  # a pattern may match thousands of these
        yield from _read_pairs(pairs, corpus.options)
        return
    for start in range(0, len(pairs), PART_ENTRIES):
        some = pairs[start : start + PART_ENTRIES]
        yield Part(functools.partial(_read_pairs, some, corpus.options))


class TranscriptsReader(TreeReader):
    """With a `.srt`, `.vtt` or `.txt`, or with the suffix that the user has named."""

    def _pairs(self, corpus: CorpusPath) -> list[Pair]:
        named = corpus.options.suffix
        wanted = [f".{named.lower().removeprefix('.')}"] if named else _USUAL
        for anywhere in (False, True):
            if anywhere and not named:
                break
            candidates = _candidates_in(corpus, anywhere).items()
            pairs = [
                (x, next((files[s] for s in wanted if s in files), None)) for x, files in candidates
            ]
            if any(transcript for _, transcript in pairs):
                return pairs
        return []

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not (corpus.is_folder and corpus.options.wants_labels) and bool(self._pairs(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        return _in_parts(corpus, self._pairs(corpus))


class OtherTranscriptsReader(TreeReader):
    """With any other suffix, or in a folder of their own. They are taken if there is no doubt."""

    def _candidates(self, corpus: CorpusPath) -> Candidates:
        others = tuple(_NOT_TRANSCRIPTS)
        for anywhere in (False, True):
            found = {
                recording: {suffix: x for suffix, x in files.items() if not suffix.endswith(others)}
                for recording, files in _candidates_in(corpus, anywhere).items()
            }
            if found and 2 * sum(map(bool, found.values())) >= len(found):
                return found
        return {}

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not corpus.options.wants_labels and bool(self._candidates(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        candidates = self._candidates(corpus)
        suffixes = Counter(suffix for files in candidates.values() for suffix in files)
        if corpus.options.suffix or any(len(files) > 1 for files in candidates.values()):
            names = ", ".join(suffix for suffix, _ in suffixes.most_common(10))
            raise ElocuteError(
                f"{corpus.path}: the recordings have files that end in {names}; say which are the "
                f"transcripts, as data.suffix={suffixes.most_common(1)[0][0]}"
            )
        if unusual := [x for x in suffixes if not x.endswith(_TIMED + _PLAIN)]:
            log.warning("%s: the %s files are taken for transcripts", corpus.path, unusual[0])
        pairs = [(x, next(iter(files.values()), None)) for x, files in candidates.items()]
        return _in_parts(corpus, pairs)


class OneFileReader(Reader):
    """Subtitles or annotations that are named themselves, or a recording that has none."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        path = corpus.path
        return not corpus.is_folder and (path.suffix.lower() in _TIMED or is_recording(path))

    def read(self, corpus: CorpusPath) -> Parts:
        path = corpus.path.absolute()
        if is_recording(path):
            return _in_parts(corpus, [(path, None)])
        recordings = _distinct(recordings_among(corpus.namesakes))
        owners = [x for x, files in _candidates(recordings, [path], False).items() if files]
        if not owners:
            raise ElocuteError(f"{corpus.path} has no recording of the same name beside it; add it")
        return _in_parts(corpus, [(owners[0], path)])
