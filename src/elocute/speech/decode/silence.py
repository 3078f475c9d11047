"""Whether the text that an attention head wrote for a clip was spoken in it, or was invented.

There are two witnesses: the voice activity detector, and the head itself. The detector misses song
and whispers, and the head is unsure of accents and of rare languages. So text is dropped only if
both doubt it, and the surer one of them is, the less the other has to be.
"""

import enum

import numpy as np

from elocute.data.normalizing import PLAIN
from elocute.data.words import split_words
from elocute.speech.decode.vad import is_steady, voice_probability
from elocute.speech.search.base import Hypothesis

_SILENT_PEAK = 3e-4  # 70 dB below full scale
# The detector's probabilities.
_NO_VOICE = 0.1
_LIKELY_VOICE = 0.7
_SURE_VOICE = 0.95  # a sneeze or a cry seldom reaches it, and a lone word nearly always does
# The head's probabilities that nobody speaks. The last is the threshold of Whisper's own decoder.
_SOME_DOUBT = 0.1
_DOUBT = 0.2
_STRONG_DOUBT = 0.6
_WEAK_LOG_PROB = -1.0  # for each token; Whisper's too
_SENTENCE_WORDS = 16  # different ones; what is invented is a short phrase, or a loop


class Verdict(enum.Enum):
    SPEECH = enum.auto()
    DOUBTFUL = enum.auto()
    NO_SPEECH = enum.auto()


def judge(
    best: Hypothesis, text: str, samples: np.ndarray, rate: int, asks_detector: bool
) -> Verdict:
    if np.abs(samples).max(initial=0) < _SILENT_PEAK:
        return Verdict.NO_SPEECH
    is_weak = best.mean_log_prob < _WEAK_LOG_PROB
    if not asks_detector:
        is_disowned = is_weak and best.no_speech > _STRONG_DOUBT
        return Verdict.NO_SPEECH if is_disowned else Verdict.SPEECH
    if best.no_speech <= _SOME_DOUBT:  # some checkpoints never have any
        is_hum = is_steady(samples, rate) and voice_probability(samples, rate) < _NO_VOICE
        return Verdict.NO_SPEECH if is_hum else Verdict.SPEECH
    voice = voice_probability(samples, rate)
    is_guess = is_weak and best.no_speech > _DOUBT
    if voice >= _SURE_VOICE:
        return Verdict.DOUBTFUL if is_guess else Verdict.SPEECH
    if not is_weak and len(set(split_words(PLAIN(text)))) >= _SENTENCE_WORDS:
        return Verdict.DOUBTFUL
    is_invented = is_guess or best.may_loop or voice < _LIKELY_VOICE
    return Verdict.NO_SPEECH if is_invented else Verdict.DOUBTFUL
