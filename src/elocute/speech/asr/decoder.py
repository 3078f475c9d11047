"""Audio or encoder frames -> transcripts with word times."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.data.example import clean_text
from elocute.data.padding import pad
from elocute.data.recordings import Recording
from elocute.data.sampler import inference_batches
from elocute.data.subtitles import Word, to_subtitles
from elocute.data.tokenizers import WORD_START, Characters, Tokenizer
from elocute.errors import ElocuteError
from elocute.speech.heads.base import Head
from elocute.speech.hot_words import HotWords
from elocute.speech.model import SpeechModel
from elocute.speech.search import DecodeConfig, Hypothesis
from elocute.speech.segmenting import cut_at_pauses

_SEGMENTS_AT_A_TIME = 64
_BEAM_FOR_HOT_WORDS = 4
_WORD_TAIL_SECONDS = 0.3  # a token marks a moment within its sound, and not the end of it
Rescorer = Callable[[list[tuple[str, float]]], list[float]]


class Transcript(NamedTuple):
    """What a recogniser has heard in one recording."""

    text: str
    words: list[Word]
    alternatives: list[tuple[str, float]]
    """A beam search's texts and their log-probabilities, the best first."""

    def srt(self) -> str:
        """As SRT subtitles."""
        return to_subtitles(self.words, vtt=False)

    def vtt(self) -> str:
        """As WebVTT subtitles."""
        return to_subtitles(self.words, vtt=True)


class _Clip(NamedTuple):
    name: str
    start: float  # seconds into its recording
    samples: np.ndarray


class Decoder:
    def __init__(
        self,
        model: SpeechModel,
        head: Head,
        tokenizer: Tokenizer,
        config: DecodeConfig,
        normalize_text: Callable[[str], str],
        rescore: Rescorer | None = None,
    ) -> None:
        """`rescore` gives new scores to an utterance's alternatives."""
        if config.hot_words and config.beam == 1:
            config = config.model_copy(update={"beam": _BEAM_FOR_HOT_WORDS})
        self.model = model
        self.head = head
        self.tokenizer = tokenizer
        self.config = config
        self._rescore = rescore
        self._starts_word = [piece.startswith(WORD_START) for piece in tokenizer.pieces()]
        phrases = (normalize_text(clean_text(phrase)) for phrase in config.hot_words)
        self._phrases = [tokens for phrase in phrases for tokens in self._spellings(phrase)]

    @functools.cached_property
    def _hot_words(self) -> HotWords:
        bonus = self.config.hot_word_bonus
        return HotWords(self._phrases, len(self.tokenizer), bonus, self.model.device)

    def _spellings(self, phrase: str) -> list[list[int]]:
        tokenizer = self.tokenizer
        for spelling in (phrase, phrase.lower(), phrase.upper()):
            if all(map(tokenizer.covers, spelling)):
                spaced = [f" {spelling}"] if isinstance(tokenizer, Characters) else []
                return [tokenizer.encode(text) for text in (spelling, *spaced)]
        lacking = "".join(dict.fromkeys(x for x in phrase if not tokenizer.covers(x)))
        raise ElocuteError(
            f"the hot word {phrase!r} cannot be written: the model lacks {lacking!r}"
        )

    def words(self, hypothesis: Hypothesis, frames: int, start: float = 0.0) -> list[Word]:
        tokens = hypothesis.tokens
        seconds = self.model.frame_seconds
        times = [start + seconds * frame for frame in (*hypothesis.frames, frames)]
        firsts = [i for i, token in enumerate(tokens) if not i or self._starts_word[token]]
        words = []
        for first, after in itertools.pairwise([*firsts, len(tokens)]):
            end = min(times[after], times[after - 1] + _WORD_TAIL_SECONDS)
            end = max(end, times[first] + seconds)
            texts = self.tokenizer.decode(tokens[first:after]).split()
            words += [Word(text, round(times[first], 3), round(end, 3)) for text in texts]
        return words

    @torch.no_grad()
    def from_frames(
        self, frames: Tensor, lengths: Tensor, starts: Sequence[float] | None = None
    ) -> list[Transcript]:
        if self.config.beam == 1:
            beams = [[best] for best in self.head.greedy_search(frames, lengths, self.config)]
        else:
            beams = self.head.beam_search(frames, lengths, self.config, self._hot_words)
        rows = zip(beams, lengths.tolist(), starts or [0.0] * len(beams), strict=True)
        return [self._transcript(*row) for row in rows]

    def _transcript(self, hypotheses: list[Hypothesis], frames: int, start: float) -> Transcript:
        by_text: dict[str, Hypothesis] = {}
        scores: dict[str, float] = {}
        for hypothesis in hypotheses:  # several sequences of tokens may spell one text
            text = self.tokenizer.decode(hypothesis.tokens)
            by_text.setdefault(text, hypothesis)
            if hypothesis.score is not None:
                scores[text] = float(np.logaddexp(scores.get(text, -np.inf), hypothesis.score))
        if self._rescore:
            scores = dict(zip(scores, self._rescore(list(scores.items())), strict=True))
        ranked = sorted(scores, key=lambda text: -scores[text])
        best = next(iter(ranked or by_text))
        alternatives = [(text, scores[text]) for text in ranked]
        return Transcript(best, self.words(by_text[best], frames, start), alternatives)

    @torch.no_grad()
    def _from_clips(self, clips: Iterable[_Clip]) -> list[Transcript]:
        starts = []
        waveforms = []
        for name, start, samples in clips:
            heard = self.model.heard_part(samples, name)
            starts.append(start + heard.start / self.model.sample_rate)
            waveforms.append(samples[heard])
        frames, lengths = self.model(*pad(waveforms, torch.float32))
        return self.from_frames(frames, lengths, starts)

    def _in_batches(self, seconds: np.ndarray, clip: Callable[[int], _Clip]) -> list[Transcript]:
        """Transcribes clips of these lengths. `clip(index)` loads one when its batch is due."""
        transcripts: dict[int, Transcript] = {}
        for batch in inference_batches(seconds, self.model.device):
            transcripts.update(zip(batch, self._from_clips(map(clip, batch)), strict=True))
        return [transcripts[index] for index in range(len(seconds))]

    def from_long(self, recording: Recording) -> Transcript:
        """Transcribes a recording segment by segment.

        Alternative k joins the kth alternative of each segment, or its last if it has fewer.
        """
        rate = self.model.sample_rate
        segments = cut_at_pauses(recording.blocks(rate), rate, self.config.segment_seconds)
        clips = (_Clip(recording.name, start, samples) for start, samples in segments)
        parts: list[Transcript] = []
        while some := list(itertools.islice(clips, _SEGMENTS_AT_A_TIME)):
            seconds = np.array([len(clip.samples) / rate for clip in some])
            parts += self._in_batches(seconds, some.__getitem__)
        alternatives = []
        for rank in range(max(len(part.alternatives) for part in parts)):
            texts, scores = zip(*(part.alternatives[: rank + 1][-1] for part in parts), strict=True)
            alternatives.append((clean_text(" ".join(texts)), sum(scores)))
        text = clean_text(" ".join(part.text for part in parts))
        return Transcript(text, [word for part in parts for word in part.words], alternatives)

    def from_recordings(self, recordings: Sequence[Recording]) -> list[Transcript]:
        seconds = np.array([recording.seconds() for recording in recordings])
        is_long = seconds > self.config.whole_seconds
        short = list(itertools.compress(recordings, ~is_long))

        def clip(index: int) -> _Clip:
            return _Clip(short[index].name, 0.0, short[index].read(self.model.sample_rate))

        of_short = iter(self._in_batches(seconds[~is_long], clip))
        return [
            self.from_long(recording) if long else next(of_short)
            for recording, long in zip(recordings, is_long, strict=True)
        ]
