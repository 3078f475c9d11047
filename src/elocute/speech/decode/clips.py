"""Clips that are short enough to be decoded whole -> transcripts."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from elocute.data.loader.padding import pad
from elocute.data.tokenizers.base import Tokenizer
from elocute.speech.batch_limit import map_batches
from elocute.speech.decode import guards
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.transcript import Doubt, Transcript
from elocute.speech.decode.words import Word, WordTimer, without_pauses
from elocute.speech.heads.base import Head
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion, Scorer, Weights
from elocute.speech.search.hot_words import HotWords
from elocute.speech.search.options import DecodeConfig
from elocute.speech.search.spellings import Recaser

_FRAMES_AT_A_TIME = 1500
Advance = Callable[[float], None]
"""Is told of each amount of work that has been done."""


def ignore_progress(amount: float) -> None:
    pass


class _Decoded(NamedTuple):
    best: Hypothesis
    frames: Tensor
    clip: Clip | None


@dataclasses.dataclass(frozen=True)
class ClipDecoder:
    """A model under one request's options. `Transcriber.decoder` makes it, and it never changes."""

    model: SpeechModel
    head: Head
    tokenizer: Tokenizer
    config: DecodeConfig
    hot_words: HotWords
    recaser: Recaser
    word_timer: WordTimer
    times_words: bool = True
    scorer: Scorer | None = None
    lm_weights: Weights | None = None
    rescorer: Any = None  # a text model that has `pseudo_log_likelihoods`
    rescore_weight: float = 0.0

    def without_words(self) -> Self:
        """Gives only text, which spares some heads a second pass."""
        return dataclasses.replace(self, times_words=False)

    def with_ngrams(self, scorer: Scorer, weights: Weights) -> Self:
        if not any(weights):
            return self
        return dataclasses.replace(self, scorer=scorer, lm_weights=weights)

    def in_language(self, language: str | None) -> Self:
        config = self.config.model_copy(update={"language": language})
        return dataclasses.replace(self, config=config)

    @property
    def whole_seconds(self) -> float:
        return min(self.config.whole_seconds, self.head.longest_seconds)

    @property
    def segment_seconds(self) -> float:
        return min(self.config.segment_seconds, self.head.longest_seconds)

    @property
    def is_guarded(self) -> bool:
        return self.head.invents_text and self.config.guards

    @property
    def fusion(self) -> Fusion | None:
        """None for a greedy search that has only the recogniser to go by."""
        if self.hot_words or self.scorer or self.config.beam > 1:
            return Fusion(self.hot_words, self.scorer, self.lm_weights)
        return None

    def text_of(self, tokens: Sequence[int]) -> str:
        return self.recaser(self.tokenizer.decode(tokens))

    def words_of(self, timed: Hypothesis, frame_count: int, start: float = 0.0) -> list[Word]:
        words = self.word_timer(timed, frame_count, start)
        if not self.hot_words:
            return words
        texts = self.recaser.recase_words([word.text for word in words])
        return [word._replace(text=text) for word, text in zip(words, texts, strict=True)]

    def scored(self, timed: Hypothesis, frames: Tensor) -> Hypothesis:
        return self.head.scored(timed, self.head.conditioned(frames, self.config))

    def prepare(self, clip: Clip) -> Clip:
        """As the model is to hear it. Raises if its samples are not numbers."""
        part = self.model.heard_part(clip.samples, clip.name)
        clip = clip._replace(start=clip.start + part.start / clip.rate, samples=clip.samples[part])
        return guards.level(clip) if self.is_guarded else clip

    @torch.no_grad()
    def encode(self, clips: Sequence[Clip]) -> tuple[Tensor, Tensor]:
        """A CPU takes a few at a time, which is quicker and needs far less memory."""
        longest = max(clip.seconds for clip in clips)
        size = len(clips)
        if self.model.device.type == "cpu":
            frames = self.model.encoded_lengths(torch.tensor(round(longest * clips[0].rate)))
            size = max(_FRAMES_AT_A_TIME // max(int(frames), 1), 1)
        parts = [
            self.model(*pad([clip.samples for clip in clips[start : start + size]], torch.float32))
            for start in range(0, len(clips), size)
        ]
        if len(parts) == 1:
            return parts[0]
        rows = [row for frames, _ in parts for row in frames]
        return pad_sequence(rows, batch_first=True), torch.cat([lengths for _, lengths in parts])

    def from_prepared(self, clips: Sequence[Clip]) -> list[Transcript]:
        """As one batch."""
        return self.from_frames(*self.encode(clips), clips) if clips else []

    def from_clips(
        self, clips: Sequence[Clip], advance: Advance = ignore_progress
    ) -> list[Transcript]:
        """In batches of similar lengths. `advance` counts seconds."""

        def decode(batch: np.ndarray) -> list[Transcript]:
            return self.from_prepared([self.prepare(clips[index]) for index in batch])

        seconds = np.array([clip.seconds for clip in clips])
        transcripts: dict[int, Transcript] = {}
        for batch, decoded in map_batches(self.model, seconds, decode):
            transcripts.update(zip(batch, decoded, strict=True))
            advance(float(seconds[batch].sum()))
        return [transcripts[index] for index in range(len(clips))]

    def from_encoded(self, frames: Tensor, lengths: Tensor, clips: list[Clip]) -> list[Transcript]:
        """As `from_clips`, given the clips' frames. Those of a quiet speaker are made again."""
        if self.is_guarded:
            clips = [guards.level(clip) for clip in clips]
        if not any(clip.is_levelled for clip in clips):
            return self.from_frames(frames, lengths, clips)
        rows = [row for row, clip in enumerate(clips) if not clip.is_levelled]
        unchanged = iter(self.from_frames(frames[rows], lengths[rows], [clips[x] for x in rows]))
        levelled = iter(self.from_clips([clip for clip in clips if clip.is_levelled]))
        return [next(levelled if clip.is_levelled else unchanged) for clip in clips]

    @torch.no_grad()
    def from_frames(
        self, frames: Tensor, lengths: Tensor, clips: Sequence[Clip] = ()
    ) -> list[Transcript]:
        """`clips` are what the frames were made of. Without them there are no guards."""
        if not len(frames):
            return []
        with self.model.autocast():
            beams = self.head.search(frames, lengths, self.config, self.fusion)
        return self.from_beams(beams, frames, lengths, clips)

    @torch.no_grad()
    def from_beams(
        self, beams: list[list[Hypothesis]], frames: Tensor, lengths: Tensor, clips: Sequence[Clip]
    ) -> list[Transcript]:
        """All that comes after the search, which other requests may have shared."""
        transcripts = []
        with_speech = {}
        with self.model.autocast():
            for row, length in enumerate(lengths.tolist()):
                clip = clips[row] if clips else None
                transcript, best = self._transcript(beams[row], clip)
                transcripts.append(transcript)
                if best and self.times_words:
                    with_speech[row] = _Decoded(best, frames[row, :length], clip)
            for row, words in zip(with_speech, self._words([*with_speech.values()]), strict=True):
                transcripts[row] = transcripts[row]._replace(words=words)
        if not clips:
            return transcripts
        return guards.redo_loops(
            transcripts, clips, lambda halves, code: self.in_language(code).from_clips(halves)
        )

    @torch.no_grad()
    def force_align(self, clip: Clip, text: str, language: str | None) -> list[Word]:
        """The words of a text that is known. There are none if it cannot fit."""
        clip = self.prepare(clip)
        frames, lengths = self.encode([clip])
        hypothesis = Hypothesis(self.tokenizer.encode(text), [], language=language)
        with self.model.autocast():
            return self._words([_Decoded(hypothesis, frames[0, : int(lengths)], clip)])[0]

    def _transcript(
        self, beam: list[Hypothesis], clip: Clip | None
    ) -> tuple[Transcript, Hypothesis | None]:
        """As yet without words, and its hypothesis if there is speech."""
        text, best, alternatives = self._rank(beam)
        doubts: Sequence[Doubt] = ()
        if clip and self.is_guarded:
            verdict = guards.judge(best, text, clip.samples, clip.rate, self.config.vad)
            if verdict is guards.Verdict.NO_SPEECH:
                return Transcript("", [], [("", 0.0)] if alternatives else [], best.language), None
            doubts = guards.doubts(verdict, best, clip)
        return Transcript(text, [], alternatives, best.language, doubts), best

    def _rank(self, beam: list[Hypothesis]) -> tuple[str, Hypothesis, list[tuple[str, float]]]:
        """The best text and its hypothesis, and each text's score."""
        by_text: dict[str, Hypothesis] = {}
        scores: dict[str, float] = {}
        for hypothesis in beam:  # several sequences of tokens may spell one text
            text = self.text_of(hypothesis.tokens)
            by_text.setdefault(text, hypothesis)
            if hypothesis.score is not None:
                scores[text] = float(np.logaddexp(scores.get(text, -np.inf), hypothesis.score))
        if self.rescorer:
            likelihoods = self.rescorer.pseudo_log_likelihoods(list(scores))
            for text, likelihood in zip(scores, likelihoods, strict=True):
                scores[text] += self.rescore_weight * likelihood
        ranked = sorted(scores, key=lambda text: -scores[text])
        best = next(iter(ranked or by_text))
        return best, by_text[best], [(text, scores[text]) for text in ranked]

    def _words(self, utterances: Sequence[_Decoded]) -> list[list[Word]]:
        heard = [self._heard_frames(x) for x in utterances]
        hypotheses, frames = [x.best for x in utterances], [x.frames for x in utterances]
        timed = self.head.timed_together(hypotheses, frames, heard, self.config)
        return list(map(self._timed_words, timed, utterances, heard))

    def _heard_frames(self, utterance: _Decoded) -> int:
        count = len(utterance.frames)
        if utterance.clip and self.head.invents_text:  # the rest are the features' own silence
            return min(count, int(utterance.clip.seconds / self.model.frame_seconds))
        return count

    def _timed_words(self, timed: Hypothesis, utterance: _Decoded, heard: int) -> list[Word]:
        if not timed.frames:
            return []
        _, frames, clip = utterance
        words = self.words_of(self.scored(timed, frames), heard, clip.start if clip else 0.0)
        if clip and timed.ends:
            words = without_pauses(words, clip.samples, clip.rate, clip.start)
        return words
