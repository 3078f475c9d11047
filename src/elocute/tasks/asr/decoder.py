"""Audio or encoder frames -> transcripts with word times."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.config.task import DecodeConfig
from elocute.data.audio import probe, read_audio, read_blocks, sounding
from elocute.data.batching import pad
from elocute.data.example import Example, clean_text, normalize_text
from elocute.data.pieces import cut_at_pauses
from elocute.data.sampler import inference_batches
from elocute.data.subtitles import Word
from elocute.data.tokenizers import WORD_START, Characters
from elocute.errors import ElocuteError
from elocute.models.beam import beam_search
from elocute.models.greedy import GreedySearch, Hypothesis
from elocute.models.hot_words import HotWords
from elocute.models.transducer import Transducer

_PIECES_AT_A_TIME = 64
_BEAM_FOR_HOT_WORDS = 4
_WORD_TAIL_SECONDS = 0.3  # a token marks a moment within its sound, and not the end of it
Rescorer = Callable[[list[tuple[str, float]]], list[float]]


class Transcript(NamedTuple):
    text: str
    words: list[Word]
    alternatives: list[tuple[str, float]]  # a beam search's texts and scores, the best first


class Decoder:
    def __init__(
        self, model: Transducer, config: DecodeConfig | None = None, rescore: Rescorer | None = None
    ) -> None:
        """`rescore` gives new scores to an utterance's alternatives."""
        self.model = model
        self.config = config or model.config.decode
        self._rescore = rescore
        self._starts_word = [piece.startswith(WORD_START) for piece in model.tokenizer.pieces()]
        if self.config.hot_words and self.config.beam == 1:
            self.config = self.config.model_copy(update={"beam": _BEAM_FOR_HOT_WORDS})
        self._phrases = [x for phrase in self.config.hot_words for x in self._spellings(phrase)]

    @functools.cached_property
    def _hot(self) -> HotWords:
        classes = len(self.model.tokenizer)
        bonus = self.config.hot_word_bonus
        return HotWords(self._phrases, classes, bonus, self.model.device)

    def _spellings(self, phrase: str) -> list[list[int]]:
        data = self.model.config.data
        tokenizer = self.model.tokenizer
        text = normalize_text(clean_text(phrase), data.lowercase, data.strip_punctuation)
        for spelling in (text, text.lower(), text.upper()):
            if all(map(tokenizer.covers, spelling)):
                spaced = [f" {spelling}"] if isinstance(tokenizer, Characters) else []
                return [tokenizer.encode(own) for own in (spelling, *spaced)]
        lacking = "".join(dict.fromkeys(x for x in text if not tokenizer.covers(x)))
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
            end = max(
                min(times[after], times[after - 1] + _WORD_TAIL_SECONDS), times[first] + seconds
            )
            texts = self.model.tokenizer.decode(tokens[first:after]).split()
            words += [Word(text, round(times[first], 3), round(end, 3)) for text in texts]
        return words

    def from_frames(
        self, encoded: Tensor, lengths: Tensor, starts: Sequence[float] | None = None
    ) -> list[Transcript]:
        if self.config.beam == 1:
            search = GreedySearch(self.model, self.config, len(encoded))
            found = [[best] for best in search.advance(encoded, lengths)]
        else:
            found = beam_search(self.model, self.config, self._hot, encoded, lengths)
        rows = zip(found, lengths.tolist(), starts or [0.0] * len(found), strict=True)
        return [self._transcript(*row) for row in rows]

    def _transcript(self, hypotheses: list[Hypothesis], frames: int, start: float) -> Transcript:
        by_text: dict[str, Hypothesis] = {}
        scores: dict[str, float] = {}
        for hypothesis in hypotheses:  # several sequences of tokens may spell one text
            text = self.model.tokenizer.decode(hypothesis.tokens)
            by_text.setdefault(text, hypothesis)
            if hypothesis.score is not None:
                scores[text] = float(np.logaddexp(scores.get(text, -np.inf), hypothesis.score))
        if self._rescore:
            scores = dict(zip(scores, self._rescore(list(scores.items())), strict=True))
        ranked = sorted(scores.items(), key=lambda pair: -pair[1])
        text = ranked[0][0] if ranked else next(iter(by_text))
        return Transcript(text, self.words(by_text[text], frames, start), ranked)

    @torch.no_grad()
    def _from_clips(self, clips: Iterable[tuple[str, float, np.ndarray]]) -> list[Transcript]:
        """Each clip is a name, a start and samples."""
        starts = []
        waveforms = []
        trims = self.model.config.features.trim_silence
        for name, start, samples in clips:
            if not np.isfinite(samples).all():
                raise ElocuteError(f"{name} holds samples that are not numbers; export it again")
            kept = sounding(samples) if trims else slice(0, None)
            starts.append(start + kept.start / self.model.sample_rate)
            waveforms.append(samples[kept])
        encoded, lengths = self.model(*pad(waveforms, torch.float32))
        return self.from_frames(encoded, lengths, starts)

    def from_long(self, example: Example) -> Transcript:
        """Piece by piece. Alternative k joins each piece's kth, or its last."""
        rate = self.model.sample_rate
        blocks = read_blocks(example.audio, rate, example.offset, example.duration)
        pieces = cut_at_pauses(blocks, rate, self.config.piece_seconds)
        parts = []
        while some := list(itertools.islice(pieces, _PIECES_AT_A_TIME)):
            found: dict[int, Transcript] = {}
            seconds = np.array([len(samples) / rate for _, samples in some])
            for batch in inference_batches(seconds, self.model.device):
                clips = ((example.audio, *some[index]) for index in batch)
                found.update(zip(batch, self._from_clips(clips), strict=True))
            parts += [found[index] for index in range(len(some))]
        alternatives = []
        for rank in range(max(len(part.alternatives) for part in parts)):
            texts, scores = zip(*(part.alternatives[: rank + 1][-1] for part in parts), strict=True)
            alternatives.append((clean_text(" ".join(texts)), sum(scores)))
        text = clean_text(" ".join(part.text for part in parts))
        return Transcript(text, [word for part in parts for word in part.words], alternatives)

    def from_files(self, examples: Sequence[Example]) -> list[Transcript]:
        seconds = np.array([probe(x.audio, x.offset, x.duration)[0] for x in examples])
        is_long = seconds > self.config.whole_seconds
        rate = self.model.sample_rate
        found = {
            index: self.from_long(examples[index]) for index in np.flatnonzero(is_long).tolist()
        }

        def clips(indices: np.ndarray) -> Iterator[tuple[str, float, np.ndarray]]:
            for x in map(examples.__getitem__, indices):
                yield x.audio, 0.0, read_audio(x.audio, rate, x.offset, x.duration)

        short = np.flatnonzero(~is_long)
        for batch in inference_batches(seconds[short], self.model.device):
            found.update(zip(short[batch], self._from_clips(clips(short[batch])), strict=True))
        return [transcript for _, transcript in sorted(found.items())]
