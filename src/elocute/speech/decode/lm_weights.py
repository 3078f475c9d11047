"""Tunes how much a language model counts, on a run's validation data."""

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from elocute.config.section import replace_keys
from elocute.data.audio.recordings import FileRecording
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus, read_scored
from elocute.data.corpus.index.building import memoize
from elocute.io.json_files import read_json_object, validate_stored
from elocute.io.writing import write_atomically
from elocute.nn.layers import weights_digest
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.scoring.error_rates import plain_errors
from elocute.speech.batch_limit import map_batches
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import read_clip, transcribe_recordings
from elocute.speech.search.fusion import Scorer, Weights

_NGRAM_WEIGHTS = (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.3, 1.7, 2.2)
_BONUSES = (-3.0, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 6.0)
# A greater weight calls for a greater bonus, so the two also move together.
_MOVES = ((1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))
_NGRAM_SECONDS = 900
_RESCORING_WEIGHTS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5)
_RESCORING_UTTERANCES = 1000
_FILE_VERSION = 1
_USUAL_TRIALS = 12
_OFF = Weights(0.0, 0.0)


class _Tuned(NamedTuple):
    weight: float
    bonus: float
    wer: float
    wer_without: float

    def log(self, corpus: Corpus, flags: str) -> None:
        rates = f"WER {self.wer:.1%}, and none {self.wer_without:.1%}"
        log.info("On validation data (%s), %s has %s.", corpus, flags, rates)


def _climb(
    references: list[str],
    texts_with: Callable[[Weights], Iterable[str]],
    start: Weights,
    neighbours: Callable[[Weights], Iterable[Weights]],
) -> _Tuned:
    """Moves to the first neighbour with fewer errors, until none has. No help means weight 0."""

    @functools.cache
    def error_rates(weights: Weights) -> tuple[float, float]:
        errors = plain_errors(references, texts_with(weights))
        advance(1)
        return errors.wer, errors.cer

    def first_better(weights: Weights) -> Weights | None:
        return next((x for x in neighbours(weights) if error_rates(x) < error_rates(weights)), None)

    with progress("Tuning the language model's weight", _USUAL_TRIALS) as advance:
        best = start
        while better := first_better(best):
            best = better
        best = min(_OFF, best, key=error_rates)
    return _Tuned(best.weight, best.bonus, error_rates(best)[0], error_rates(_OFF)[0])


def _read_validation(data: AudioDataConfig) -> Corpus:
    return read_scored(replace_keys(data, allow_commands=False), [])


def validation_data(data: AudioDataConfig) -> Corpus | None:
    if not data.has_validation:
        return None
    try:
        return _read_validation(data)
    except ElocuteError as error:
        log.warning("the language model's weight cannot be tuned on validation data: %s", error)
        return None


def _ngram_neighbours(weights: Weights) -> Iterable[Weights]:
    # A plugin's head may start from values that are not on the grid.
    row = int(np.abs(np.subtract(_NGRAM_WEIGHTS, weights.weight)).argmin())
    column = int(np.abs(np.subtract(_BONUSES, weights.bonus)).argmin())
    for down, across in _MOVES:
        if 0 <= row + down < len(_NGRAM_WEIGHTS) and 0 <= column + across < len(_BONUSES):
            yield Weights(_NGRAM_WEIGHTS[row + down], _BONUSES[column + across])


def _tune_ngrams(decoder: ClipDecoder, scorer: Scorer, corpus: Corpus) -> _Tuned:
    """The audio is encoded once, and searched in each trial."""
    texts, clips = [], []
    for example in corpus:
        try:
            clips.append(read_clip(decoder, FileRecording.of(example)))
            texts.append(example.text)
        except ElocuteError as error:
            log.warning("%s. The weight is tuned without it.", error)
    seconds = np.array([clip.seconds for clip in clips])
    encoded = [
        *map_batches(decoder.model, seconds, lambda x: decoder.encode([clips[i] for i in x]))
    ]

    def texts_with(weights: Weights) -> Iterable[str]:
        fused = decoder.without_words().with_ngrams(scorer, weights)
        return (x.text for _, frames in encoded for x in fused.from_frames(*frames))

    references = [texts[index] for batch, _ in encoded for index in batch]
    return _climb(references, texts_with, decoder.head.lm_weights, _ngram_neighbours)


def tune_ngram_weights(
    decoder: ClipDecoder, scorer: Scorer, file_stamp: object, data: AudioDataConfig
) -> Weights:
    """The head's defaults, if there is no validation data. The result is kept in the cache."""
    corpus = validation_data(data)
    if corpus:
        corpus = corpus.select(corpus.seconds <= decoder.whole_seconds)
    if not corpus:
        return decoder.head.lm_weights
    corpus = corpus.sample(1 + int(_NGRAM_SECONDS / corpus.seconds.mean()))
    key = "n-grams", weights_digest(decoder.model), decoder.config, corpus.fingerprint(), file_stamp
    stored = memoize(key, lambda: json.dumps(_tune_ngrams(decoder, scorer, corpus)).encode())
    tuned = _Tuned(*json.loads(stored))
    tuned.log(corpus, f"--lm-weight {tuned.weight:g} --lm-bonus {tuned.bonus:g}")
    return Weights(tuned.weight, tuned.bonus)


def _tune_rescoring(decoder: ClipDecoder, rescorer: Any, data: AudioDataConfig) -> float:
    """The audio is searched once, and its beams are ranked again in each trial."""
    try:
        corpus = _read_validation(data).sample(_RESCORING_UTTERANCES)
    except ElocuteError as error:
        raise ElocuteError(
            f"give --rescore-weight, since it cannot be tuned on validation data: {error}"
        ) from None
    references, beams = [], []
    recordings = [FileRecording.of(example) for example in corpus]
    for index, outcome in transcribe_recordings(decoder.without_words(), recordings):
        if isinstance(outcome, ElocuteError):
            log.warning("%s. The weight is tuned without it.", outcome)
        elif outcome.alternatives:  # a long recording with no speech has none
            texts, scores = zip(*outcome.alternatives, strict=True)
            beams.append((texts, scores, np.array(rescorer.pseudo_log_likelihoods(texts))))
            references.append(corpus[index].text)

    def texts_with(weights: Weights) -> Iterable[str]:
        for texts, scores, likelihoods in beams:
            yield texts[np.argmax(scores + weights.weight * likelihoods)]

    grid = [Weights(weight, 0.0) for weight in _RESCORING_WEIGHTS]
    tuned = _climb(references, texts_with, _OFF, lambda _: grid)
    tuned.log(corpus, f"--rescore-weight {tuned.weight:g}")
    return tuned.weight


def tune_rescoring_weight(
    decoder: ClipDecoder, rescorer: Any, file: Path, data: AudioDataConfig
) -> float:
    """The result is kept in `file`, so that it goes wherever the run does."""
    stored = read_json_object(file, optional=True)
    is_current = stored.get("version") == _FILE_VERSION
    known = validate_stored(stored.get("weights"), dict[str, float], file) if is_current else {}
    key = f"{weights_digest(decoder.model, rescorer)} beam {decoder.config.beam}"
    if decoder.config.head:
        key += f" head {decoder.config.head}"
    if decoder.lm_weights:
        key += f" lm {decoder.lm_weights}"
    if key not in known:
        known[key] = _tune_rescoring(decoder, rescorer, data)
        if file.exists() and stored.keys() != {"version", "weights"}:  # it is not ours
            return known[key]
        text = json.dumps({"version": _FILE_VERSION, "weights": known}, indent=1)
        try:
            write_atomically(file, text)
        except OSError as error:
            log.warning("%s cannot be written (%s); it will be tuned again", file, error.strerror)
    return known[key]
