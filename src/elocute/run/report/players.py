"""An example's audio, inside a page."""

import base64
import io

import numpy as np
import soundfile

from elocute.data.audio.reading import read_audio
from elocute.io.urls import is_url
from elocute.runtime.errors import ElocuteError
from elocute.task.evaluation import AudioSpan

_RATE = 16_000
_LONGEST_SECONDS = 30


def player(audio: AudioSpan | None) -> str:
    """Nothing if the recording is gone. A run's files cannot make it contact a server."""
    if audio is None or is_url(audio.path):
        return ""
    seconds = min(audio.seconds, _LONGEST_SECONDS)
    try:
        samples = read_audio(audio.path, _RATE, audio.offset, seconds, channel=audio.channel)
    except ElocuteError:
        return ""
    mp3 = io.BytesIO()
    soundfile.write(mp3, np.nan_to_num(samples).clip(-1, 1), _RATE, format="MP3")
    source = f"data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}"
    return f'<audio controls preload="none" src="{source}"></audio>'
