"""How many utterances a run with a time limit can afford to validate on."""

from time import monotonic

from elocute.data.corpus.corpus import Corpus
from elocute.speech.asr.evaluation import decode_corpus
from elocute.speech.decode.clips import ClipDecoder

_SCORING_SHARE = 0.07  # of the run's time: for the source, and for all the validations
_TIMING_SHARE = 0.0015
_VALIDATIONS = 2  # on the way, and at the end
_UNPADDED_COST = 0.6  # of a Whisper's, with its padding
_FEWEST_UTTERANCES = 32
_ROUNDED_TO = 16  # so that runs on one machine seldom differ


def _seconds_per_utterance(decoder: ClipDecoder, corpus: Corpus, least_seconds: float) -> float:
    """On ever larger samples, since a GPU is only fast on a full batch."""
    corpus = corpus.select(corpus.seconds <= max(decoder.whole_seconds, corpus.seconds.min()))
    count = 4
    while True:
        sample = corpus.sample(count)
        start = monotonic()
        decode_corpus(decoder, sample, with_loss=False)
        seconds = monotonic() - start
        if seconds >= least_seconds or len(sample) == len(corpus):
            return seconds / len(sample)
        count *= 3


def tuned_cost(source: ClipDecoder) -> float:
    """The time that the tuned model will take to decode, as a share of its source's."""
    return _UNPADDED_COST if source.model.frontend.is_padded else 1


def affordable_utterances(source: ClipDecoder, corpus: Corpus, run_seconds: float) -> int:
    """`source` decodes as the validations will, and is timed on some of `corpus`."""
    seconds = _seconds_per_utterance(source, corpus, _TIMING_SHARE * run_seconds)
    return _affordable(seconds * (1 + _VALIDATIONS * tuned_cost(source)), run_seconds)


def affordable_by_estimate(seconds_per_utterance: float, run_seconds: float) -> int:
    """For a source with no head, which is not scored. One more validation tells what they take."""
    return _affordable((_VALIDATIONS + 1) * seconds_per_utterance, run_seconds)


def _affordable(seconds_each: float, run_seconds: float) -> int:
    count = _SCORING_SHARE * run_seconds / seconds_each
    return max(round(count / _ROUNDED_TO) * _ROUNDED_TO, _FEWEST_UTTERANCES)
