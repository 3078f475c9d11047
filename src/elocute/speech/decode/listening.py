"""Live audio -> each utterance as soon as it has ended, with any recogniser."""

from collections.abc import Iterable, Iterator

import numpy as np

from elocute.speech.decode.segmenting import cut_at_pauses, cut_out_speech
from elocute.speech.decode.streaming import Stream, why_no_stream
from elocute.speech.decode.transcriber import Clip, Decoder
from elocute.speech.decode.transcript import Transcript


def _streamed(decoder: Decoder, blocks: Iterable[np.ndarray]) -> Iterator[Transcript]:
    stream = Stream(decoder)
    for block in blocks:
        stream.feed(block)
        yield from stream.ended_utterances()
    stream.finish()
    yield from stream.ended_utterances()


def _segment_by_segment(decoder: Decoder, blocks: Iterable[np.ndarray]) -> Iterator[Transcript]:
    cut = cut_out_speech if decoder.config.vad else cut_at_pauses
    for start, samples in cut(blocks, decoder.model.sample_rate, decoder.segment_seconds):
        (transcript,) = decoder.from_segments([Clip("the live audio", start, samples)])
        if transcript.text:
            yield transcript


def utterances_in(decoder: Decoder, blocks: Iterable[np.ndarray]) -> Iterator[Transcript]:
    """The blocks are at the model's rate."""
    is_greedy = decoder.config.beam == 1 and not decoder.head.invents_text
    streams = is_greedy and not why_no_stream(decoder.model)
    return (_streamed if streams else _segment_by_segment)(decoder, blocks)
