"""What is in a corpus, and all that is wrong with it."""

import functools
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from elocute.config.section import LARGEST, revised
from elocute.data.audio.channels import noticing_cancellation
from elocute.data.audio.recordings import FileRecording
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.problems import are_few, by_cause
from elocute.data.example import Example, Problem
from elocute.run.resolve.drafting import Data, paths_of, with_settings
from elocute.runtime.errors import ElocuteError, listing

if TYPE_CHECKING:
    from elocute.run.loading import ModelOrRun

_RATE = 16_000
_AT_A_TIME = 256
_LISTED_SINGLY = 20  # of one cause; --json has them all
_MOST_CHARACTERS_A_SECOND = 40
_LISTING_SLACK_SECONDS = 0.25
_PROBABLY_WRONG = 0.4


def _listen(example: Example, limits: AudioDataConfig) -> tuple[str | None, list[str]]:
    """What makes the example useless, if anything; and what only looks wrong."""
    count = 0
    peak = np.float32(0)
    try:
        with noticing_cancellation() as cancelled:
            for block in FileRecording.of(example).blocks(_RATE):
                count = count + len(block)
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


def _suspects(model: "ModelOrRun", language: str | None, corpus: Corpus) -> list[dict[str, Any]]:
    # A plain check does without models.
    from elocute.api.transcribe import build_decoder, recognizer_config
    from elocute.run.loading import opened
    from elocute.speech.tools.suspects import suspects

    with opened(model, language=language) as recognizer:
        config = recognizer_config(recognizer, "--model")
        return suspects(build_decoder(recognizer, config, {"language": language}), corpus)


def check(
    data: Data,
    *,
    model: "ModelOrRun | None" = None,
    language: str | None = None,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
) -> dict[str, Any]:
    """Decodes a whole speech corpus. Returns what `elocute check --json` prints.

    That has its `examples`, `hours` and the like, and lists of its `problems` and `warnings`.
    `settings` say how to read it, as "data.columns.text=wrd" does. With a recogniser as `model`
    it also has `suspects`: the utterances that are heard otherwise, the most doubtful first.
    """
    if language and model is None:
        raise ElocuteError("--language is for the recogniser that --model names")
    paths = paths_of(data)
    config = AudioDataConfig(open_first=LARGEST, drop_tags=False)
    config = with_settings(revised(config, root=root, allow_commands=allow_commands), settings)
    corpus = Corpus(paths, config, use="any", is_strict=False)
    # Training would leave the minor ones out and go on, and so they do not fail the check.
    are_tolerated = are_few(len(corpus.problems), len(corpus))
    problems = [x for x in corpus.problems if not (x.is_minor and are_tolerated)]
    warnings: list[object] = [*corpus.warnings]
    warnings += [f"{x} (it is left out)" for x in corpus.problems if x.is_minor and are_tolerated]
    listen = functools.partial(_listen, limits=config)
    characters: Counter[str] = Counter()
    speakers = set()
    sound = np.ones(len(corpus), bool)
    first_listed: dict[int, int] = {}
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(corpus), _AT_A_TIME):
            examples = list(corpus.select(np.arange(start, min(start + _AT_A_TIME, len(corpus)))))
            for index, (fault, doubts) in enumerate(pool.map(listen, examples), start):
                example = examples[index - start]
                if fault:
                    problems.append(Problem(example.origin, fault))
                    sound[index] = False
                    continue
                place = hash((example.audio, example.offset, example.channel))
                first = first_listed.setdefault(place, index)
                doubts += [f"the audio is that of {corpus[first].origin}"] if first < index else []
                warnings += [Problem(example.origin, doubt) for doubt in doubts]
                characters.update(example.text)
                speakers.add(example.speaker)
    if not len(corpus) and not problems:
        problems.append(Problem(", ".join(map(str, paths)), "no utterances are listed"))
    seconds = corpus.seconds[sound].astype(np.float64)
    quantiles = np.quantile(seconds, [0, 0.5, 0.95, 1]).round(3).tolist() if len(seconds) else []
    heard = {} if model is None else {"suspects": _suspects(model, language, corpus.select(sound))}
    return {
        "examples": len(seconds),
        "hours": float(seconds.sum()) / 3600,
        "seconds": dict(zip(("min", "median", "p95", "max"), quantiles, strict=False)),
        "speakers": len(speakers - {None}),
        "formats": {f"{rate} Hz x {n}": count for (rate, n), count in corpus.formats.most_common()},
        "characters": dict(characters.most_common()),
        "problems": list(map(str, problems)),
        "warnings": list(map(str, warnings)),
        **heard,
    }


def describe(findings: dict[str, Any]) -> str:
    def counted(key: str, spell: str) -> str:
        return ", ".join(spell.format(*pair) for pair in findings[key].items())

    lines = [
        f"{findings['examples']:,} examples, {findings['hours']:,.3f} hours, "
        f"{findings['speakers']:,} named speakers",
        f"Seconds: {counted('seconds', '{} {:g}')}",
        f"Audio: {counted('formats', '{} channel(s): {:,}')}",
        f"Characters: {counted('characters', '{!r} {:,}')}",
    ]
    for key in ("warnings", "problems"):
        causes = by_cause(findings[key], _LISTED_SINGLY)
        lines.append(f"{len(findings[key]):,} {key}{listing(causes, most=len(causes))}")
    if "suspects" in findings:
        wrong = [
            f"{x['origin']}: {x['text']!r} is heard as {x['heard']!r}"
            for x in findings["suspects"]
            if x["doubt"] >= _PROBABLY_WRONG
        ]
        lines.append(
            f"{len(wrong):,} transcripts are probably wrong{listing(wrong, most=_LISTED_SINGLY)}"
        )
    return "\n".join(lines)
