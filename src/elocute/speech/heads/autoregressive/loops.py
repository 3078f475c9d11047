"""How to tell that a decoder may be looping."""

import zlib

_REPETITIVE = 2.4  # the threshold of Whisper's own decoder
_STUCK = 4.0
_LOOP_TOKENS = 4


def _compression_ratio(text: str) -> float:
    """At a byte to a character: as UTF-8, plain Hindi or Thai compresses like a loop."""
    codes = {character: code % 256 for code, character in enumerate(dict.fromkeys(text))}
    return len(text) / len(zlib.compress(bytes(map(codes.__getitem__, text))))


def is_stuck(text: str) -> bool:
    """Whether there is no point in decoding further."""
    return _compression_ratio(text) > _STUCK


def is_repetitive(text: str) -> bool:
    return _compression_ratio(text) > _REPETITIVE


def before_loop(tokens: list[int]) -> list[int]:
    """The tokens up to where the last few first come round again."""
    ending = tokens[-_LOOP_TOKENS:]
    starts = [i for i in range(len(tokens)) if tokens[i : i + _LOOP_TOKENS] == ending]
    if len(starts) < 2:
        return tokens
    period = starts[-1] - starts[-2]
    end = len(tokens)
    while end > period and tokens[end - 1] == tokens[end - 1 - period]:
        end -= 1
    return tokens[:end]
