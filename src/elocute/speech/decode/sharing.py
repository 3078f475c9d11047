"""One batch for clips that come from several requests, each under its own options.

All share the encoder. They share a search too, whatever their languages, prompts and hot words,
unless they differ in how it runs, as in the width of the beam.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from elocute.data.targets import Conditioning
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.transcript import Transcript
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.hot_words import HotWordsByRow

_OF_EACH_ROW = {"language", "translate", "prompt", "hot_words", "hot_word_bonus"}


class Decoded(NamedTuple):
    transcript: Transcript
    no_speech: float
    """The head's probability that nobody speaks in the clip. It is 0 if the head cannot tell."""


def _search_key(decoder: ClipDecoder) -> Hashable:
    config = decoder.config
    fused = decoder.fusion is None, id(decoder.scorer), decoder.lm_weights
    return config.model_dump_json(exclude=_OF_EACH_ROW), fused, decoder.head.search_key(config)


def _search(
    decoders: Sequence[ClipDecoder], frames: Tensor, lengths: Tensor
) -> list[list[Hypothesis]]:
    """The decoders have one search key."""
    first = decoders[0]
    fusion = first.fusion
    if fusion and any(x.hot_words for x in decoders):
        hot_words = HotWordsByRow([x.hot_words for x in decoders], len(first.tokenizer))
        fusion = Fusion(hot_words, first.scorer, first.lm_weights)
    configs = (decoder.config for decoder in decoders)
    conditioning = [Conditioning(x.language, x.translate, x.prompt) for x in configs]
    with first.model.autocast():
        return first.head.search(frames, lengths, first.config, fusion, conditioning)


@torch.no_grad()
def decode_together(decoders: Sequence[ClipDecoder], clips: Sequence[Clip]) -> list[Decoded]:
    """Each prepared clip as its decoder's `from_prepared` would have it. They have one model."""
    frames, lengths = decoders[0].encode(clips)
    searches: dict[Hashable, list[int]] = defaultdict(list)
    for row, decoder in enumerate(decoders):
        searches[_search_key(decoder)].append(row)
    decoded = {}
    for rows in searches.values():
        beams = _search([decoders[row] for row in rows], frames[rows], lengths[rows])
        for row, beam in zip(rows, beams, strict=True):
            own = slice(row, row + 1)
            (transcript,) = decoders[row].from_beams([beam], frames[own], lengths[own], clips[own])
            decoded[row] = Decoded(transcript, beam[0].no_speech)
    return [decoded[row] for row in range(len(clips))]
