"""What the first bytes of an audio file say, where libsndfile reads too many or trusts them."""

import re
from typing import BinaryIO

HEAD_BYTES = 42  # as far as the end of a FLAC file's STREAMINFO
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_XING = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", re.DOTALL)
_END_TAG_BYTES = 512
_OGG_FIRST_PAGE = b"OggS\0\x02"
_SCANNED_BYTES = 2**20


def flac_outline(head: bytes) -> tuple[int, int, int] | None:
    """The samples, sample rate and channels. FLAC that was written to a pipe has no length."""
    if not head.startswith(b"fLaC") or len(head) < HEAD_BYTES:
        return None
    bits = int.from_bytes(head[18:26], "big")
    samples, rate, channels = bits & (2**36 - 1), bits >> 44, (bits >> 41 & 7) + 1
    return (samples, rate, channels) if samples and rate else None


def mp3_size_is_as_listed(file: BinaryIO, size: int) -> bool | None:
    """None unless it is an MP3 with a length header. Joined files keep the first one's."""
    head = file.read(HEAD_BYTES)
    start = 0
    if head.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
    elif not _MP3_FRAME.match(head):
        return None
    file.seek(start)
    frame = file.read(64)
    if not (_MP3_FRAME.match(frame) and (header := _XING.search(frame))):
        return None
    return 0 <= size - start - int.from_bytes(header[1], "big") <= _END_TAG_BYTES


def is_chained_ogg(file: BinaryIO) -> bool:
    """Whether another stream begins after the first, as in a recording of internet radio."""
    if file.read(len(_OGG_FIRST_PAGE)) != _OGG_FIRST_PAGE:
        return False
    held = b""
    while block := file.read(_SCANNED_BYTES):
        held = held[-len(_OGG_FIRST_PAGE) :] + block
        if _OGG_FIRST_PAGE in held:
            return True
    return False
