"""The recogniser as users hold it: audio in, text out."""

import os
from collections.abc import Iterable, Sequence

from elocute.config.section import revised
from elocute.data.example import examples_of_files
from elocute.models.transducer import Transducer
from elocute.tasks.asr.decoder import Decoder, Transcript
from elocute.tasks.asr.streaming import Stream

Paths = Iterable[str | os.PathLike[str]]


class Recognizer(Transducer):
    def recognize(
        self, paths: Paths, *, beam: int | None = None, hot_words: Sequence[str] | None = None
    ) -> list[Transcript]:
        """Each audio file's `text`, its `words` with their times, and a beam's `alternatives`."""
        config = revised(self.config.decode, beam=beam, hot_words=hot_words)
        return Decoder(self, config).from_files(examples_of_files(paths))

    def transcribe(
        self, paths: Paths, *, beam: int | None = None, hot_words: Sequence[str] | None = None
    ) -> list[str]:
        """The text of each audio file, whatever its length, rate and channels."""
        return [found.text for found in self.recognize(paths, beam=beam, hot_words=hot_words)]

    def stream(self, sample_rate: int | None = None) -> Stream:
        """Starts an utterance whose audio is given bit by bit, at this rate or the model's."""
        return Stream(self, sample_rate)
