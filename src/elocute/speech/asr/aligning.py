"""Cuts a long recording and its transcript into utterances.

The recording is recognised segment by segment, and the result is matched with the transcript. Cuts
fall only between two neighbouring words that were both heard as written, at the longest pauses
first. So memory is bounded, and a passage that the transcript lacks spoils only its own utterance.
"""

import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from elocute.data.audio import read_audio
from elocute.data.corpus import Corpus
from elocute.data.error_rates import Errors
from elocute.data.example import Example
from elocute.data.members import file_of
from elocute.data.normalizing import PLAIN
from elocute.data.recordings import FileRecording
from elocute.data.subtitles import Word
from elocute.data.words import join_words, split_words, word_spans
from elocute.files import write_atomically
from elocute.speech.asr.decoder import Decoder
from elocute.speech.segmenting import quietest
from elocute.urls import is_url


class Manifest(NamedTuple):
    """A manifest that has been written."""

    path: Path
    utterances: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.path}: {self.utterances:,} utterances, {self.seconds / 60:.1f} min"


class AlignedManifests(NamedTuple):
    """What `align` wrote: the utterances to train on, and those that it doubts."""

    kept: Manifest
    doubtful: Manifest


class _Cut(NamedTuple):
    written: int  # words of the transcript before it
    heard: int  # recognised words before it
    earliest: float  # in seconds
    latest: float


def _possible_cuts(written: list[str], heard: list[Word]) -> Iterator[_Cut]:
    # Without its punctuation a written word may be several parts, and no cut falls between them.
    parts = []
    word_of_part = []
    for index, word in enumerate(written):
        for part in split_words(PLAIN(word)):
            parts.append(part)
            word_of_part.append(index)
    edits = Levenshtein.editops(parts, [PLAIN(word.text) for word in heard])
    for block in edits.as_matching_blocks():
        for a, b in ((block.a + i, block.b + i) for i in range(1, block.size)):
            if word_of_part[a - 1] != word_of_part[a]:
                yield _Cut(word_of_part[a], b, heard[b - 1].end, heard[b].start)


def _chosen(cuts: list[_Cut], moment: Callable[[_Cut], float], max_seconds: float) -> list[_Cut]:
    """The first and last cuts, and enough between them to keep utterances under the limit."""
    kept = {0, len(cuts) - 1}
    waiting = [(0, len(cuts) - 1)]
    while waiting:
        first, last = waiting.pop()
        if last - first > 1 and moment(cuts[last]) - moment(cuts[first]) > max_seconds:
            # Of equal pauses, the one nearest the middle.
            best = max(
                range(first + 1, last),
                key=lambda i: (
                    round(cuts[i].latest - cuts[i].earliest, 2),
                    min(i - first, last - i),
                ),
            )
            kept.add(best)
            waiting += [(first, best), (best, last)]
    return [cuts[index] for index in sorted(kept)]


def _utterances(
    decoder: Decoder, example: Example, seconds: float, max_seconds: float
) -> Iterator[dict[str, Any]]:
    spans = word_spans(example.text)
    written = [example.text[start:end] for start, end in spans]
    starts = [*(start for start, _ in spans), len(example.text)]
    heard = decoder.from_long(FileRecording.of(example)).words
    rate = 16_000
    at_end = _Cut(len(written), len(heard), seconds, seconds)

    @functools.cache
    def moment(cut: _Cut) -> float:
        if cut.latest <= cut.earliest:
            return cut.latest
        span = example.offset + cut.earliest, cut.latest - cut.earliest
        pause = read_audio(example.audio, rate, *span, channel=example.channel)
        return cut.earliest + quietest(pause, rate) / rate

    possible = [_Cut(0, 0, 0, 0), *_possible_cuts(written, heard), at_end]
    cuts = _chosen(possible, moment, max_seconds)
    for (first, start), (last, end) in itertools.pairwise((cut, moment(cut)) for cut in cuts):
        text = example.text[starts[first.written] : starts[last.written]].strip()
        said = join_words(word.text for word in heard[first.heard : last.heard])
        yield {
            "offset": round(example.offset + start, 3),
            "duration": round(end - start, 3),
            "text": text,
            "speaker": example.speaker,
            **({} if example.channel is None else {"channel": example.channel}),
            "wer": round(Errors.between(PLAIN(text), PLAIN(said)).wer, 3),
        }


def write_utterances(
    decoder: Decoder, corpus: Corpus, out: Path, max_seconds: float, max_wer: float
) -> AlignedManifests:
    """Writes the manifest, and beside it one of the doubtful utterances."""
    doubtful = out.with_suffix(".doubtful.jsonl")
    manifests: dict[Path, list[dict[str, Any]]] = {out: [], doubtful: []}
    out.parent.mkdir(parents=True, exist_ok=True)
    for example, seconds in zip(corpus, corpus.seconds.tolist(), strict=True):
        file = file_of(example.audio)
        nearby = file if is_url(file) else os.path.relpath(file, out.parent.resolve())
        audio = nearby + example.audio.removeprefix(file)
        for entry in _utterances(decoder, example, seconds, max_seconds):
            is_good = entry["wer"] <= max_wer and entry["duration"] <= max_seconds
            manifests[out if is_good else doubtful].append({"audio_filepath": audio, **entry})
    for path, entries in manifests.items():
        write_atomically(path, "".join(json.dumps(x, ensure_ascii=False) + "\n" for x in entries))
    return AlignedManifests._make(
        Manifest(path, len(entries), sum(entry["duration"] for entry in entries))
        for path, entries in manifests.items()
    )
