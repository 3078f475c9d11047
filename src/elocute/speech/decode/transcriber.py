"""Audio or encoder frames -> transcripts with word times."""

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.data.audio.recordings import Recording
from elocute.data.example import clean_text
from elocute.data.loader.padding import pad
from elocute.data.tokenizers.base import Tokenizer
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.symbols import Symbols
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.data.words import has_unspaced, without_needless_spaces
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.speech.batch_limit import map_batches
from elocute.speech.decode.segmenting import Segment, cut_at_pauses, cut_out_speech, filled, halves
from elocute.speech.decode.silence import Verdict, judge
from elocute.speech.decode.subtitles import Word
from elocute.speech.decode.transcript import Doubt, Transcript, WordTimer, joined, without_pauses
from elocute.speech.decode.vad import has_speech, with_quiet_speech_lifted
from elocute.speech.heads.base import Head
from elocute.speech.model import SpeechModel
from elocute.speech.models.whisper.tokenizer import WhisperTokenizer
from elocute.speech.search.base import DecodeConfig, Hypothesis
from elocute.speech.search.fusion import Fusion, Scorer, Weights
from elocute.speech.search.hot_words import HotWords, phrase_and_bonus

SEGMENTS_AT_A_TIME = 64
_BEAM_FOR_HOT_WORDS = 4
_LEAST_HALVED_SECONDS = 4  # a shorter clip has no room for many true repeats
_DOUBTS = {"no_speech": "there may be no speech", "loop": "the text repeats itself, or is cut"}
Rescorer = Callable[[list[tuple[str, float]]], list[float]]
Advance = Callable[[float], None]  # counts seconds of audio as done


class Clip(NamedTuple):
    """Audio at the model's rate."""

    name: str
    start: float  # seconds into its recording
    samples: np.ndarray
    is_levelled: bool = False  # any quiet speaker in it has been amplified


def _unwatched(seconds: float) -> None:
    pass


def _in_groups(clips: Iterator[Clip]) -> Iterator[list[Clip]]:
    while group := list(itertools.islice(clips, SEGMENTS_AT_A_TIME)):
        yield group


def _warn_of_doubts(name: str, transcript: Transcript) -> None:
    passages = [f"{x.start:.1f} to {x.end:.1f} s: {_DOUBTS[x.reason]}" for x in transcript.doubts]
    if passages:
        log.warning("check the text of %s:%s", name, listing(passages))


def _in_each_place(tokenizer: Tokenizer, phrase: str) -> list[list[int]]:
    """Its tokens where a text starts, after a space, and where its script allows, after neither."""
    forms = dict.fromkeys([phrase, without_needless_spaces(phrase)])
    spellings = [tokenizer.encode(form) for form in forms]
    if isinstance(tokenizer, Characters | Symbols | WhisperTokenizer):
        spellings += [tokenizer.encode(f" {form}") for form in forms]
    if isinstance(tokenizer, WordPieces | WhisperTokenizer) and has_unspaced(phrase):
        spellings += [tokenizer.encode_within_word(form) for form in forms]
    return [list(x) for x in dict.fromkeys(map(tuple, spellings))]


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

    def _in_language(self, language: str | None) -> "Decoder":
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
            heard = [self._transcript(beam, row[:length], clip) for beam, row, length, clip in rows]
        return self._without_loops(heard, clips) if clips else heard

    def from_batch(
        self, frames: Tensor, lengths: Tensor, audio: Tensor, audio_lengths: Tensor
    ) -> list[Transcript]:
        """Gives what `from_segments` would, for audio that has been encoded as it is."""
        rows = zip(audio.numpy(), audio_lengths.tolist(), strict=True)
        clips = [Clip("", 0.0, samples[:length]) for samples, length in rows]
        transcripts = self.from_frames(frames, lengths, clips)
        for index, clip in enumerate(clips):
            if levelled := self._levelled(clip):
                (transcripts[index],) = self._from_clips([levelled])
        return transcripts

    def _seconds(self, clip: Clip) -> float:
        return len(clip.samples) / self.model.sample_rate

    def _levelled(self, clip: Clip) -> Clip | None:
        """None if the clip needs nothing done."""
        if clip.is_levelled or not self._is_guarded:
            return None
        samples = with_quiet_speech_lifted(clip.samples, self.model.sample_rate)
        return None if samples is None else clip._replace(samples=samples, is_levelled=True)

    def _without_loops(self, heard: list[Transcript], clips: Sequence[Clip]) -> list[Transcript]:
        """Decodes in halves where the text may loop. True repeats come again, and loops do not."""
        looping: dict[str | None, list[int]] = {}
        for index, (transcript, clip) in enumerate(zip(heard, clips, strict=True)):
            may_loop = any(doubt.reason == "loop" for doubt in transcript.doubts)
            if may_loop and self._seconds(clip) >= _LEAST_HALVED_SECONDS:
                looping.setdefault(transcript.language, []).append(index)
        heard = heard.copy()
        for language, indices in looping.items():
            parts = [part for index in indices for part in self._halves(clips[index])]
            again = self._in_language(language).from_segments(parts)
            for index, first, second in zip(indices, again[::2], again[1::2], strict=True):
                heard[index] = joined([first, second], language)
        return heard

    def _halves(self, clip: Clip) -> list[Clip]:
        parts = halves((clip.start, clip.samples), self.model.sample_rate)
        return [clip._replace(start=start, samples=samples) for start, samples in parts]

    def _transcript(
        self, hypotheses: list[Hypothesis], frames: Tensor, clip: Clip | None
    ) -> Transcript:
        text, best, alternatives = self._ranked(hypotheses)
        doubts = []
        if clip and self._is_guarded:
            verdict = judge(best, text, clip.samples, self.model.sample_rate, self.config.vad)
            if verdict is Verdict.NO_SPEECH:
                return Transcript("", [], [("", 0.0)] if alternatives else [], best.language)
            span = round(clip.start, 3), round(clip.start + self._seconds(clip), 3)
            if verdict is Verdict.DOUBTFUL:
                doubts.append(Doubt(*span, "no_speech"))
            if best.may_loop:
                doubts.append(Doubt(*span, "loop"))
        words = self._words_of(best, frames, clip) if self._times_words else []
        return Transcript(text, words, alternatives, best.language, doubts)

    def _words_of(self, hypothesis: Hypothesis, frames: Tensor, clip: Clip | None) -> list[Word]:
        heard = len(frames)
        if clip and self.head.invents_text:  # the rest are of silence that the features added
            heard = min(heard, int(self._seconds(clip) / self.model.frame_seconds))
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
            clip = clip._replace(start=start, samples=clip.samples[part])
            heard.append(self._levelled(clip) or clip)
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
        batches = map_batches(self.model, seconds, lambda x: self._from_clips(map(clip, x)))
        for batch, found in batches:
            transcripts.update(zip(batch, found, strict=True))
            advance(float(seconds[batch].sum()))
        return [transcripts[index] for index in range(len(seconds))]

    def from_segments(self, clips: list[Clip], advance: Advance = _unwatched) -> list[Transcript]:
        seconds = np.array([self._seconds(clip) for clip in clips])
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
        return (Clip(recording.name, *segment) for segment in segments)

    def _trusts_detector(self, recording: Recording) -> bool:
        """Not where it hears no speech at all, as in song, unless the head would invent some."""
        rate = self.model.sample_rate
        return self.config.vad and (self._is_guarded or has_speech(recording.blocks(rate), rate))

    def from_long(self, recording: Recording, advance: Advance = _unwatched) -> Transcript:
        """Transcribes a recording segment by segment, all in the language that most of it is in."""
        is_speech_only = self._trusts_detector(recording)
        parts: list[Transcript] = []
        spoken: dict[str | None, float] = defaultdict(float)  # seconds, by language
        done = 0.0
        for clips in _in_groups(self.segments(recording, is_speech_only)):
            some = self.from_segments(clips, advance)
            lengths = [self._seconds(clip) for clip in clips]
            advance(clips[-1].start - done - sum(lengths[:-1]))  # what was left out
            done = clips[-1].start + lengths[-1]
            for transcript, seconds in zip(some, lengths, strict=True):
                if transcript.text:
                    spoken[transcript.language] += seconds
            parts += some
        if not parts:
            log.warning(
                "no speech is found in %s; --no-vad decodes it all the same", recording.name
            )
        language = max(spoken, key=spoken.__getitem__, default=self.config.language)
        if len(spoken) > 1:  # the recording is read again, since it may not fit in memory
            strays = {i for i, part in enumerate(parts) if part.text and part.language != language}
            segments = itertools.islice(self.segments(recording, is_speech_only), max(strays) + 1)
            clips_again = (clip for index, clip in enumerate(segments) if index in strays)
            decoder = self._in_language(language)
            again = (x for clips in _in_groups(clips_again) for x in decoder.from_segments(clips))
            for index, transcript in zip(sorted(strays), again, strict=True):
                parts[index] = transcript
        return joined(parts, language)

    def from_recordings(self, recordings: Sequence[Recording]) -> list[Transcript]:
        seconds = np.array([recording.seconds() for recording in recordings])
        is_long = seconds > self.whole_seconds
        short = list(itertools.compress(recordings, ~is_long))

        def clip(index: int) -> Clip:
            return Clip(short[index].name, 0.0, short[index].read(self.model.sample_rate))

        with progress("Transcribing", float(seconds.sum())) as advance:
            of_short = iter(self._in_batches(seconds[~is_long], clip, advance))
            transcripts = [
                self.from_long(recording, advance) if long else next(of_short)
                for recording, long in zip(recordings, is_long, strict=True)
            ]
        for recording, transcript in zip(recordings, transcripts, strict=True):
            _warn_of_doubts(recording.name, transcript)
        return transcripts
