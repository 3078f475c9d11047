"""Scores a recogniser on a corpus."""

import heapq
import math
from collections.abc import Iterator

import numpy as np
import torch

from elocute.data.corpus import Corpus
from elocute.data.error_rates import ErrorCounts
from elocute.data.example import normalize_text
from elocute.data.sampler import inference_batches
from elocute.engine.task import WORST_SAMPLES, Evaluation, Sample
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.parallel.share import WHOLE, Share
from elocute.tasks.asr.decoder import Decoder, Transcript
from elocute.tasks.asr.losses import alignable, transducer_sums
from elocute.tasks.speech import load_for_scoring

METRICS = {"wer": True, "cer": True, "loss": True}
_Decoded = tuple[dict[int, Transcript], float, int]  # with a sum of losses, and their number


def _short(decoder: Decoder, corpus: Corpus, indices: np.ndarray) -> _Decoded:
    model = decoder.model
    batch, indices = load_for_scoring(model, corpus, indices, model.tokenizer.encode)
    if not batch.examples:
        return {}, 0.0, 0
    encoded, frames = model.encode(batch)
    found = dict(zip(indices.tolist(), decoder.from_frames(encoded, frames), strict=True))
    rows = alignable(model, batch.audio_lengths, batch.token_lengths).nonzero()[:, 0]
    if not len(rows):
        return found, 0.0, 0
    sums = transducer_sums(model, batch.select(rows), encoded[rows], frames[rows], False)
    return found, sums["transducer"].item(), len(rows)


@torch.no_grad()
def decode_corpus(decoder: Decoder, corpus: Corpus, share: Share = WHOLE) -> Iterator[_Decoded]:
    is_long = corpus.seconds > decoder.config.whole_seconds
    for index in share.of(np.flatnonzero(is_long)).tolist():
        try:
            yield {index: decoder.from_long(corpus[index])}, 0.0, 0
        except ElocuteError as error:
            log.warning(
                "%s: %s. It is scored as if nothing was heard.", corpus[index].origin, error
            )
    short = np.flatnonzero(~is_long)
    size = decoder.model.config.data.valid_batch_size
    for batch in share.of(inference_batches(corpus.seconds[short], decoder.model.device, size)):
        yield _short(decoder, corpus, short[batch])


def evaluate(decoder: Decoder, corpus: Corpus, share: Share = WHOLE) -> Evaluation:
    """Error rates against the text as written, and the exact loss per alignable utterance."""
    own = [
        ({index: transcript.text for index, transcript in found.items()}, loss, count)
        for found, loss, count in decode_corpus(decoder, corpus, share)
    ]
    parts = [part for parts in share.gather(own) for part in parts]
    texts = {index: text for found, _, _ in parts for index, text in found.items()}
    loss = sum(part[1] for part in parts)
    scored = sum(part[2] for part in parts)
    counts = ErrorCounts()
    data = corpus.config
    rows = []
    samples = []
    for index, example in enumerate(corpus):
        output = normalize_text(texts.get(index, ""), data.lowercase, data.strip_punctuation)
        errors = counts.add(example.text, output)
        samples.append(Sample(str(example), example.text, output, errors.word_edits))
        row = {"origin": example.origin, "path": example.audio, "reference": example.text}
        rows.append(row | {"text": output} | errors.of_words())
    total = counts.total()
    return Evaluation(
        {"wer": total.wer, "cer": total.cer, "loss": loss / scored if scored else math.nan},
        heapq.nlargest(WORST_SAMPLES, samples, key=lambda sample: sample.errors),
        total.of_words() | {"wer_interval": counts.wer_interval(), "utterances": len(corpus)},
        rows,
    )
