"""A language model re-ranks a recogniser's alternatives."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from elocute.config.section import revised
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import read_scored
from elocute.io.files import read_json_object, shaped, write_atomically
from elocute.nn.layers import weights_digest
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.scoring.error_rates import Errors
from elocute.speech.asr.evaluation import decode_corpus
from elocute.speech.decode.transcriber import Decoder, Rescorer

_VERSION = 1
_TUNING_UTTERANCES = 1000
_WEIGHTS = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5)
LanguageModel = Any  # an nn.Module with `pseudo_log_likelihoods`


def _tune(decoder: Decoder, language: LanguageModel, data: AudioDataConfig) -> float:
    """The smallest of the weights that give the fewest errors on the run's validation data."""
    try:
        corpus = read_scored(revised(data, allow_commands=False), []).sample(_TUNING_UTTERANCES)
    except ElocuteError as error:
        raise ElocuteError(
            f"give --rescore-weight, since it cannot be tuned on validation data: {error}"
        ) from None
    errors = np.zeros(len(_WEIGHTS), np.int64)
    for decoded in decode_corpus(decoder, corpus):
        for index, transcript in decoded.transcripts.items():
            texts, scores = zip(*transcript.alternatives, strict=True)
            plain = map(data.rules(), texts)
            edits = np.array([Errors.between(corpus[index].text, x).word_edits for x in plain])
            totals = scores + np.outer(_WEIGHTS, language.pseudo_log_likelihoods(texts))
            errors += edits[totals.argmax(1)]
    best = int(errors.argmin())
    log.info(
        "On %s of validation data, the weight %g gives %d word errors, and none gives %d.",
        corpus,
        _WEIGHTS[best],
        errors[best],
        errors[0],
    )
    return _WEIGHTS[best]


def tuned_weight(
    decoder: Decoder, language: LanguageModel, data: AudioDataConfig, file: Path
) -> float:
    """The language model's weight, which is tuned once and then kept in `file`."""
    stored = read_json_object(file, optional=True)
    is_current = stored.get("version") == _VERSION
    known = shaped(stored.get("weights"), dict[str, float], file) if is_current else {}
    key = f"{weights_digest(decoder.model, language)} beam {decoder.config.beam}"
    key += f" head {decoder.config.head}" if decoder.config.head else ""
    key += f" lm {decoder.lm_weights}" if decoder.lm_weights else ""
    if key not in known:
        known[key] = _tune(decoder, language, data)
        if file.exists() and stored.keys() != {"version", "weights"}:  # it is not ours
            return known[key]
        try:
            write_atomically(file, json.dumps({"version": _VERSION, "weights": known}, indent=1))
        except OSError as error:
            log.warning("%s cannot be written (%s); it will be tuned again", file, error.strerror)
    return known[key]


def rescorer(language: LanguageModel, weight: float) -> Rescorer:
    def rescore(alternatives: Sequence[tuple[str, float]]) -> list[float]:
        likelihoods = language.pseudo_log_likelihoods([text for text, _ in alternatives])
        return [score + weight * x for (_, score), x in zip(alternatives, likelihoods, strict=True)]

    return rescore
