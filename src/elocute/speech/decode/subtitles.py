"""Timed words -> SRT and WebVTT."""

import html
import re
from collections.abc import Sequence

from elocute.runtime.messages import harmless
from elocute.speech.decode.cues import Cue, CueLimits, make_cues
from elocute.speech.decode.words import Word


def clock(seconds: float, mark: str = ".") -> str:
    """As `01:02:03.450`."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}".replace(".", mark)


def _srt_block(cue: Cue) -> str:
    # SRT has no escapes: a zero-width space keeps a player from reading a tag or a time.
    text = re.sub("(<|{|--)", "\\1\u200b", harmless("\n".join(cue.lines)))
    return f"{clock(cue.start, ',')} --> {clock(cue.end, ',')}\n{text}\n"


def _vtt_block(cue: Cue) -> str:
    voice = f"<v {html.escape(cue.speaker, quote=False)}>" if cue.speaker else ""
    text = harmless(voice + html.escape("\n".join(cue.lines), quote=False))
    return f"{clock(cue.start)} --> {clock(cue.end)}\n{text}\n"


def to_subtitles(
    words: Sequence[Word], vtt: bool, text: str = "", limits: CueLimits | None = None
) -> str:
    """`text` is all the words, and shows where there are spaces between them."""
    cues = make_cues(words, text, limits or CueLimits(), names=not vtt)
    blocks = map(_vtt_block if vtt else _srt_block, cues)
    numbered = [f"{number}\n{block}" for number, block in enumerate(blocks, 1)]
    return "\n".join(["WEBVTT\n", *numbered] if vtt else numbered)
