"""What a page shows of an example: its errors, and its sound."""

import base64
import io

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from elocute.data.audio.reading import read_audio
from elocute.io.urls import is_url
from elocute.runtime.errors import ElocuteError
from elocute.task.evaluation import AudioSpan

_RATE = 16_000
_LONGEST_SECONDS = 30


def word_diff(reference: str, output: str) -> list[tuple[str, str]]:
    """Runs of words, each with its HTML tag: `del` if missed, `ins` if added, and none if right."""
    said, heard = reference.split(), output.split()
    runs = []
    for edit in Levenshtein.opcodes(said, heard):
        missed = " ".join(said[edit.src_start : edit.src_end])
        added = " ".join(heard[edit.dest_start : edit.dest_end])
        runs += [("", missed)] if edit.tag == "equal" else [("del", missed), ("ins", added)]
    return [(tag, words) for tag, words in runs if words]


def audio_uri(audio: AudioSpan | None) -> str:
    """The sound as a data URI. Empty if it is gone, or at a URL: a report contacts no server."""
    if audio is None or is_url(audio.path):
        return ""
    seconds = min(audio.seconds, _LONGEST_SECONDS)
    try:
        samples = read_audio(audio.path, _RATE, audio.offset, seconds, channel=audio.channel)
    except ElocuteError:
        return ""
    mp3 = io.BytesIO()
    soundfile.write(mp3, np.nan_to_num(samples).clip(-1, 1), _RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}"
