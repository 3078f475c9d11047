"""An utterance's audio, as training would hear it, in a form that every browser plays."""

import io
from pathlib import Path

import numpy as np
import soundfile

from elocute.data.audio.reading import probe, read_audio
from elocute.data.corpus.readers.columns import Columns
from elocute.data.corpus.readers.entries import Locator, ReadOptions
from elocute.data.example import Example
from elocute.runtime.errors import ElocuteError
from elocute.speech.tools.manifests import Entry

LONGEST_SECONDS = 600
_RATES = (8000, 24000)  # browsers refuse a lower one, and speech gains nothing from a higher
_PEAK = 0.9
_MOST_GAIN = 30  # so that silence does not become loud noise


class Clips:
    """Reads the audio that a manifest's entries name."""

    def __init__(self, manifest: Path, root: Path | None) -> None:
        options = ReadOptions(root=root, needs_text=False)
        self._columns = Columns(manifest, options)
        self._locate = Locator(manifest, options)

    def example(self, entry: Entry) -> Example:
        plain = {key.strip().lower(): value for key, value in entry.items()} | {"text": ""}
        try:
            audio = self._locate(self._columns.string(plain, "audio"))
            return self._columns.example(plain, audio, audio)
        except ValueError as error:
            raise ElocuteError(str(error).replace("set data.root to", "give --root")) from None

    def wav(self, entry: Entry) -> bytes:
        """Levelled, so that a listener need not reach for the volume between utterances."""
        example = self.example(entry)
        span = example.offset, example.duration
        outline = probe(example.audio, *span, example.channel, exact=False)
        if outline.seconds > LONGEST_SECONDS:
            raise ElocuteError(
                f"{example.audio}: the utterance is over {LONGEST_SECONDS // 60} minutes long; "
                "cut it with `elocute align`"
            )
        rate = int(np.clip(outline.rate, *_RATES))
        samples = np.nan_to_num(read_audio(example.audio, rate, *span, channel=example.channel))
        peak = max(float(np.abs(samples).max(initial=0)), _PEAK / _MOST_GAIN)
        file = io.BytesIO()
        soundfile.write(file, samples * (_PEAK / peak), rate, "PCM_16", format="WAV")
        return file.getvalue()
