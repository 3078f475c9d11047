"""Cuts a long recording and its transcript into utterances, and times the transcript's words.

The recording is recognised segment by segment, and the result is matched with the transcript. Cuts
fall around each passage that only one of them has. Others fall between two words that were both
heard as written, at the longest pauses first. An utterance that was misheard is then aligned by
force. So memory is bounded, and a skipped or an added passage spoils nothing else.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elocute.data.audio.recordings import FileRecording
from elocute.data.corpus.corpus import Corpus
from elocute.data.example import Example
from elocute.data.normalizing import PLAIN
from elocute.data.words import join_words, split_words, word_spans
from elocute.io.outputs import Outputs
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.scoring.error_rates import Errors
from elocute.speech.decode.clips import Advance, ClipDecoder
from elocute.speech.decode.cues import CueLimits
from elocute.speech.decode.recordings import transcribe_long
from elocute.speech.decode.segmenting import Clip, quietest
from elocute.speech.decode.subtitles import to_subtitles
from elocute.speech.decode.words import Word
from elocute.speech.search.ngrams.sentences import Spelling
from elocute.speech.tools.manifests import Entry, as_lines, path_from
from elocute.speech.tools.matching import Stretch, count_digits, match_words

_MARGIN_SECONDS = 1.0  # of a longer pause, which belongs to no utterance
_LETTERS_FOR_A_DIGIT = 3  # more, when it is spelt out
_LEAST_KEPT = 0.1  # of the words
_FEWEST_JUDGED = 10  # words; a good model may miss all of fewer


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
    words: int  # how many there are

    @classmethod
    def of(cls, words: list[str]) -> "_Parts":
        parts = [(x, index) for index, word in enumerate(words) for x in split_words(PLAIN(word))]
        return cls([text for text, _ in parts], [index for _, index in parts], len(words))

    def words_before(self, part: int) -> int:
        """The first part goes with any marks before it."""
        if part == len(self.texts):
            return self.words
        return self.word_of[part] if part else 0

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
    pauses = [round(cut.latest - cut.earliest, 2) for cut in cuts]
    kept = {0, len(cuts) - 1}
    waiting = [(0, len(cuts) - 1)]
    while waiting:
        first, last = waiting.pop()
        if last - first > 1 and moment(cuts[last]) - moment(cuts[first]) > max_seconds:
            # Of equal pauses, the one nearest the middle.
            best = max(range(first + 1, last), key=lambda i: (pauses[i], min(i - first, last - i)))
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
    for stretch in match_words(ours.texts, theirs.texts):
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


class Alignment:
    """One example, with what was heard in it. Times are from the example's start."""

    def __init__(
        self,
        decoder: ClipDecoder,
        spelling: Spelling,
        example: Example,
        seconds: float,
        advance: Advance,
    ) -> None:
        self._decoder = decoder
        self._spelling = spelling
        self._example = example
        self._seconds = seconds
        spans = word_spans(example.text)
        self._written = [example.text[start:end] for start, end in spans]
        self._starts = [*(start for start, _ in spans), len(example.text)]
        transcript = transcribe_long(decoder, FileRecording.of(example), advance)
        self._heard, self._language = transcript.words, transcript.language
        self._ours = _Parts.of(self._written)
        self._theirs = _Parts.of([word.text for word in self._heard])
        self._moment = functools.cache(self._quietest_in)

    def _read(self, start: float, end: float) -> Clip:
        example, rate = self._example, self._decoder.model.sample_rate
        part = FileRecording(example.audio, example.offset + start, end - start, example.channel)
        return Clip(example.audio, start, part.read(rate), rate)

    def _quietest_in(self, cut: _Cut) -> float:
        if cut.latest <= cut.earliest or cut.latest == self._seconds:
            return cut.latest
        if not cut.heard:
            return cut.earliest
        pause = self._read(cut.earliest, cut.latest)
        return cut.earliest + quietest(pause.samples, pause.rate) / pause.rate

    def _cut(self, our_part: int, their_part: int) -> _Cut:
        written, heard = self._ours.words_before(our_part), self._theirs.words_before(their_part)
        earliest = min(self._heard[heard - 1].end, self._seconds) if heard else 0.0
        latest = self._heard[heard].start if heard < len(self._heard) else self._seconds
        return _Cut(written, heard, earliest, latest)

    def _cuts(self, passage: list[Stretch], max_seconds: float) -> list[_Cut]:
        within = (
            self._cut(a, b)
            for stretch in passage
            if stretch.kind == "same"
            for a, b in zip(stretch.written[1:], stretch.heard[1:], strict=True)
            if self._ours.starts_word(a) and self._theirs.starts_word(b)
        )
        first = self._cut(passage[0].written.start, passage[0].heard.start)
        last = self._cut(passage[-1].written.stop, passage[-1].heard.stop)
        return _choose_cuts([first, *within, last], self._moment, max_seconds)

    def _force_align(self, written: list[str], start: float, end: float) -> list[Word]:
        """No words if some cannot be spelt, as figures may not: the rest would take their sound."""
        text = self._spelling(join_words(written))
        if not all(map(self._spelling.covers, set(text) - {" "})):
            return []
        return self._decoder.force_align(self._read(start, end), text, self._language)

    def _utterance(self, first: _Cut, last: _Cut, is_spoken: bool) -> Utterance:
        written = self._written[first.written : last.written]
        heard = self._heard[first.heard : last.heard]
        start = max(self._moment(first), first.latest - _MARGIN_SECONDS)
        end = max(min(self._moment(last), last.earliest + _MARGIN_SECONDS), start)
        if not heard:
            start, end = first.earliest, max(last.latest, first.earliest)
        text = self._example.text[self._starts[first.written] : self._starts[last.written]].strip()
        wer = Errors.between(PLAIN(text), PLAIN(join_words(word.text for word in heard))).wer
        if is_spoken and wer and 0 < end - start <= self._decoder.whole_seconds:
            heard = self._force_align(written, start, end) or heard
        shift = self._example.offset
        timed = _with_times(written, heard, start, end) if is_spoken else []
        words = [
            x._replace(start=round(shift + x.start, 3), end=round(shift + x.end, 3)) for x in timed
        ]
        return Utterance(shift + start, shift + end, text, wer, words)

    def utterances(self, max_seconds: float) -> Iterator[Utterance]:
        stretches = match_words(self._ours.texts, self._theirs.texts)
        for is_spoken, passage in itertools.groupby(stretches, lambda x: x.kind != "other"):
            for first, last in itertools.pairwise(self._cuts(list(passage), max_seconds)):
                yield self._utterance(first, last, is_spoken)


def entry_of(example: Example, utterance: Utterance, out: Path) -> Entry:
    return {
        "audio_filepath": path_from(out, example.audio),
        "offset": round(utterance.start, 3),
        "duration": round(utterance.end - utterance.start, 3),
        "text": utterance.text,
        "speaker": example.speaker,
        **({} if example.channel is None else {"channel": example.channel}),
        "wer": round(utterance.wer, 3),
        "words": [word.record() for word in utterance.words],
    }


def subtitle_files(corpus: Corpus, kinds: Sequence[str], folder: Path) -> dict[Path, str]:
    """Each with its recording."""
    stems = {example.audio: Path(example.audio).stem for example in corpus}
    if len(set(stems.values())) < len(stems):
        raise ElocuteError("two of the recordings have one name, and so would their subtitles")
    return {folder / f"{stem}.{kind}": audio for audio, stem in stems.items() for kind in kinds}


def subtitles_of(utterances: list[Utterance], path: Path, limits: CueLimits | None = None) -> str:
    timed = sorted((x for x in utterances if x.words), key=lambda x: x.start)
    words = [word for utterance in timed for word in utterance.words]
    text = join_words(utterance.text for utterance in timed)
    return to_subtitles(words, path.suffix == ".vtt", text, limits)


def check_enough_kept(
    good: list[Entry], doubtful: list[Entry], path: Path, outputs: Outputs
) -> None:
    """A failure leaves the doubtful at `path` to be looked at, unless that would replace a file."""
    kept, rest = (sum(len(split_words(x["text"])) for x in some) for some in (good, doubtful))
    total = kept + rest
    if kept > _LEAST_KEPT * total:
        log.info("%s of the %s words are kept.", f"{kept:,}", f"{total:,}")
        return
    fails = total >= _FEWEST_JUDGED
    whereabouts = "nothing is written" if fails and path.exists() else f"the rest are in {path}"
    advice = (
        f"only {kept:,} of the {total:,} words were found in the audio; {whereabouts}. Check that "
        "each text is its recording's. Align with a model that knows the language, such as "
        "openai/whisper-small with --language, or raise --max-wer"
    )
    if not fails:
        log.warning("%s", advice)
        return
    if not path.exists():
        outputs.write({path: as_lines(doubtful)})
    raise ElocuteError(advice)
