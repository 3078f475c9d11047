"""Scores the transcripts that another runtime makes with an export, beside the model's own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from elocute.config.section import replace_keys
from elocute.data.corpus.corpus import Corpus, read_scored
from elocute.data.normalizing import PLAIN
from elocute.exporters.base import ExportOptions, Findings
from elocute.exporters.scores import is_much_worse
from elocute.runtime.errors import ElocuteError
from elocute.scoring.error_rates import Errors
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.evaluation import compared_texts, evaluate
from elocute.speech.asr.recognizer import Recognizer

_MOST_GIVEN_UTTERANCES = 2000
_Pairs = Sequence[tuple[str, str]]  # references and transcripts


class ScoredSample(NamedTuple):
    """The utterances that an export is scored on."""

    corpus: Corpus
    total: int  # that they were taken from
    is_given: bool  # by the user; otherwise they are the run's validation data

    @property
    def kind(self) -> str:
        return "utterances" if self.is_given else "validation utterances"

    def __str__(self) -> str:
        if len(self.corpus) < self.total:
            return f"{len(self.corpus):,} of the {self.total:,} {self.kind}"
        if self.total == 1:
            return f"one {self.kind.removesuffix('s')}"
        return f"all {self.total:,} {self.kind}"


def scored_sample(
    config: AsrConfig, options: ExportOptions, most: int, longest: float = math.inf
) -> ScoredSample | None:
    """From the user's data; or else up to `most` validation utterances, if they are still there."""
    try:
        corpus = read_scored(replace_keys(config.data, allow_commands=False), list(options.data))
        fitting = corpus.select(corpus.seconds <= longest)
        if not len(fitting):
            raise ElocuteError(f"--data needs utterances of at most {longest:g} s for this format")
    except ElocuteError:
        if options.data:
            raise
        return None
    chosen = fitting.sample(_MOST_GIVEN_UTTERANCES if options.data else most)
    return ScoredSample(chosen, len(corpus), bool(options.data))


class Baseline:
    """The model as `eval` scores it, but without hot words or a prompt, which no export holds."""

    def __init__(self, model: Recognizer, config: AsrConfig, sample: ScoredSample) -> None:
        self._sample = sample
        # Other data may be written in another style than the run's.
        self._normalize = PLAIN if sample.is_given else str
        self._ignores_style = model.keeps_style and not sample.is_given
        decoder = model.decoder(config.decode.model_copy(update={"hot_words": [], "prompt": None}))
        self._rows = evaluate(decoder, sample.corpus, normalize=self._normalize).rows

    @property
    def languages(self) -> list[str | None]:
        """What the model took each utterance for."""
        return [row.get("heard_language") for row in self._rows]

    def compare(self, runtime: str, texts: Sequence[str], findings: Findings) -> None:
        """`texts` are the runtime's, one for each utterance."""
        corpus = self._sample.corpus
        pairs = compared_texts(corpus, texts, self._ignores_style)
        theirs = [(self._normalize(reference), self._normalize(x)) for reference, x in pairs]
        ours = [(row["reference"], row["text"]) for row in self._rows]
        manner = ", without case or punctuation" if self._sample.is_given else ""
        findings.report_scores(
            f"{self._sample}{manner}",
            {runtime: _error_rates(theirs), "PyTorch": _error_rates(ours)},
            {"utterances": len(corpus)},
            _is_much_worse(theirs, ours),
        )


def _error_rates(pairs: _Pairs) -> dict[str, float]:
    errors = Errors.total(Errors.between(*pair) for pair in pairs)
    return {"wer": errors.wer, "cer": errors.cer}


def _is_much_worse(their_pairs: _Pairs, our_pairs: _Pairs) -> bool:
    """In words or in characters, since a weak model gets most words wrong either way."""
    theirs = [Errors.between(PLAIN(reference), PLAIN(text)) for reference, text in their_pairs]
    ours = [Errors.between(PLAIN(reference), PLAIN(text)) for reference, text in our_pairs]
    in_words = is_much_worse(
        [x.word_edits for x in theirs], [x.word_edits for x in ours], [x.words for x in ours]
    )
    in_characters = is_much_worse(
        [x.character_edits for x in theirs],
        [x.character_edits for x in ours],
        [x.characters for x in ours],
    )
    return in_words or in_characters
