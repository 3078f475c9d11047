"""Folders of recordings: with transcripts beside them, as in LibriSpeech, or one for each class."""

from pathlib import Path

from elocute.data.audio import recordings_among
from elocute.data.example import Example, Problem, clean_text
from elocute.data.readers.entries import Entries
from elocute.data.readers.kaldi import read_keyed
from elocute.data.subtitles import read_cues
from elocute.errors import ElocuteError
from elocute.files import is_text, read_text

_TRANSCRIPTS = (".srt", ".vtt", ".txt")


def read_librispeech(files: list[Path]) -> Entries:
    unlisted = {file.with_suffix(""): file for file in recordings_among(files)}
    for listing in (file for file in files if file.name.endswith(".trans.txt")):
        for name, (text, origin) in read_keyed(listing).items():
            if recording := unlisted.pop(listing.parent / name, None):
                yield Example(str(recording), clean_text(text), origin, speaker=name.split("-")[0])
            else:
                yield Problem(origin, f"there is no {name}.flac beside it; remove the line")
    for recording in unlisted.values():
        yield Problem(str(recording), "no .trans.txt beside it lists it; add it there")


def transcripts_beside(files: list[Path]) -> dict[Path, Path | None]:
    """For each recording `a.wav`: `a.srt`, `a.vtt`, `a.txt` or `a.wav.txt`."""
    known = {(file.with_suffix(""), file.suffix.lower()): file for file in files}
    found: dict[Path, Path | None] = {}
    for recording in recordings_among(files):
        keys = ((stem, x) for x in _TRANSCRIPTS for stem in (recording.with_suffix(""), recording))
        found[recording] = next((known[key] for key in keys if key in known), None)
    return found


def read_pairs(pairs: dict[Path, Path | None]) -> Entries:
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


def read_classes(folder: Path, files: list[Path]) -> Entries:
    """A recording's text is the name of the subfolder that it is in."""
    for recording in recordings_among(files):
        name, *below = recording.relative_to(folder).parts
        if not below:
            yield Problem(str(recording), "it is in no class's folder; move it into one")
        elif not is_text(name):
            yield Problem(str(recording), "its folder's name is not UTF-8; rename the folder")
        else:
            yield Example(str(recording), clean_text(name), str(recording))
