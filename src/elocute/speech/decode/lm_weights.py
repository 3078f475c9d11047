"""How much a search should trust an n-gram model."""

import functools
import json
from pathlib import Path

import torch

from elocute.config.section import revised
from elocute.data.cache.contents import fresh_stamp
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus, read_scored
from elocute.data.corpus.index.keeping import remembered
from elocute.nn.layers import weights_digest
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.scoring.error_rates import plain_errors
from elocute.speech.decode.transcriber import Decoder
from elocute.speech.search.fusion import Scorer, Weights
from elocute.speech.train.encoding import encode, load_for_scoring, map_loaded

_WEIGHTS = (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.3, 1.7, 2.2)
_BONUSES = (-3.0, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 6.0)
# A greater weight calls for a greater bonus, so the two also move together.
_MOVES = ((1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))
_USUAL_TRIALS = 12
_TUNING_SECONDS = 900
_OFF = Weights(0.0, 0.0)


def validation_data(data: AudioDataConfig) -> Corpus | None:
    if not data.has_validation:
        return None
    try:
        return read_scored(revised(data, allow_commands=False), [])
    except ElocuteError as error:
        log.warning("the language model's weight cannot be tuned on validation data: %s", error)
        return None


def _nearest(grid: tuple[float, ...], value: float) -> int:
    """A plugin's head may start from values that are not on the grid."""
    return min(range(len(grid)), key=lambda place: abs(grid[place] - value))


@torch.no_grad()
def _tune(decoder: Decoder, scorer: Scorer, corpus: Corpus) -> tuple[Weights, float, float]:
    """Climbs from the head's defaults. Also gives the WER, with the language model and without."""
    model = decoder.model
    batches = model.inference_batches(corpus.seconds)
    loaded = load_for_scoring(model, corpus, batches, lambda _: [])
    encoded = [*map_loaded(model, loaded, lambda batch, _: (encode(model, batch), batch.examples))]

    @functools.cache
    def error_rates(weights: Weights) -> tuple[float, float]:
        fused = decoder.without_words().with_language_model(scorer, weights)
        heard = (x.text for frames, _ in encoded for x in fused.from_frames(*frames))
        errors = plain_errors((x.text for _, examples in encoded for x in examples), heard)
        advance(error_rates.cache_info().currsize < _USUAL_TRIALS)
        return errors.wer, errors.cer

    def neighbours(weights: Weights) -> list[Weights]:
        row, column = _nearest(_WEIGHTS, weights.weight), _nearest(_BONUSES, weights.bonus)
        places = ((row + down, column + across) for down, across in _MOVES)
        return [
            Weights(_WEIGHTS[i], _BONUSES[j])
            for i, j in places
            if i in range(len(_WEIGHTS)) and j in range(len(_BONUSES))
        ]

    best = decoder.head.lm_weights
    with progress("Tuning the language model's weight", _USUAL_TRIALS) as advance:
        while better := next(
            (x for x in neighbours(best) if error_rates(x) < error_rates(best)), None
        ):
            best = better
        best = min(_OFF, best, key=error_rates)
    return best, error_rates(best)[0], error_rates(_OFF)[0]


def tuned_weights(decoder: Decoder, scorer: Scorer, file: Path, data: AudioDataConfig) -> Weights:
    """The head's defaults, if there is no validation data. Tuning is done once, and is cached."""
    corpus = validation_data(data)
    if corpus is None or not len(corpus := corpus.select(corpus.seconds <= decoder.whole_seconds)):
        return decoder.head.lm_weights
    corpus = corpus.sample(1 + int(_TUNING_SECONDS / corpus.seconds.mean()))
    stamp = fresh_stamp(str(file.resolve()))
    key = weights_digest(decoder.model), decoder.config, corpus.fingerprint(), stamp
    stored = remembered(key, lambda: json.dumps(_tune(decoder, scorer, corpus)).encode())
    weights, fused, plain = json.loads(stored)
    log.info(
        "On validation data (%s), --lm-weight %g --lm-bonus %g has WER %.1f%%, and none %.1f%%.",
        *(corpus, *weights, 100 * fused, 100 * plain),
    )
    return Weights(*weights)
