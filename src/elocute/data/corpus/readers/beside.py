"""Recordings that each have a transcript, subtitles or annotations of the same name.

`talk.wav` goes with `talk.srt`, `talk.vtt` or `talk.txt`, in that order. In a folder without any of
those, it goes with the one other file of its name, such as `talk.en.vtt` or `talk.cha`, which may
be in another folder of the tree. JSON, TSV, CSV and CTM files are taken only if there is nothing
else. `data.suffix=.json` says which to read.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from elocute.data.corpus.readers.base import CorpusPath, Listing, Reader, TreeReader
from elocute.data.corpus.readers.entries import PART_ENTRIES, Entries, Part, Parts, ReadOptions
from elocute.data.corpus.readers.transcripts.examples import (
    as_problems,
    cue_examples,
    transcript_examples,
)
from elocute.data.corpus.readers.transcripts.formats import (
    FORMATS,
    SHARED_SUFFIXES,
    TIMED_SUFFIXES,
    cues_of,
    format_of,
    is_transcript,
    transcript_at,
)
from elocute.data.corpus.watching import watch
from elocute.data.example import Example, Problem
from elocute.data.listing import (
    TOOLS_FILES,
    is_recording,
    is_video,
    may_be_data,
    may_be_sound,
    note_passed_over,
    recordings_among,
    stems_of,
)
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

Pair = tuple[Path, Path | None]  # a recording and its transcript
Candidates = dict[Path, dict[str, Path]]  # each recording's files, by what follows its name
_USUAL = (".srt", ".vtt", ".txt")
_PLAIN = (".txt", ".lab")
# Often a recogniser's by-products, or no transcripts at all. They are taken if there is no other.
_LAST_RESORTS = (*SHARED_SUFFIXES, ".ctm")
_NIST = ("stm", "ctm")
_AUDIO_FOLDERS = ("sph", "wav", "wavs", "flac", "mp3", "audio")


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
        stem = next((x for x in stems_of(file.name) if (folder, x) in owners), None)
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


def _read_pair(recording: Path, transcript: Path, options: ReadOptions) -> Entries:
    watch(transcript)
    yield from transcript_examples(transcript_at(transcript, options), str(recording))


def _read_pairs(pairs: list[Pair], options: ReadOptions) -> Entries:
    for recording, transcript in pairs:
        if transcript is None and not options.needs_text:
            yield Example(str(recording), "", str(recording))
            continue
        if transcript is None:
            reason = f"there is no {recording.stem}.txt or .srt beside it; add one, or remove it"
            yield Problem(str(recording), reason, is_minor=True)
            continue
        yield from as_problems(_read_pair(recording, transcript, options), transcript)


def _note_orphans(corpus: CorpusPath, pairs: list[Pair]) -> None:
    """Sound of an unknown kind, and transcripts that have no recording."""
    suffixes = {transcript.suffix for _, transcript in pairs if transcript}
    stems = {recording.stem for recording, _ in pairs}
    others = itertools.filterfalse(is_recording, corpus.files)
    alone = (x for x in others if stems.isdisjoint(stems_of(x.name)))
    orphans = (x for x in alone if may_be_sound(x) or (x.suffix in suffixes and may_be_data(x)))
    note_passed_over(corpus.path, orphans, "known as recordings, nor named after one")


def _in_parts(corpus: CorpusPath, pairs: list[Pair]) -> Parts:
    _note_orphans(corpus, pairs)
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
        kind = FORMATS.get(corpus.options.format or "")
        usual = (kind.suffixes or _PLAIN) if kind else _USUAL
        wanted = [f".{named.lower().removeprefix('.')}"] if named else usual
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


def _likely(candidates: Candidates, options: ReadOptions) -> Candidates:
    """Only the files that may be transcripts. Of each last resort, one is looked into."""
    samples = {suffix: x for files in candidates.values() for suffix, x in files.items()}
    kept = {suffix for suffix in samples if not suffix.endswith(TOOLS_FILES + _LAST_RESORTS)}
    for ending in _LAST_RESORTS:
        suffixes = (suffix for suffix in samples if suffix.endswith(ending))
        kept = kept or {suffix for suffix in suffixes if _looks_into(samples[suffix], options)}
    return {x: {s: files[s] for s in files if s in kept} for x, files in candidates.items()}


def _looks_into(file: Path, options: ReadOptions) -> bool:
    watch(file)
    return is_transcript(file, options)


def transcripts_among(files: list[Path], corpus: CorpusPath) -> set[Path]:
    """Those that describe a recording of their name, though they are named like manifests."""
    if corpus.options.wants_labels or not files:
        return set()
    found = _candidates(corpus.recordings, files, anywhere=False).values()
    samples = {suffix: x for own in found for suffix, x in own.items()}
    suffixes = {suffix for suffix, x in samples.items() if _looks_into(x, corpus.options)}
    # What lies beside a transcript, such as a video's metadata, is no manifest either.
    return {x for own in found if suffixes & own.keys() for x in own.values()}


class OtherTranscriptsReader(TreeReader):
    """With any other suffix, or in a folder of their own. They are taken if there is no doubt."""

    def _candidates(self, corpus: CorpusPath) -> Candidates:
        for anywhere in (False, True):
            found = _likely(_candidates_in(corpus, anywhere), corpus.options)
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
        pairs = [(x, next(iter(files.values()), None)) for x, files in candidates.items()]
        samples = {suffix: x for files in candidates.values() for suffix, x in files.items()}
        unknown = (x for x in samples if not x.endswith(TIMED_SUFFIXES + _PLAIN))
        if unusual := [x for x in unknown if not _looks_into(samples[x], corpus.options)]:
            log.warning("%s: the %s files are taken for transcripts", corpus.path, unusual[0])
        return _in_parts(corpus, pairs)


def _owner(corpus: CorpusPath) -> Path | None:
    """The recording that a file is named after."""
    recordings = _distinct(recordings_among(corpus.namesakes))
    found = _candidates(recordings, [corpus.path.absolute()], anywhere=False)
    return next((recording for recording, files in found.items() if files), None)


def _recordings_near(corpus: CorpusPath) -> list[Path]:
    """Under the root; or beside the file, or in a folder such as `sph` beside it or its folder."""
    if root := corpus.options.root:
        return corpus.at(root).recordings
    folder = corpus.path.absolute().parent
    beside = corpus.once(Listing, folder).paths
    near = (place / name for place in (folder, folder.parent) for name in _AUDIO_FOLDERS)
    below = [x for each in near if each.is_dir() for x in corpus.at(each).recordings]
    return recordings_among(beside) + below


def _read_nist(path: Path, recordings: list[Path], options: ReadOptions) -> Entries:
    """Each of its lines names a recording."""
    watch(path)
    file = transcript_at(path, options)
    cues = cues_of(file, format_of(file))
    by_name = {name: x for x in reversed(recordings) for name in (x.stem, x.name)}
    namesake = next((by_name[x] for x in stems_of(path.name) if x in by_name), None)
    if namesake and len({cue.recording for cue in cues}) == 1:  # the two were renamed
        by_name.setdefault(Path(cues[0].recording or "").name, namesake)
    for name, own in itertools.groupby(cues, lambda cue: cue.recording or ""):
        if recording := by_name.get(Path(name).name):
            yield from as_problems(cue_examples(list(own), str(recording)), path)
        else:
            reason = f"there is no recording named {name} near it; set data.root to its folder"
            yield Problem(next(own).origin, reason)


class NistFolderReader(TreeReader):
    """STM or CTM files that each describe several of the folder's recordings."""

    def _files(self, corpus: CorpusPath) -> list[Path]:
        names = [corpus.options.format] if corpus.options.format in _NIST else _NIST
        found = ([x for x in corpus.files if x.suffix.lower() == f".{name}"] for name in names)
        return next(filter(None, found), [])

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not corpus.options.wants_labels and bool(self._files(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        for file in self._files(corpus):
            recordings = _distinct(corpus.recordings or _recordings_near(corpus.at(file)))
            yield from _read_nist(file, recordings, corpus.options)


class UntranscribedReader(TreeReader):
    """Recordings alone, where text is not needed."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not corpus.options.needs_text and bool(
            corpus.recordings or is_recording(corpus.path)
        )

    def read(self, corpus: CorpusPath) -> Parts:
        recordings = _distinct(corpus.recordings) or [corpus.path.absolute()]
        return _in_parts(corpus, [(recording, None) for recording in recordings])


class OneFileReader(Reader):
    """A transcript that is named itself, or a recording that has none."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        path, options = corpus.path, corpus.options
        if corpus.is_folder or is_recording(path):
            return not corpus.is_folder
        suffix, named = path.suffix.lower(), FORMATS.get(options.format or "")
        if suffix not in SHARED_SUFFIXES:
            return bool(named) or is_transcript(path, options)
        # The folder is looked at last, or a manifest's index would depend on all that is in it.
        is_named = named is not None and suffix in named.suffixes
        return (is_named or is_transcript(path, options)) and bool(_owner(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        path = corpus.path.absolute()
        if is_recording(path):
            return _in_parts(corpus, [(path, None)])
        if format_of(transcript_at(path, corpus.options)) in _NIST:
            return _read_nist(path, _distinct(_recordings_near(corpus)), corpus.options)
        if not (owner := _owner(corpus)):
            raise ElocuteError(f"{corpus.path} has no recording of the same name beside it; add it")
        return _in_parts(corpus, [(owner, path)])
