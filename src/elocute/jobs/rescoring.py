"""A pretrained language model re-ranks a recogniser's alternatives."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from elocute.config.section import revised
from elocute.config.task import DecodeConfig
from elocute.data.corpus import read_scored
from elocute.data.error_rates import Errors
from elocute.data.example import normalize_text
from elocute.engine.run_folder import RunFolder
from elocute.errors import ElocuteError
from elocute.files import read_json_object, shaped, write_atomically
from elocute.jobs.loading import expect_task, load
from elocute.messages import log
from elocute.models.digest import weights_digest
from elocute.tasks.asr.decoder import Decoder, Rescorer
from elocute.tasks.asr.evaluation import decode_corpus

_VERSION = 1
_DEFAULT_BEAM = 8
_TUNING_UTTERANCES = 1000
_WEIGHTS = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5)


def _tune(model: Any, language: Any, config: DecodeConfig) -> float:
    """The weight with the fewest errors on the run's validation data; of equals, the least."""
    data = revised(model.config.data, allow_commands=False)
    try:
        corpus = read_scored(data, []).sample(_TUNING_UTTERANCES)
    except ElocuteError as error:
        raise ElocuteError(
            f"give --rescore-weight, since it cannot be tuned on validation data: {error}"
        ) from None
    errors = np.zeros(len(_WEIGHTS), np.int64)
    for found, _, _ in decode_corpus(Decoder(model, config), corpus):
        for index, transcript in found.items():
            texts, scores = zip(*transcript.alternatives, strict=True)
            plain = (normalize_text(x, data.lowercase, data.strip_punctuation) for x in texts)
            edits = np.array([Errors.between(corpus[index].text, x).word_edits for x in plain])
            errors += edits[
                (scores + np.outer(_WEIGHTS, language.pseudo_log_likelihoods(texts))).argmax(1)
            ]
    best = int(errors.argmin())
    log.info(
        "On %s of validation data, the weight %g gives %d word errors, and none gives %d.",
        *(corpus, _WEIGHTS[best], errors[best], errors[0]),
    )
    return _WEIGHTS[best]


def _tuned_weight(model: Any, run: Path, language: Any, config: DecodeConfig) -> float:
    file = RunFolder(run).path / "rescoring.json"
    stored = read_json_object(file, optional=True)
    is_current = stored.get("version") == _VERSION
    known = shaped(stored.get("weights"), dict[str, float], file) if is_current else {}
    if (key := f"{weights_digest(model, language)} beam {config.beam}") not in known:
        known[key] = _tune(model, language, config)
        try:
            write_atomically(file, json.dumps({"version": _VERSION, "weights": known}, indent=1))
        except OSError as error:
            log.warning("%s cannot be written (%s); it will be tuned again", file, error.strerror)
    return known[key]


def _rescored(language: Any, weight: float, alternatives: list[tuple[str, float]]) -> list[float]:
    likelihoods = language.pseudo_log_likelihoods([text for text, _ in alternatives])
    return [score + weight * x for (_, score), x in zip(alternatives, likelihoods, strict=True)]


def with_rescoring(
    model: Any, run: Path, config: DecodeConfig, language_run: Path | None, weight: float | None
) -> tuple[DecodeConfig, Rescorer | None]:
    if language_run is None:
        if weight is not None:
            raise ElocuteError("--rescore-weight needs --rescore RUN")
        return config, None
    language = load(language_run, device=str(model.device))
    expect_task(language, language_run, "pretrain", "--rescore")
    config = revised(config, beam=_DEFAULT_BEAM if config.beam == 1 else None)
    weight = _tuned_weight(model, run, language, config) if weight is None else weight
    return config, functools.partial(_rescored, language, weight)
