"""How a byte-level BPE spells bytes: a printable one as itself, and the others from U+0100 on."""

import functools

import tokenizers

SPACE = "\u0120"


@functools.cache
def _byte_of() -> dict[str, int]:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    unprintable = (byte for byte in range(256) if chr(byte) not in alphabet)
    return {x: ord(x) if ord(x) < 256 else next(unprintable) for x in alphabet}


def bytes_of(piece: str) -> bytes:
    """They may be part of a character."""
    return bytes(map(_byte_of().__getitem__, piece))
