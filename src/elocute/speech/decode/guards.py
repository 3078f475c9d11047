"""Guards for a head that may hallucinate, loop, or pass over a quiet speaker."""

import enum
from collections.abc import Callable, Sequence

import numpy as np

from elocute.data.normalizing import PLAIN
from elocute.data.words import split_words
from elocute.speech.decode.segmenting import Clip, quietest
from elocute.speech.decode.transcript import Doubt, Transcript, join_transcripts
from elocute.speech.decode.vad import amplify_quiet_speech, is_steady, voice_probability
from elocute.speech.search.base import Hypothesis

_LEAST_HALVED_SECONDS = 4  # a shorter clip has no room for many true repeats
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
    """Whether a text was spoken in its clip, or is a hallucination.

    The voice activity detector misses song and whispers, and the head is unsure of accents and of
    rare languages. So text is dropped only if both doubt it, and the surer one of them is, the less
    the other has to be.
    """
    if np.abs(samples).max(initial=0) < _SILENT_PEAK:
        return Verdict.NO_SPEECH
    is_weak = best.mean_log_prob < _WEAK_LOG_PROB
    if not asks_detector:
        is_silence = is_weak and best.no_speech > _STRONG_DOUBT
        return Verdict.NO_SPEECH if is_silence else Verdict.SPEECH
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


def doubts(verdict: Verdict, best: Hypothesis, clip: Clip) -> tuple[Doubt, ...]:
    """About a text that is kept."""
    start, end = round(clip.start, 3), round(clip.start + clip.seconds, 3)
    found = []
    if verdict is Verdict.DOUBTFUL:
        found.append(Doubt(start, end, "no_speech"))
    if best.may_loop:
        found.append(Doubt(start, end, "loop"))
    return tuple(found)


def level(clip: Clip) -> Clip:
    """The clip with any far quieter speaker amplified."""
    samples = None if clip.is_levelled else amplify_quiet_speech(clip.samples, clip.rate)
    return clip if samples is None else clip._replace(samples=samples, is_levelled=True)


def _halves(clip: Clip) -> list[Clip]:
    """Cut at the quietest moment that leaves each a quarter or more."""
    quarter = len(clip.samples) // 4
    cut = quarter + quietest(clip.samples[quarter:-quarter], clip.rate)
    second = clip._replace(start=clip.start + cut / clip.rate, samples=clip.samples[cut:])
    return [clip._replace(samples=clip.samples[:cut]), second]


def redo_loops(
    transcripts: Sequence[Transcript],
    clips: Sequence[Clip],
    decode: Callable[[list[Clip], str | None], list[Transcript]],
) -> list[Transcript]:
    """Decodes in halves where the text may loop. True repeats come again, and loops do not."""
    by_language: dict[str | None, list[int]] = {}
    for index, (transcript, clip) in enumerate(zip(transcripts, clips, strict=True)):
        may_loop = any(doubt.reason == "loop" for doubt in transcript.doubts)
        if may_loop and clip.seconds >= _LEAST_HALVED_SECONDS:
            by_language.setdefault(transcript.language, []).append(index)
    result = list(transcripts)
    for language, indices in by_language.items():
        halves = decode([half for index in indices for half in _halves(clips[index])], language)
        for index, first, second in zip(indices, halves[::2], halves[1::2], strict=True):
            result[index] = join_transcripts([first, second], language)
    return result
