"""How to tell that a decoder is looping, or is writing text where nobody speaks."""

import zlib

from elocute.speech.heads.attention.search import Path

RETRY_TEMPERATURES = (0.3, 0.6, 0.9)
# These three are the thresholds of Whisper's own decoder.
_LOOPING_COMPRESSION = 2.4
_LIKELY_SILENCE = 0.6
_DOUBTFUL_LOG_PROB = -1.0
_STUCK_COMPRESSION = 4.0
_LOOP_TOKENS = 4


def _compression(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))


def is_stuck(text: str) -> bool:
    """Whether there is no point in decoding further."""
    return _compression(text) > _STUCK_COMPRESSION


def is_loop(text: str) -> bool:
    return _compression(text) > _LOOPING_COMPRESSION


def is_silence(no_speech: float, path: Path) -> bool:
    """`no_speech` is the probability that Whisper gives to there being none."""
    return no_speech > _LIKELY_SILENCE and path.score / (len(path.tokens) + 1) < _DOUBTFUL_LOG_PROB


def before_loop(tokens: list[int]) -> list[int]:
    """The tokens up to where the last few first come round again."""
    ending = tokens[-_LOOP_TOKENS:]
    places = [i for i in range(len(tokens)) if tokens[i : i + _LOOP_TOKENS] == ending]
    if len(places) < 2:
        return tokens
    period = places[-1] - places[-2]
    end = len(tokens)
    while end > period and tokens[end - 1] == tokens[end - 1 - period]:
        end -= 1
    return tokens[:end]
