"""Rehearsal: clips on which a tuned Whisper must go on answering as its source does.

Speech that is played backwards sounds like a foreign language, so any data can give clips of all
the others (pseudo-rehearsal; Robins, 1995). Real speech that the source is good at is used too, if
there is any. Before the first step, the source writes the text that each clip is rehearsed with.
"""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel

from elocute.config.section import Count
from elocute.data.audio.augment import Augmentation
from elocute.data.corpus.corpus import Corpus
from elocute.data.example import Example
from elocute.data.loader.batching import Request, load_batch
from elocute.data.targets import Conditioning
from elocute.io.json_files import read_stored
from elocute.io.writing import write_atomically
from elocute.speech.batch_limit import map_batches
from elocute.speech.heads.base import Head
from elocute.speech.keep.config import FOLDER
from elocute.speech.model import SpeechModel
from elocute.speech.search.options import DecodeConfig
from elocute.speech.train.encoding import encode

_UTTERANCES_A_CLIP = 20
_FEWEST_CLIPS, _MOST_CLIPS = 64, 4096
_LONGEST_SECONDS = 6.0
_DECODING = DecodeConfig(max_tokens=16, guards=False)
_TRANSLATED = 0.15  # of the reversed clips
# A clip never comes twice alike, or the model would only learn it by heart.
_SPEEDS = 0.85, 1.15
_SWAPPED = 0.2  # of its tokens
_FIRST_WORD = 256  # the tokens before it are bytes


class _Answer(BaseModel):
    clip: Count
    conditioning: Conditioning
    tokens: list[Count]


class _Answers(BaseModel):
    version: Literal[1] = 1
    answers: list[_Answer]


def _clips_of(corpus: Corpus, count: int) -> list[Example]:
    sample = corpus.sample(count)
    return [
        example._replace(duration=_LONGEST_SECONDS) if seconds > _LONGEST_SECONDS else example
        for example, seconds in zip(sample, sample.seconds, strict=True)
    ]


def _draw_conditioning(languages: list[str], count: int) -> list[Conditioning]:
    """Whisper lists first the languages that it knows best, and they are drawn the most."""
    random = np.random.default_rng(0)
    weights = 1 / (np.arange(len(languages)) + 5)
    drawn = random.choice(languages, count, p=weights / weights.sum()).tolist()
    return [Conditioning(x, translate=bool(random.random() < _TRANSLATED)) for x in drawn]


class Rehearsal:
    def __init__(
        self, model: SpeechModel, head: Head, corpus: Corpus, known: Sequence[Corpus], folder: Path
    ) -> None:
        """`corpus` is the training data, `known` any real speech to keep, `folder` the task's."""
        self._model = model
        self._head = head
        self._taught = {*corpus.languages, head.conditioning.language}
        count = min(max(len(corpus) // _UTTERANCES_A_CLIP, _FEWEST_CLIPS), _MOST_CLIPS)
        self._clips = [Request(x, [], is_reversed=True) for x in _clips_of(corpus, count)]
        self._clips += [Request(x, []) for real in known for x in _clips_of(real, 2 * count)]
        self._path = folder / FOLDER / "rehearsal.json"

    @torch.no_grad()
    def record(self) -> None:
        """Stores the answers of the model, which is still its source, and in evaluation mode."""
        languages = self._head.languages
        others = [language for language in languages if language not in self._taught]
        asked = _draw_conditioning(others or list(languages), len(self._clips))
        for index, clip in enumerate(self._clips):
            if not clip.is_reversed:
                asked[index] = Conditioning(clip.example.language)

        def answer(batch: np.ndarray) -> list[_Answer]:
            return self._answer({x: asked[x] for x in batch.tolist()})

        batches = map_batches(self._model, np.full(len(self._clips), _LONGEST_SECONDS), answer)
        answers = _Answers(answers=[x for _, answers in batches for x in answers])
        write_atomically(self._path, answers.model_dump_json())

    def _answer(self, asked: dict[int, Conditioning]) -> list[_Answer]:
        model = self._model
        requests = [self._clips[clip] for clip in asked]
        batch = load_batch(requests, model.sample_rate, model.frontend.trims_silence)
        # Training warns of what cannot be read, or is not finite.
        batch = batch.select(batch.audio.isfinite().all(1).nonzero()[:, 0])
        clips = [clip for clip in asked if self._clips[clip].example in batch.examples]
        if not clips:
            return []
        conditioning = [asked[clip] for clip in clips]
        beams = self._head.search(*encode(model, batch), _DECODING, None, conditioning)
        return [
            _Answer(clip=clip, conditioning=x._replace(language=best.language), tokens=best.tokens)
            for clip, x, (best, *_) in zip(clips, conditioning, beams, strict=True)
        ]

    @functools.cached_property
    def _answers(self) -> list[_Answer]:
        return read_stored(self._path, _Answers).answers

    @functools.cached_property
    def _words(self) -> tuple[int, int]:
        """The range of the tokens that are text."""
        last = max((token for answer in self._answers for token in answer.tokens), default=1)
        return min(_FIRST_WORD, math.ceil(last / 2)), last

    def _varied(self, tokens: list[int], random: np.random.Generator) -> list[int]:
        """A vocabulary lists the commoner words first, so Zipf's law draws them as a text would."""
        low, high = map(math.log, self._words)
        words = np.exp(random.uniform(low, high, len(tokens))).round().astype(int)
        return np.where(random.random(len(tokens)) < _SWAPPED, words, tokens).tolist()

    def draw(self, random: np.random.Generator, unchanged: Augmentation) -> Request | None:
        if not self._answers:
            return None
        answer = self._answers[random.integers(len(self._answers))]
        return self._clips[answer.clip]._replace(
            tokens=self._varied(answer.tokens, random),
            augmentation=unchanged._replace(speed=random.uniform(*_SPEEDS)),
            conditioning=answer.conditioning,
            is_rehearsed=True,
        )
