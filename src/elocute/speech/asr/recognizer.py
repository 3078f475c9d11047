"""The recogniser as users hold it: audio in, text out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from elocute.config.section import revised
from elocute.data.audio.recordings import Audio, Recording, recordings_of
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.errors import ElocuteError
from elocute.speech.decode.streaming import PAUSE_SECONDS, Stream
from elocute.speech.decode.transcriber import Decoder
from elocute.speech.decode.transcript import Transcript
from elocute.speech.encoder import Encoder
from elocute.speech.frontend import Frontend
from elocute.speech.heads.base import Head
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import DecodeConfig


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
    ) -> None:
        """`normalize_text` does to a hot word what was done to the training text."""
        super().__init__(frontend, encoder)
        self.tokenizer = tokenizer
        self.decode = decode
        self._normalize_text = normalize_text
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
        for head in self.heads.values():
            head.training = mode
        return super().train(mode)

    def head(self, kind: str | None = None) -> Head:
        """The head of that kind; by default, the main one."""
        if kind is not None and kind not in self.heads:
            raise ElocuteError(f"the model has no head {kind}; it has {', '.join(self.heads)}")
        return self.heads[kind or next(iter(self.heads))]

    def cached_layers(self) -> int:
        return max(len(head.blocks_to_shard()) for head in self.heads.values())

    def decoder(self, config: DecodeConfig) -> Decoder:
        head = self.head(config.head)
        return Decoder(self, head, self.tokenizer, config, self._normalize_text)

    def recognize(
        self,
        paths: Iterable[Audio],
        *,
        sample_rate: int | None = None,
        beam: int | None = None,
        hot_words: Sequence[str] | None = None,
        head: str | None = None,
        language: str | None = None,
        translate: bool | None = None,
        prompt: str | None = None,
    ) -> list[Transcript]:
        """Each recording's `text`, its `words` with their times, and a beam's `alternatives`.

        Args:
            paths: audio files, arrays of samples, or `(samples, sample_rate)` pairs, of any length
                and with any channels.
            sample_rate: that of the bare arrays. By default, the model's.
            beam: hypotheses to keep. By default, the run's `decode.beam`.
            hot_words: words and phrases to favour.
            head: which head decodes, such as "ctc".
            language: for Whisper, what is spoken, such as "fr". By default it is detected.
            translate: for Whisper, write English whatever is spoken.
            prompt: for Whisper, text that suggests names and a style.
        """
        decode = revised(self.decode, beam=beam, hot_words=hot_words, head=head)
        decode = revised(decode, language=language, translate=translate, prompt=prompt)
        return self.decoder(decode).from_recordings(self._recordings(paths, sample_rate))

    def transcribe(
        self,
        paths: Iterable[Audio],
        *,
        sample_rate: int | None = None,
        beam: int | None = None,
        hot_words: Sequence[str] | None = None,
        head: str | None = None,
        language: str | None = None,
        translate: bool | None = None,
        prompt: str | None = None,
    ) -> list[str]:
        """As `recognize`, but gives only the text of each recording."""
        decode = revised(self.decode, beam=beam, hot_words=hot_words, head=head)
        decode = revised(decode, language=language, translate=translate, prompt=prompt)
        decoder = self.decoder(decode).without_words()
        return [x.text for x in decoder.from_recordings(self._recordings(paths, sample_rate))]

    def _recordings(self, audio: Iterable[Audio], sample_rate: int | None) -> list[Recording]:
        return recordings_of(audio, sample_rate or self.sample_rate)

    def stream(
        self,
        sample_rate: int | None = None,
        *,
        head: str | None = None,
        pause_seconds: float = PAUSE_SECONDS,
    ) -> Stream:
        """Starts on audio that is given bit by bit, at this rate or the model's.

        An utterance has ended when nothing has been heard for `pause_seconds`.
        """
        return Stream(self.decoder(revised(self.decode, head=head)), sample_rate, pause_seconds)
