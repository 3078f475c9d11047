"""Audio or encoder frames -> transcripts with word times."""

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.data.example import clean_text
from elocute.data.padding import pad
from elocute.data.recordings import Recording
from elocute.data.subtitles import Word
from elocute.data.tokenizers.base import Tokenizer
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.symbols import Symbols
from elocute.data.tokenizers.whisper import WhisperTokenizer
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.data.words import has_unspaced, without_needless_spaces
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.progress import progress
from elocute.speech.asr.transcript import Transcript, WordTimer, joined, without_pauses
from elocute.speech.fusion import Fusion, Scorer, Weights
from elocute.speech.heads.base import Head
from elocute.speech.hot_words import HotWords, phrase_and_bonus
from elocute.speech.model import SpeechModel
from elocute.speech.search import DecodeConfig, Hypothesis
from elocute.speech.segmenting import Segment, cut_at_pauses, cut_out_speech, filled
from elocute.speech.voice import has_clear_word, has_speech

SEGMENTS_AT_A_TIME = 64
_BEAM_FOR_HOT_WORDS = 4
_SILENT_PEAK = 3e-4  # 70 dB below full scale
_SOME_DOUBT = 0.3
Rescorer = Callable[[list[tuple[str, float]]], list[float]]
Advance = Callable[[float], None]  # counts seconds of audio as done


class Clip(NamedTuple):
    """Audio at the model's rate."""

    name: str
    start: float  # seconds into its recording
    samples: np.ndarray
    is_detected: bool = False  # the voice activity detector has cut it out


def _unwatched(seconds: float) -> None:
    pass


def _in_each_place(tokenizer: Tokenizer, phrase: str) -> list[list[int]]:
    """Its tokens where a text starts, after a space, and where its script allows, after neither."""
    forms = dict.fromkeys([phrase, without_needless_spaces(phrase)])
    spellings = [tokenizer.encode(form) for form in forms]
    if isinstance(tokenizer, Characters | Symbols):
        spellings += [tokenizer.encode(f" {form}") for form in forms]
    elif isinstance(tokenizer, WordPieces | WhisperTokenizer) and has_unspaced(phrase):
        spellings += [tokenizer.encode_within_word(form) for form in forms]
    return spellings


class Decoder:
    def __init__(
        self,
        model: SpeechModel,
        head: Head,
        tokenizer: Tokenizer,
        config: DecodeConfig,
        normalize_text: Callable[[str], str],
    ) -> None:
        if config.hot_words and config.beam == 1:
            config = config.model_copy(update={"beam": _BEAM_FOR_HOT_WORDS})
        if config.language == getattr(tokenizer, "language", None):  # it was loaded for that one
            config = config.model_copy(update={"language": None})
        head.check_options(config)
        self.model = model
        self.head = head
        self.tokenizer = tokenizer
        self.config = config
        self.whole_seconds = min(config.whole_seconds, head.longest_seconds)
        self.words = WordTimer(tokenizer, model.frame_seconds)
        self._times_words = True
        self._is_guarded = head.invents_text and config.guards
        self._rescore: Rescorer | None = None
        phrases = (phrase_and_bonus(x, config.hot_word_bonus) for x in config.hot_words)
        self._phrases = [
            (tokens, bonus)
            for phrase, bonus in phrases
            for tokens in self._spellings(normalize_text(clean_text(phrase)))
        ]
        self._scorer: Scorer | None = None
        self.lm_weights: Weights | None = None

    def without_words(self) -> "Decoder":
        """Gives only text, which spares some heads a second pass."""
        decoder = copy.copy(self)
        decoder._times_words = False
        return decoder

    def with_language_model(self, scorer: Scorer, weights: Weights) -> "Decoder":
        decoder = copy.copy(self)
        decoder._scorer, decoder.lm_weights = (scorer, weights) if any(weights) else (None, None)
        return decoder

    def with_rescoring(self, rescore: Rescorer) -> "Decoder":
        """`rescore` gives new scores to an utterance's alternatives."""
        decoder = copy.copy(self)
        decoder._rescore = rescore
        return decoder

    def _in_language(self, language: str) -> "Decoder":
        decoder = copy.copy(self)
        decoder.config = self.config.model_copy(update={"language": language})
        return decoder

    @functools.cached_property
    def _hot_words(self) -> HotWords:
        return HotWords(self._phrases, len(self.tokenizer), self.model.device)

    @property
    def fusion(self) -> Fusion | None:
        """None if a search has only the recogniser to go by."""
        has_more = self._phrases or self._scorer
        return Fusion(self._hot_words, self._scorer, self.lm_weights) if has_more else None

    def _spellings(self, phrase: str) -> list[list[int]]:
        tokenizer = self.tokenizer
        for spelling in (phrase, phrase.lower(), phrase.upper()):
            if all(map(tokenizer.covers, spelling)):
                return _in_each_place(tokenizer, spelling)
        lacking = "".join(dict.fromkeys(x for x in phrase if not tokenizer.covers(x)))
        raise ElocuteError(
            f"the hot word {phrase!r} cannot be written: the model lacks {lacking!r}"
        )

    def _search(self, frames: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        head, config, fusion = self.head, self.config, self.fusion
        if config.beam > 1:
            return head.beam_search(frames, lengths, config, fusion or Fusion(self._hot_words))
        if fusion:
            return [[best] for best in head.fused_search(frames, lengths, config, fusion)]
        return [[best] for best in head.greedy_search(frames, lengths, config)]

    @torch.no_grad()
    def from_frames(
        self, frames: Tensor, lengths: Tensor, clips: Sequence[Clip] = ()
    ) -> list[Transcript]:
        """`clips` are what the frames were made of, if that is known."""
        with self.model.autocast():
            beams = self._search(frames, lengths)
            known: list[Clip | None] = [*clips] or [None] * len(beams)
            rows = zip(beams, frames, lengths.tolist(), known, strict=True)
            return [self._transcript(beam, row[:length], clip) for beam, row, length, clip in rows]

    def from_batch(
        self, frames: Tensor, lengths: Tensor, audio: Tensor, audio_lengths: Tensor
    ) -> list[Transcript]:
        rows = zip(audio.numpy(), audio_lengths.tolist(), strict=True)
        return self.from_frames(frames, lengths, [Clip("", 0.0, x[:length]) for x, length in rows])

    def _has_no_speech(self, clip: Clip, best: Hypothesis) -> bool:
        """It is silent; or the head has some doubt of it, and so has the detector."""
        if clip.is_detected and best.no_speech > _SOME_DOUBT:
            return not has_clear_word(clip.samples, self.model.sample_rate)
        return bool(np.abs(clip.samples).max(initial=0) < _SILENT_PEAK)

    def _transcript(
        self, hypotheses: list[Hypothesis], frames: Tensor, clip: Clip | None
    ) -> Transcript:
        if clip and self._is_guarded and self._has_no_speech(clip, hypotheses[0]):
            hypotheses = [Hypothesis([], [], 0.0 if self.config.beam > 1 else None)]
        text, best, alternatives = self._ranked(hypotheses)
        words = self._words_of(best, frames, clip) if self._times_words else []
        return Transcript(text, words, alternatives, best.language)

    def _words_of(self, hypothesis: Hypothesis, frames: Tensor, clip: Clip | None) -> list[Word]:
        heard = len(frames)
        if clip and self.head.invents_text:  # the rest are of silence that the features added
            seconds = len(clip.samples) / self.model.sample_rate
            heard = min(heard, int(seconds / self.model.frame_seconds))
        timed = self.head.timed(hypothesis, frames, heard, self.config)
        if not timed.frames:
            return []
        words = self.words(self.head.scored(timed, frames), heard, clip.start if clip else 0.0)
        if clip and timed.ends:
            words = without_pauses(words, clip.samples, self.model.sample_rate, clip.start)
        return words

    def _ranked(
        self, hypotheses: list[Hypothesis]
    ) -> tuple[str, Hypothesis, list[tuple[str, float]]]:
        """The best text and its hypothesis, and each text's score."""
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
        return best, by_text[best], [(text, scores[text]) for text in ranked]

    def _encoded(self, clips: Iterable[Clip]) -> tuple[Tensor, Tensor, list[Clip]]:
        heard = []
        for clip in clips:
            part = self.model.heard_part(clip.samples, clip.name)
            start = clip.start + part.start / self.model.sample_rate
            heard.append(clip._replace(start=start, samples=clip.samples[part]))
        frames, lengths = self.model(*pad([clip.samples for clip in heard], torch.float32))
        return frames, lengths, heard

    @torch.no_grad()
    def _from_clips(self, clips: Iterable[Clip]) -> list[Transcript]:
        return self.from_frames(*self._encoded(clips))

    @torch.no_grad()
    def aligned(self, clip: Clip, text: str, language: str | None) -> list[Word]:
        """Forced alignment: the words of a text that is known. No words, if it cannot fit."""
        frames, lengths, (clip,) = self._encoded([clip])
        hypothesis = Hypothesis(self.tokenizer.encode(text), [], language=language)
        with self.model.autocast():
            return self._words_of(hypothesis, frames[0, : int(lengths)], clip)

    def _in_batches(
        self, seconds: np.ndarray, clip: Callable[[int], Clip], advance: Advance
    ) -> list[Transcript]:
        """Transcribes clips of these lengths. `clip(index)` loads one when its batch is due."""
        transcripts: dict[int, Transcript] = {}
        for batch in self.model.inference_batches(seconds):
            transcripts.update(zip(batch, self._from_clips(map(clip, batch)), strict=True))
            advance(float(seconds[batch].sum()))
        return [transcripts[index] for index in range(len(seconds))]

    def from_segments(self, clips: list[Clip], advance: Advance = _unwatched) -> list[Transcript]:
        seconds = np.array([len(clip.samples) / self.model.sample_rate for clip in clips])
        return self._in_batches(seconds, clips.__getitem__, advance)

    @property
    def segment_seconds(self) -> float:
        return min(self.config.segment_seconds, self.head.longest_seconds)

    def segments(self, recording: Recording, is_speech_only: bool) -> Iterator[Clip]:
        rate, longest = self.model.sample_rate, self.segment_seconds
        cut = cut_out_speech if is_speech_only else cut_at_pauses
        segments: Iterable[Segment] = cut(recording.blocks(rate), rate, longest)
        # Padded, a short segment costs as much as a long one. And attention needs whole sentences.
        if self.model.frontend.is_padded or self.head.invents_text:
            segments = filled(segments, rate, longest)
        return (Clip(recording.name, *segment, is_speech_only) for segment in segments)

    def _trusts_detector(self, recording: Recording) -> bool:
        """Not where it hears no speech at all, as in song, unless the head would invent some."""
        rate = self.model.sample_rate
        return self.config.vad and (self._is_guarded or has_speech(recording.blocks(rate), rate))

    def from_long(self, recording: Recording, advance: Advance = _unwatched) -> Transcript:
        """Transcribes a recording segment by segment, all in the language that most of it is in."""
        decoder = self
        parts: list[Transcript] = []
        segments = self.segments(recording, self._trusts_detector(recording))
        done = 0.0
        while clips := list(itertools.islice(segments, SEGMENTS_AT_A_TIME)):
            some = decoder.from_segments(clips, advance)
            lengths = [len(clip.samples) / self.model.sample_rate for clip in clips]
            advance(clips[-1].start - done - sum(lengths[:-1]))  # what was left out
            done = clips[-1].start + lengths[-1]
            languages = Counter(x.language for x in some if x.language and x.text)
            if decoder is self and languages:
                ((language, _),) = languages.most_common(1)
                decoder = self._in_language(language)
                strays = [i for i, x in enumerate(some) if x.text and x.language != language]
                again = decoder.from_segments([clips[i] for i in strays])
                for index, transcript in zip(strays, again, strict=True):
                    some[index] = transcript
            parts += some
        if not parts:
            log.warning(
                "no speech is found in %s; --no-vad decodes it all the same", recording.name
            )
        return joined(parts, decoder.config.language)

    def from_recordings(self, recordings: Sequence[Recording]) -> list[Transcript]:
        seconds = np.array([recording.seconds() for recording in recordings])
        is_long = seconds > self.whole_seconds
        short = list(itertools.compress(recordings, ~is_long))

        def clip(index: int) -> Clip:
            return Clip(short[index].name, 0.0, short[index].read(self.model.sample_rate))

        with progress("Transcribing", float(seconds.sum())) as advance:
            of_short = iter(self._in_batches(seconds[~is_long], clip, advance))
            return [
                self.from_long(recording, advance) if long else next(of_short)
                for recording, long in zip(recordings, is_long, strict=True)
            ]
