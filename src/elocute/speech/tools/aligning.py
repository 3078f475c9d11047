"""Cuts a long recording and its transcript into utterances, and times the transcript's words.

The recording is recognised segment by segment, and the result is matched with the transcript. Cuts
fall around each passage that only one of them has. Others fall between two words that were both
heard as written, at the longest pauses first. An utterance that was misheard is then aligned by
force. So memory is bounded, and a skipped or an added passage spoils nothing else.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from elocute.data.audio.reading import read_audio
from elocute.data.audio.recordings import FileRecording
from elocute.data.example import Example
from elocute.data.normalizing import PLAIN, TextRules
from elocute.data.words import join_words, split_words, word_spans
from elocute.scoring.error_rates import Errors
from elocute.speech.decode.clips import Advance, ClipDecoder
from elocute.speech.decode.long_form import transcribe_long
from elocute.speech.decode.segmenting import Clip, quietest
from elocute.speech.decode.words import Word
from elocute.speech.search.ngrams.sentences import Spelling
from elocute.speech.tools.matching import Stretch, count_digits, matched

_MARGIN_SECONDS = 1.0  # of a longer pause, which belongs to no utterance
_LETTERS_FOR_A_DIGIT = 3  # more, when it is spelt out


class Utterance(NamedTuple):
    """Times are from the start of the file."""

    start: float
    end: float
    text: str
    wer: float
    words: list[Word]  # none, if the text is not what is spoken


class _Parts(NamedTuple):
    """Words without case or punctuation. One word may be several parts, or none."""

    texts: list[str]
    word_of: list[int]

    @classmethod
    def of(cls, words: list[str]) -> "_Parts":
        parts = [(x, index) for index, word in enumerate(words) for x in split_words(PLAIN(word))]
        return cls([text for text, _ in parts], [index for _, index in parts])

    def starts_word(self, part: int) -> bool:
        return part in (0, len(self.texts)) or self.word_of[part - 1] != self.word_of[part]


class _Cut(NamedTuple):
    written: int  # words of the transcript before it
    heard: int  # recognised words before it
    earliest: float  # in seconds
    latest: float


def _choose_cuts(
    cuts: list[_Cut], moment: Callable[[_Cut], float], max_seconds: float
) -> list[_Cut]:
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


def _spoken_edges(texts: list[str]) -> np.ndarray:
    """Where each text starts and the last ends, from 0 to 1, by how long each takes to say."""
    lengths = [len(text) + _LETTERS_FOR_A_DIGIT * count_digits([text]) for text in texts]
    return np.cumsum([0, *lengths]) / sum(lengths)


def _shared_out(texts: list[str], heard: list[Word]) -> list[Word]:
    """Times for texts that were heard as more words, or as fewer: `9169` as `nine one six nine`."""
    ours, theirs = _spoken_edges(texts), _spoken_edges([word.text for word in heard])
    positions = np.interp(ours, theirs, np.arange(len(theirs)))  # in words heard
    if (np.diff(positions.round()) > 0).all():  # each text can have whole words
        positions = positions.round()

    def moment(index: int, position: float) -> float:
        word = heard[index]
        return round(word.start + float(position - index) * (word.end - word.start), 3)

    return [
        Word(text, moment(int(first), first), moment(math.ceil(after) - 1, after))
        for text, (first, after) in zip(texts, itertools.pairwise(positions), strict=True)
    ]


def _with_times(written: list[str], heard: list[Word], start: float, end: float) -> list[Word]:
    """Each takes the times of the word heard in its place. The rest share out the time between."""
    ours, theirs = _Parts.of(written), _Parts.of([word.text for word in heard])
    sources: list[list[Word]] = [[] for _ in written]
    for stretch in matched(ours.texts, theirs.texts):
        if stretch.kind == "figures":
            in_place = [heard[i] for i in dict.fromkeys(theirs.word_of[b] for b in stretch.heard)]
            parts = _shared_out([ours.texts[a] for a in stretch.written], in_place)
            for a, part in zip(stretch.written, parts, strict=True):
                sources[ours.word_of[a]].append(part)
        elif len(stretch.written) == len(stretch.heard):
            for a, b in zip(stretch.written, stretch.heard, strict=True):
                word = heard[theirs.word_of[b]]
                if stretch.kind != "same":  # its confidence is another word's
                    word = word._replace(confidence=None)
                sources[ours.word_of[a]].append(word)
    words: list[Word] = []
    for is_known, run in itertools.groupby(range(len(written)), lambda i: bool(sources[i])):
        positions = list(run)
        if is_known:
            for i in positions:
                first, last = sources[i][0], sources[i][-1]
                words.append(Word(written[i], first.start, last.end, first.confidence))
            continue
        after = positions[-1] + 1
        opening = words[-1].end if words else start
        closing = max(sources[after][0].start if after < len(written) else end, opening)
        edges = _spoken_edges([written[i] for i in positions])
        times = (opening + (closing - opening) * edges).round(3).tolist()
        words += map(Word, (written[i] for i in positions), times, times[1:])
    return words


class _Recording:
    """One example, with what was heard in it. Times are from the example's start."""

    def __init__(
        self, aligner: "Aligner", example: Example, seconds: float, advance: Advance
    ) -> None:
        self._aligner = aligner
        self._example = example
        self._seconds = seconds
        spans = word_spans(example.text)
        self._written = [example.text[start:end] for start, end in spans]
        self._starts = [*(start for start, _ in spans), len(example.text)]
        transcript = transcribe_long(aligner.decoder, FileRecording.of(example), advance)
        self._heard, self._language = transcript.words, transcript.language
        self._ours = _Parts.of(self._written)
        self._theirs = _Parts.of([word.text for word in self._heard])
        self._moment = functools.cache(self._quietest_in)

    def _read(self, start: float, end: float, rate: int) -> np.ndarray:
        example = self._example
        offset = example.offset + start
        return read_audio(example.audio, rate, offset, end - start, channel=example.channel)

    def _quietest_in(self, cut: _Cut) -> float:
        if cut.latest <= cut.earliest or cut.latest == self._seconds:
            return cut.latest
        rate = self._aligner.decoder.model.sample_rate
        pause = self._read(cut.earliest, cut.latest, rate) if cut.heard else np.zeros(0)
        return cut.earliest + quietest(pause, rate) / rate

    def _cut(self, our_part: int, their_part: int) -> _Cut:
        written = _word_at(self._ours, our_part, len(self._written))
        heard = _word_at(self._theirs, their_part, len(self._heard))
        earliest = min(self._heard[heard - 1].end, self._seconds) if heard else 0.0
        latest = self._heard[heard].start if heard < len(self._heard) else self._seconds
        return _Cut(written, heard, earliest, latest)

    def _cuts(self, passage: list[Stretch]) -> list[_Cut]:
        within = (
            self._cut(a, b)
            for stretch in passage
            if stretch.kind == "same"
            for a, b in zip(stretch.written[1:], stretch.heard[1:], strict=True)
            if self._ours.starts_word(a) and self._theirs.starts_word(b)
        )
        first = self._cut(passage[0].written.start, passage[0].heard.start)
        last = self._cut(passage[-1].written.stop, passage[-1].heard.stop)
        return _choose_cuts([first, *within, last], self._moment, self._aligner.max_seconds)

    def _utterance(self, first: _Cut, last: _Cut, is_spoken: bool) -> Utterance:
        written = self._written[first.written : last.written]
        heard = self._heard[first.heard : last.heard]
        start = max(self._moment(first), first.latest - _MARGIN_SECONDS)
        end = max(min(self._moment(last), last.earliest + _MARGIN_SECONDS), start)
        if not heard:
            start, end = first.earliest, max(last.latest, first.earliest)
        text = self._example.text[self._starts[first.written] : self._starts[last.written]].strip()
        wer = Errors.between(PLAIN(text), PLAIN(join_words(word.text for word in heard))).wer
        decoder = self._aligner.decoder
        if is_spoken and wer and 0 < end - start <= decoder.whole_seconds:
            rate = decoder.model.sample_rate
            clip = Clip(self._example.audio, start, self._read(start, end, rate), rate)
            heard = self._aligner.force_align(clip, written, self._language) or heard
        shift = self._example.offset
        timed = _with_times(written, heard, start, end) if is_spoken else []
        words = [
            x._replace(start=round(shift + x.start, 3), end=round(shift + x.end, 3)) for x in timed
        ]
        return Utterance(shift + start, shift + end, text, wer, words)

    def utterances(self) -> Iterator[Utterance]:
        stretches = matched(self._ours.texts, self._theirs.texts)
        for is_spoken, passage in itertools.groupby(stretches, lambda x: x.kind != "other"):
            for first, last in itertools.pairwise(self._cuts(list(passage))):
                yield self._utterance(first, last, is_spoken)


def _word_at(parts: _Parts, part: int, words: int) -> int:
    """The first part goes with any marks before it."""
    if part == len(parts.texts):
        return words
    return parts.word_of[part] if part else 0


class Aligner:
    def __init__(self, decoder: ClipDecoder, rules: TextRules, max_seconds: float) -> None:
        self.decoder = decoder
        self.max_seconds = max_seconds
        self._spelling = Spelling(decoder.tokenizer, rules)

    def force_align(self, clip: Clip, written: list[str], language: str | None) -> list[Word]:
        """No words if some cannot be spelt, as figures may not: the rest would take their sound."""
        text = self._spelling(join_words(written))
        can_spell = all(map(self._spelling.covers, set(text) - {" "}))
        return self.decoder.force_align(clip, text, language) if can_spell else []

    def utterances(self, example: Example, seconds: float, advance: Advance) -> Iterator[Utterance]:
        return _Recording(self, example, seconds, advance).utterances()
