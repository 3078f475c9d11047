"""A telephone exchange's files have no header, so their suffix says what they hold.

The suffix says what a file holds. All are mono, and at 8 kHz unless it says otherwise. A `.raw` or
`.pcm` file may hold any of them, so rename it.

- G.711 mu-law: `.ulaw`, `.ul`, `.mulaw`, `.mu`, `.pcmu`.
- G.711 A-law: `.alaw`, `.al`, `.pcma`.
- 16-bit little-endian samples: `.sln`; or `.sln12`, `.sln16` and so on, at that rate in kHz.
- GSM 6.10, Dialogic's ADPCM, G.723.1 and G.729: `.gsm`, `.vox`, `.g723`, `.g729`.
- G.722, at 16 kHz: `.g722`.
"""

import os
from typing import Any

_RATE = 8000
_LINEAR_RATES = {"sln": _RATE, "slin": _RATE, "sln44": 44_100}
_LINEAR_RATES |= {f"sln{khz}": 1000 * khz for khz in (8, 12, 16, 24, 32, 48, 96, 192)}
# libsndfile's name for each one's coding, and its sample rate.
_CODINGS = {
    **dict.fromkeys(("ul", "ulaw", "ulw", "mulaw", "mu", "pcmu", "g711u"), ("ULAW", _RATE)),
    **dict.fromkeys(("al", "alaw", "alw", "pcma", "g711a"), ("ALAW", _RATE)),
    **{suffix: ("PCM_16", rate) for suffix, rate in _LINEAR_RATES.items()},
    "gsm": ("GSM610", _RATE),
    "vox": ("VOX_ADPCM", _RATE),
}
_DEMUXERS = {"g722": "g722", "g723": "g723_1", "g729": "g729"}  # FFmpeg's, for the rest
_HEADERS = (b"RIFF", b".snd", b"FORM", b"NIST", b"fLaC", b"OggS")
SUFFIXES = (*_CODINGS, *_DEMUXERS)
OF_ANY_CODING = ("raw", "pcm")


def suffix_of(name: str) -> str:
    """Without its dot, and without a URL's query."""
    name = name.partition("?")[0] if "://" in name else name
    return os.path.splitext(name)[1][1:].lower()  # noqa: PTH122


def raw_layout(name: str, head: bytes) -> dict[str, Any]:
    """What libsndfile has to be told. Nothing for a file that has a header after all."""
    if suffix_of(name) not in _CODINGS or head.startswith(_HEADERS):
        return {}
    coding, rate = _CODINGS[suffix_of(name)]
    endian = "LITTLE" if coding == "PCM_16" else None
    return {"format": "RAW", "subtype": coding, "samplerate": rate, "channels": 1, "endian": endian}


def demuxer(name: str, head: bytes) -> str | None:
    return None if head.startswith(_HEADERS) else _DEMUXERS.get(suffix_of(name))
