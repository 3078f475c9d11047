"""Decoding a whole corpus, to report what is in it and all that is wrong with it."""

import functools
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NotRequired, TypedDict

import numpy as np

from elocute.data.audio.recordings import FileRecording
from elocute.data.audio.samples import noticing_cancellation
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.problems import are_few, by_cause
from elocute.data.example import Example, Problem
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import counted

_RATE = 16_000
_AT_A_TIME = 256
_LISTED_SINGLY = 20  # of one cause; --json has them all
_MOST_CHARACTERS_A_SECOND = 40
_LISTING_SLACK_SECONDS = 0.25
_PROBABLY_WRONG = 0.4


class Suspect(TypedDict):
    """An utterance that a recogniser hears otherwise. `doubt` runs from 0 to 1."""

    origin: str
    path: str
    text: str
    heard: str
    doubt: float


class CorpusReport(TypedDict):
    """What `elocute check --json` prints."""

    examples: int
    hours: float
    seconds: dict[str, float]
    """The `min`, `median`, `p95` and `max` of the utterances' lengths."""
    speakers: int
    formats: dict[str, int]
    """The number of recordings with each sample rate and channel count."""
    characters: dict[str, int]
    problems: list[str]
    warnings: list[str]
    suspects: NotRequired[list[Suspect]]
    """Only with a model. The most doubtful come first."""


def _listen(example: Example, limits: AudioDataConfig) -> tuple[str | None, list[str]]:
    """What makes the example useless, if anything; and what only looks wrong."""
    count = 0
    peak = np.float32(0)
    try:
        with noticing_cancellation() as cancelled:
            for block in FileRecording.of(example).blocks(_RATE):
                count += len(block)
                peak = np.maximum(peak, np.abs(block).max(initial=0))
    except ElocuteError as error:
        return str(error), []
    if not count or not np.isfinite(peak):
        fault = "samples that are not numbers" if count else "no samples"
        return f"{example.audio} holds {fault}; export it again", []
    seconds = count / _RATE
    listed = example.listed_seconds
    doubts = {
        "the transcript is empty": not example.text,
        "the audio is silent": not peak,
        "its channels cancel each other, so the loudest is used": bool(cancelled),
        f"it lasts {seconds:.2f} s, not {listed} s as listed": (
            listed is not None and abs(listed - seconds) > _LISTING_SLACK_SECONDS
        ),
        f"at {seconds:.2f} s it is too short to train on": seconds < limits.min_seconds,
        f"at {seconds:.0f} s it is too long to train on; `elocute align` cuts it": (
            seconds > limits.max_seconds
        ),
        f"{len(example.text)} characters cannot be said in {seconds:.2f} s": (
            len(example.text) > _MOST_CHARACTERS_A_SECOND * seconds
        ),
    }
    return None, [doubt for doubt, holds in doubts.items() if holds]


def _listen_to_all(corpus: Corpus) -> Iterator[tuple[Example, tuple[str | None, list[str]]]]:
    listen = functools.partial(_listen, limits=corpus.config)
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(corpus), _AT_A_TIME):
            examples = list(corpus.select(slice(start, start + _AT_A_TIME)))
            yield from zip(examples, pool.map(listen, examples), strict=True)


def check_corpus(corpus: Corpus, name: str) -> tuple[CorpusReport, Corpus]:
    """The report, and the examples that can be decoded. `corpus` must not be strict."""
    problems = list(corpus.problems)
    warnings: list[object] = [*corpus.warnings]
    if are_few(len(problems), len(corpus)):  # training would leave the minor ones out and go on
        warnings += [f"{x} (it is left out)" for x in problems if x.is_minor]
        problems = [x for x in problems if not x.is_minor]
    characters: Counter[str] = Counter()
    speakers = set()
    is_usable = np.ones(len(corpus), bool)
    first_listed: dict[int, int] = {}
    for index, (example, (fault, doubts)) in enumerate(_listen_to_all(corpus)):
        if fault:
            problems.append(Problem(example.origin, fault))
            is_usable[index] = False
            continue
        segment = hash((example.audio, example.offset, example.channel))
        first = first_listed.setdefault(segment, index)
        if first < index:
            doubts.append(f"the audio is that of {corpus[first].origin}")
        warnings += [Problem(example.origin, doubt) for doubt in doubts]
        characters.update(example.text)
        speakers.add(example.speaker)
    if not len(corpus) and not problems:
        problems.append(Problem(name, "no utterances are listed"))
    seconds = corpus.seconds[is_usable].astype(np.float64)
    quantiles = np.quantile(seconds, [0, 0.5, 0.95, 1]).round(3).tolist() if len(seconds) else []
    report = CorpusReport(
        examples=len(seconds),
        hours=float(seconds.sum()) / 3600,
        seconds=dict(zip(("min", "median", "p95", "max"), quantiles, strict=False)),
        speakers=len(speakers - {None}),
        formats={f"{rate} Hz x {n}": count for (rate, n), count in corpus.formats.most_common()},
        characters=dict(characters.most_common()),
        problems=list(map(str, problems)),
        warnings=list(map(str, warnings)),
    )
    return report, corpus.select(is_usable)


def describe(report: CorpusReport) -> str:
    lines = [
        f"{counted(report['examples'], 'examples')}, {report['hours']:,.3f} hours, "
        f"{counted(report['speakers'], 'named speakers')}",
        "Seconds: " + ", ".join(f"{name} {x:g}" for name, x in report["seconds"].items()),
        "Audio: " + ", ".join(f"{x} channel(s): {n:,}" for x, n in report["formats"].items()),
        "Characters: " + ", ".join(f"{x!r} {n:,}" for x, n in report["characters"].items()),
    ]
    for kind, messages in (("warnings", report["warnings"]), ("problems", report["problems"])):
        causes = by_cause(messages, _LISTED_SINGLY)
        lines.append(counted(len(messages), kind) + listing(causes, most=len(causes)))
    if "suspects" in report:
        wrong = [
            f"{x['origin']}: {x['text']!r} is heard as {x['heard']!r}"
            for x in report["suspects"]
            if x["doubt"] >= _PROBABLY_WRONG
        ]
        shown = listing(wrong, most=_LISTED_SINGLY)
        verb = "is" if len(wrong) == 1 else "are"
        lines.append(f"{counted(len(wrong), 'transcripts')} {verb} probably wrong{shown}")
    return "\n".join(lines)
