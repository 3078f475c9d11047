"""Pseudo-rehearsal (Robins, 1995): keeping Whisper's other languages without any data in them.

Speech that is played backwards sounds like a foreign language. Before the first step, the model
transcribes or translates some such clips, each as another language. Training then distils those
answers back into it, with the language that it heard in each.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch

from elocute.data.audio.augment import Augmentation
from elocute.data.corpus.corpus import Corpus
from elocute.data.example import Example
from elocute.data.loader.batching import Request, load_batch
from elocute.data.targets import Conditioning, SoftLabels, Targets
from elocute.io.writing import write_atomically
from elocute.runtime.errors import ElocuteError
from elocute.speech.batch_limit import map_batches
from elocute.speech.heads.base import Head
from elocute.speech.keep.config import FOLDER
from elocute.speech.model import SpeechModel
from elocute.speech.search.options import DecodeConfig
from elocute.speech.train.encoding import encode

VERSION = 1
_UTTERANCES_A_CLIP = 10
_FEWEST_CLIPS, _MOST_CLIPS = 64, 4096
_LONGEST_SECONDS = 5.0
_DECODING = DecodeConfig(max_tokens=14, guards=False)
_TRANSLATED = 0.15  # of the clips
_LIKELIEST = 32  # tokens whose probabilities are kept at each position


class _Answer(NamedTuple):
    clip: int
    conditioning: Conditioning
    tokens: list[int]
    soft_labels: SoftLabels


def _clips_of(corpus: Corpus) -> list[Example]:
    count = min(max(len(corpus) // _UTTERANCES_A_CLIP, _FEWEST_CLIPS), _MOST_CLIPS)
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
    def __init__(self, corpus: Corpus, folder: Path) -> None:
        """`corpus` is the training data, and `folder` the task's."""
        self._corpus = corpus
        self._clips = _clips_of(corpus)
        self._path = folder / FOLDER / "rehearsal.safetensors"

    @torch.no_grad()
    def record(self, model: SpeechModel, head: Head) -> None:
        """Stores the answers of a model that is still its source, and in evaluation mode."""
        taught = {*self._corpus.languages, head.conditioning.language}
        others = [language for language in head.languages if language not in taught]
        conditioning = _draw_conditioning(others or list(head.languages), len(self._clips))

        def answer(batch: np.ndarray) -> list[_Answer]:
            return self._answer(model, head, {x: conditioning[x] for x in batch.tolist()})

        batches = map_batches(model, np.full(len(self._clips), _LONGEST_SECONDS), answer)
        self._save([x for _, answers in batches for x in answers])

    def _answer(
        self, model: SpeechModel, head: Head, asked: dict[int, Conditioning]
    ) -> list[_Answer]:
        requests = [Request(self._clips[clip], [], is_reversed=True) for clip in asked]
        batch = load_batch(requests, model.sample_rate, model.frontend.trims_silence)
        clips = [clip for clip in asked if self._clips[clip] in batch.examples]
        if not clips:  # training warns of what cannot be read
            return []
        conditioning = [asked[clip] for clip in clips]
        frames, lengths = encode(model, batch)
        beams = head.search(frames, lengths, _DECODING, None, conditioning)
        texts = [best.tokens for best, *_ in beams]
        targets = Targets.of_texts(texts)._replace(conditioning=conditioning)
        logits = head.losses(frames, lengths, targets.to(lengths.device)).logits
        assert logits is not None
        labels = [SoftLabels.of(x, _LIKELIEST) for x in logits]
        answers = map(_Answer, clips, conditioning, texts, labels)
        return [answer for answer in answers if np.isfinite(answer.soft_labels.log_probs).all()]

    def _save(self, answers: list[_Answer]) -> None:
        listed = [[x.clip, x.conditioning, x.tokens] for x in answers]
        tensors = {
            f"{name}.{answer.clip}": values
            for answer in answers
            for name, values in answer.soft_labels._asdict().items()
        }
        metadata = {"answers": json.dumps({"version": VERSION, "clips": listed})}
        self._path.parent.mkdir(exist_ok=True)
        write_atomically(self._path, safetensors.numpy.save(tensors, metadata))

    @functools.cached_property
    def _answers(self) -> list[_Answer]:
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                listed = json.loads(file.metadata()["answers"])["clips"]

                def soft_labels(clip: int) -> SoftLabels:
                    return SoftLabels(*(file.get_tensor(f"{x}.{clip}") for x in SoftLabels._fields))

                return [
                    _Answer(clip, Conditioning(*conditioning), tokens, soft_labels(clip))
                    for clip, conditioning, tokens in listed
                ]
        except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError):
            raise ElocuteError(f"{self._path} is missing or damaged; restore it") from None

    def draw(self, random: np.random.Generator, unchanged: Augmentation) -> Request | None:
        """One of the clips, to be heard just as the source heard it."""
        if not self._answers:
            return None
        answer = self._answers[random.integers(len(self._answers))]
        return Request(
            self._clips[answer.clip],
            answer.tokens,
            unchanged,
            conditioning=answer.conditioning,
            soft_labels=answer.soft_labels,
            is_reversed=True,
        )
