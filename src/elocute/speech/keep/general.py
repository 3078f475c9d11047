"""`data.general`: recordings that a tuned model must stay good at, labelled by its source."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from elocute.config.section import Count
from elocute.data.audio.recordings import FileRecording
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.in_memory import as_corpus
from elocute.data.example import Example, is_segment
from elocute.data.normalizing import TextRules
from elocute.data.tokenizers.base import Tokenizer
from elocute.io.json_files import read_stored
from elocute.io.writing import write_atomically
from elocute.runtime.errors import DataUnavailable, ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import SEGMENTS_AT_A_TIME, segments_of
from elocute.speech.decode.segmenting import Clip
from elocute.speech.keep.config import FOLDER

_SHARE_OF_TRAINING_HOURS = 0.5  # more would hardly be replayed once
_LEAST_HOURS = 1
_HELD_OUT = 0.2
_MOST_HELD_OUT = 500
_KEPT_KEYS = set(
    "lowercase strip_punctuation drop_tags language workers valid_batch_size skip_broken".split()
)


class _Utterance(BaseModel):
    """It names no file, so the data may move."""

    index: Count  # of the example in `data.general`
    text: str | None = None  # the source's, if the example has none
    language: str | None = None
    span: tuple[float, float] | None = None  # the start and the length, within a long example


class _Labels(BaseModel):
    version: Literal[1] = 1
    fingerprint: str
    utterances: list[_Utterance]


class General(NamedTuple):
    replayed: Corpus
    held_out: Corpus
    model_labelled: float  # the share of `held_out` whose text is the source's


def _path(folder: Path) -> Path:
    return folder / FOLDER / "general.json"


def _open(data: AudioDataConfig) -> Corpus:
    return Corpus(data.general, data, use="general").as_written()


def _clips(decoder: ClipDecoder, example: Example, is_long: bool) -> Iterator[Clip]:
    recording, rate = FileRecording.of(example), decoder.model.sample_rate
    try:
        if is_long:
            clips = segments_of(decoder, recording, decoder.config.vad)
        else:
            clips = iter([Clip(example.audio, 0.0, recording.read(rate), rate)])
        for clip in clips:
            decoder.model.heard_part(clip.samples, clip.name)  # raises on NaN
            yield clip
    except DataUnavailable:
        raise
    except ElocuteError as error:
        log.warning("%s: %s. It is left out of the general data.", example.origin, error)


def _chosen(
    decoder: ClipDecoder, corpus: Corpus, seconds: float
) -> Iterator[tuple[_Utterance, Clip | None]]:
    """At random, up to so many seconds. Each that has no text comes with its audio."""
    for index in np.random.default_rng(0).permutation(len(corpus)).tolist():
        if seconds <= 0:
            return
        example, length = corpus[index], float(corpus.seconds[index])
        if example.text:
            seconds -= length
            yield _Utterance(index=index), None
            continue
        is_long = length > decoder.whole_seconds
        for clip in _clips(decoder, example, is_long):
            span = (clip.start, clip.seconds) if is_long else None
            yield _Utterance(index=index, language=example.language, span=span), clip
            seconds -= clip.seconds
            if seconds <= 0:
                return


def _labelled(decoder: ClipDecoder, heard: list[tuple[_Utterance, Clip]]) -> Iterator[_Utterance]:
    """Without those in which the source hears nothing, or doubts what it wrote."""
    tells_languages = len(decoder.head.languages) > 1 and not decoder.config.language
    for language in dict.fromkeys(utterance.language for utterance, _ in heard):
        utterances, clips = zip(*(x for x in heard if x[0].language == language), strict=True)
        is_told = tells_languages and language in decoder.head.languages
        transcripts = (decoder.in_language(language) if is_told else decoder).from_clips(clips)
        for utterance, transcript in zip(utterances, transcripts, strict=True):
            if transcript.text and not transcript.doubts:
                labels = {"text": transcript.text, "language": language or transcript.language}
                yield utterance.model_copy(update=labels)


def label_general(
    source: ClipDecoder, data: AudioDataConfig, training_hours: float, folder: Path
) -> None:
    """Chooses which of it the run uses, and stores those with the text that any of them lack."""
    corpus = _open(data)
    seconds = 3600 * max(_SHARE_OF_TRAINING_HOURS * training_hours, _LEAST_HOURS)
    chosen = _chosen(source, corpus, seconds)
    utterances = []
    with progress("Labelling", min(seconds, float(corpus.seconds.sum()))) as advance:
        while group := list(itertools.islice(chosen, SEGMENTS_AT_A_TIME)):
            heard = [(utterance, clip) for utterance, clip in group if clip]
            utterances += [utterance for utterance, clip in group if not clip]
            utterances += _labelled(source.without_words(), heard)
            advance(sum(clip.seconds for _, clip in heard))
    if len(utterances) < 2:
        raise ElocuteError(
            f"data.general has {len(utterances)} utterance(s) with text or with speech; it needs "
            "some to replay and some to hold out"
        )
    utterances.sort(key=lambda x: (x.index, x.span))
    labels = _Labels(fingerprint=corpus.fingerprint(), utterances=utterances)
    _path(folder).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(_path(folder), labels.model_dump_json(exclude_none=True))


def _spelt_for(tokenizer: Tokenizer | None, text: str) -> str:
    """In the case, and without the marks, that a vocabulary of few characters calls for."""
    if not tokenizer:
        return text
    text = TextRules(not tokenizer.spells("A"), not tokenizer.covers("."))(text)
    return text.upper() if tokenizer.spells("A") and not tokenizer.spells("a") else text


def _entry(example: Example, utterance: _Utterance, text: str) -> dict[str, Any]:
    if utterance.span:
        start, seconds = utterance.span
        example = example._replace(offset=example.offset + start, duration=seconds)
    entry: dict[str, Any] = {
        "audio_filepath": example.audio,
        "text": text,
        "language": utterance.language or example.language,
        "speaker": example.speaker,
        "channel": example.channel,
    }
    if is_segment(example):
        entry |= {"offset": example.offset, "duration": example.duration}
    return {key: value for key, value in entry.items() if value is not None}


def read_general(
    data: AudioDataConfig, folder: Path, tokenizer: Tokenizer | None = None
) -> General:
    if not _path(folder).exists():
        raise ElocuteError(
            "data.general is for a run that began by fine-tuning a recogniser with it; start one "
            "with `elocute train finetune model.init=MODEL`"
        )
    labels = read_stored(_path(folder), _Labels)
    corpus = _open(data)
    if labels.fingerprint != corpus.fingerprint():
        raise ElocuteError("data.general is not what the run began with; restore it")
    # A manifest for each kind of text, since each has a style of its own.
    manifests: dict[tuple[int, bool], list[dict[str, Any]]] = {}
    sources = corpus.sources
    for utterance in labels.utterances:
        example = corpus[utterance.index]
        entry = _entry(example, utterance, _spelt_for(tokenizer, utterance.text or example.text))
        manifests.setdefault((sources[utterance.index], bool(utterance.text)), []).append(entry)
    config = AudioDataConfig(**data.model_dump(include=_KEPT_KEYS))
    whole = Corpus(map(as_corpus, manifests.values()), config, use="train")
    replayed, held_out = whole.split(_HELD_OUT, _MOST_HELD_OUT)
    held_out = held_out.sample_of_each(data.valid_sample)
    is_model_labelled = np.array([is_labelled for _, is_labelled in manifests])
    return General(replayed, held_out, float(is_model_labelled[held_out.sources].mean()))
