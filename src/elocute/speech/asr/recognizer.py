"""The recogniser as users hold it: audio in, text out."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, cast

from elocute.data.audio.recordings import Audio, Recording, recordings_of
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.errors import ElocuteError
from elocute.speech.asr.in_order import transcribe_in_order
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.streaming import PAUSE_SECONDS, Stream
from elocute.speech.decode.transcriber import Cache, Transcriber
from elocute.speech.decode.transcript import Transcript
from elocute.speech.encoder import Encoder
from elocute.speech.frontend import Frontend
from elocute.speech.heads.base import Head
from elocute.speech.model import SpeechModel
from elocute.speech.search.options import DecodeConfig
from elocute.speech.speakers.source import Speakers, open_speakers


def _transcripts(
    decoder: ClipDecoder, recordings: list[Recording], speakers: Speakers | None = None
) -> list[Transcript]:
    outcomes = transcribe_in_order(decoder, recordings, speakers, stops_at_error=True)
    return cast(list[Transcript], list(outcomes))


class Recognizer(SpeechModel):
    """Features, an encoder, and heads that turn its frames into the tokens of `tokenizer`."""

    tokenizer: Tokenizer
    """Turns text into token ids, and back."""
    heads: dict[str, Head]
    """By kind, the main one first."""

    def __init__(
        self,
        frontend: Frontend,
        encoder: Encoder,
        heads: Sequence[Head],
        tokenizer: Tokenizer,
        decode: DecodeConfig,
        normalize_text: Callable[[str], str],
        keeps_style: bool = False,
    ) -> None:
        """`normalize_text` does to a hot word what was done to the training text.

        A model that `keeps_style` writes capitals and punctuation that this text did not have.
        """
        if decode.latency_ms:
            encoder = encoder.at_latency(decode.latency_ms)
        super().__init__(frontend, encoder)
        self.tokenizer = tokenizer
        self.decode = decode
        self.keeps_style = keeps_style
        self._normalize_text = normalize_text
        self._cache = Cache()
        self.heads = {head.kind: head for head in heads}
        # Users' patterns match names such as `joiner.output`, so the heads add no level to them.
        for head in heads:
            for name, module in head.modules_by_name().items():
                self.add_module(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        """A head goes on using a module that is replaced here, as when tasks share one."""
        super().__setattr__(name, value)
        for kind, head in vars(self).get("heads", {}).items():
            if name in head.modules_by_name() and head.is_flat:
                setattr(head, name, value)
            elif name in head.modules_by_name():
                self.heads[kind] = value

    def train(self, mode: bool = True) -> Self:
        if mode:  # a language model's weight was tuned for the weights as they are
            self._cache.clear()
        for head in self.heads.values():
            head.training = mode
        return super().train(mode)

    def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        self._cache.clear()
        return super().load_state_dict(*arguments, **keywords)

    def head(self, kind: str | None = None) -> Head:
        """The head of that kind; by default, the main one."""
        if kind is not None and kind not in self.heads:
            raise ElocuteError(f"the model has no head {kind}; it has {', '.join(self.heads)}")
        return self.heads[kind or next(iter(self.heads))]

    def cached_layers(self) -> int:
        return max(len(head.blocks_to_shard()) for head in self.heads.values())

    @property
    def transcriber(self) -> Transcriber:
        """The model keeps only its cache. A cycle of references would hold on to GPU memory."""
        normalize = str if self.keeps_style else self._normalize_text
        return Transcriber(self, self.head, self.tokenizer, normalize, self.decode, self._cache)

    def decoder(self, config: DecodeConfig) -> ClipDecoder:
        """Under that config, in place of its own."""
        return dataclasses.replace(self.transcriber, defaults=config).decoder({})

    def recognize(
        self,
        paths: Iterable[Audio],
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        speakers: str | Path | None = None,
        **decoding: Any,
    ) -> list[Transcript]:
        """Each recording's `text`, its timed `words` and `segments`, and a beam's `alternatives`.

        Several threads may call it at once, each with options of its own.

        Args:
            paths: audio files, their bytes, file objects, arrays of samples, or
                `(samples, sample_rate)` pairs, of any length and with any channels.
            sample_rate: that of the bare arrays. By default, the model's.
            channel: which one to take, from 0. By default they are averaged.
            speakers: say who speaks. It is "channels" for a call with one speaker on each, or an
                RTTM file of a diariser's turns, or a folder of such files.
            decoding: `DecodeOptions`, such as `beam`, `hot_words`, `language` or `lm`.
        """
        recordings = recordings_of(paths, sample_rate or self.sample_rate, channel)
        source = open_speakers(speakers, [x.name for x in recordings], channel)
        return _transcripts(self.transcriber.decoder(decoding), recordings, source)

    def transcribe(
        self,
        paths: Iterable[Audio],
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        **decoding: Any,
    ) -> list[str]:
        """As `recognize`, but gives only the text of each recording."""
        recordings = recordings_of(paths, sample_rate or self.sample_rate, channel)
        decoder = self.transcriber.decoder(decoding, words=False)
        return [transcript.text for transcript in _transcripts(decoder, recordings)]

    def stream(
        self,
        sample_rate: int | None = None,
        *,
        head: str | None = None,
        pause_seconds: float = PAUSE_SECONDS,
        language: str | None = None,
        latency_ms: int | None = None,
    ) -> Stream:
        """Starts on audio that is given bit by bit, at this rate or the model's.

        An utterance has ended when nothing has been heard for `pause_seconds`. A Nemotron model
        also takes a `language` and a `latency_ms`, as in `transcribe`.
        """
        options = {"head": head, "language": language, "latency_ms": latency_ms}
        return Stream(self.transcriber.decoder(options), sample_rate, pause_seconds)
