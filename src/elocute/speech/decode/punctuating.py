"""Transcripts with the punctuation and the capitals that a text model restores."""

from collections.abc import Sequence
from typing import Protocol

from elocute.data.words import split_words
from elocute.speech.decode.transcript import Transcript


class Punctuator(Protocol):
    def punctuate(self, texts: Sequence[str]) -> list[str]: ...

    def punctuate_words(self, texts: Sequence[Sequence[str]]) -> list[list[str]]: ...


def restore_punctuation(transcript: Transcript, model: Punctuator) -> Transcript:
    """Each word keeps its times and its confidence."""
    texts = list(dict.fromkeys([transcript.text, *(text for text, _ in transcript.alternatives)]))
    written = dict(zip(texts, model.punctuate(texts), strict=True))
    heard = [word.text for word in transcript.words]
    spelt = split_words(written[transcript.text])
    if heard != split_words(transcript.text) or len(spelt) != len(heard):
        (spelt,) = model.punctuate_words([heard])
    words = [word._replace(text=text) for text, word in zip(spelt, transcript.words, strict=True)]
    alternatives = [(written[text], score) for text, score in transcript.alternatives]
    return transcript._replace(
        text=written[transcript.text], words=words, alternatives=alternatives
    )
