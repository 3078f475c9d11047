"""Scores a recogniser on a corpus."""

import heapq
import math

import torch

from elocute.data.batching import Request, load_batch
from elocute.data.corpus import Corpus
from elocute.data.error_rates import ErrorCounts
from elocute.engine.task import Evaluation, Sample
from elocute.messages import log
from elocute.tasks.asr.losses import alignable, transducer_sums
from elocute.tasks.asr.recognizer import Recognizer, inference_batches

METRICS = {"wer": True, "cer": True, "loss": True}
_WORST = 20


@torch.no_grad()
def evaluate(model: Recognizer, corpus: Corpus) -> Evaluation:
    """Error rates against the text as written, and the exact loss per alignable utterance."""
    errors, loss, scored = ErrorCounts(), 0.0, 0
    worst: list[Sample] = []
    for indices in inference_batches(corpus.seconds):
        examples = [corpus[index] for index in indices]
        requests = [Request(example, model.tokenizer.encode(example.text)) for example in examples]
        batch = load_batch(requests, model.sample_rate)
        for problem in batch.unreadable:
            log.warning("%s. It is scored as if nothing was heard.", problem)
        is_finite = batch.audio.isfinite().all(1)
        for row in (~is_finite).nonzero()[:, 0].tolist():
            log.warning("%s holds NaN. It is scored as if nothing was heard.", batch.examples[row])
        batch, outputs = batch.select(is_finite.nonzero()[:, 0]), {}
        if batch.examples:
            encoded, frames = model(batch.audio, batch.audio_lengths)
            outputs = dict(zip(batch.examples, model.decode(encoded, frames), strict=True))
            rows = alignable(model, batch.audio_lengths, batch.token_lengths).nonzero()[:, 0]
            if len(rows):
                sums = transducer_sums(
                    model, batch.select(rows), encoded[rows], frames[rows], False
                )
                loss, scored = loss + sums["transducer"].item(), scored + len(rows)
        for example in examples:
            output = outputs.get(example, "")
            worst.append(
                Sample(str(example), example.text, output, errors.add(example.text, output))
            )
        worst = heapq.nlargest(_WORST, worst, key=lambda sample: sample.errors)
    metrics = {"wer": errors.wer, "cer": errors.cer, "loss": loss / scored if scored else math.nan}
    return Evaluation(metrics, worst)
