"""Scores a recogniser on a corpus."""

import functools
import heapq
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from elocute.data.audio.recordings import FileRecording
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus, read_scored
from elocute.data.example import fields_of
from elocute.data.loader.batching import SpeechBatch, raise_if_outage
from elocute.data.normalizing import warn_of_dotless_i
from elocute.data.words import is_mostly_unspaced
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.runtime.shard import WHOLE, Shard
from elocute.scoring import normalizers
from elocute.scoring.bootstrap import Bootstrap
from elocute.scoring.error_rates import ErrorCounts, plain_errors
from elocute.scoring.evaluation import (
    WORST_SAMPLES,
    AudioSpan,
    Evaluation,
    Metrics,
    Sample,
    with_fields,
)
from elocute.scoring.groups import error_counts
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import transcribe_long
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.transcript import Transcript
from elocute.speech.train.encoding import encode, fitting_rows, load_for_scoring, map_loaded
from elocute.task.config import Scorer

METRICS: Metrics = {"wer": "min", "cer": "min", "loss": "min"}
_STYLE_MATTERS = 0.7  # of the errors remain without case and punctuation


class Decoded(NamedTuple):
    transcripts: dict[int, Transcript]  # by index in the corpus
    loss: float = 0.0  # summed over the utterances that have enough frames for their text
    scored: int = 0  # the number of such utterances


def _decode_batch(
    decoder: ClipDecoder, batch: SpeechBatch, indices: np.ndarray, with_loss: bool
) -> Decoded:
    model = decoder.model
    frames, lengths = encode(model, batch)
    audio = zip(batch.audio.numpy(), batch.audio_lengths.tolist(), strict=True)
    clips = [Clip("", 0.0, samples[:length], model.sample_rate) for samples, length in audio]
    heard = decoder.from_encoded(frames, lengths, clips)
    transcripts = dict(zip(indices.tolist(), heard, strict=True))
    fits = fitting_rows(model, decoder.head.frames_needed, batch)
    rows = (fits & (batch.token_lengths <= decoder.head.most_tokens)).nonzero()[:, 0]
    if not (with_loss and len(rows)):
        return Decoded(transcripts)
    targets = batch.select(rows).targets.to(lengths.device)
    with model.autocast():
        losses = decoder.head.losses(frames[rows], lengths[rows], targets).losses
    return Decoded(transcripts, losses[decoder.head.kind].sum().item(), len(rows))


@torch.no_grad()
def decode_corpus(
    decoder: ClipDecoder, corpus: Corpus, shard: Shard = WHOLE, with_loss: bool = True
) -> Decoded:
    """Only this process's shard. An utterance that cannot be read has no transcript."""
    decoder, model = decoder.without_words(), decoder.model
    is_long = corpus.seconds > decoder.whole_seconds
    transcripts: dict[int, Transcript] = {}
    loss, scored = 0.0, 0
    with progress("Scoring", float(corpus.seconds.sum()) / shard.count) as advance:
        for index in shard.of(np.flatnonzero(is_long)).tolist():
            example = corpus[index]
            try:
                transcripts[index] = transcribe_long(decoder, FileRecording.of(example), advance)
            except ElocuteError as error:
                raise_if_outage(error, example)
                log.warning("%s: %s. It is scored as if nothing was heard.", example.origin, error)
        short = np.flatnonzero(~is_long)
        groups = model.inference_batches(corpus.seconds[short], corpus.config.valid_batch_size)
        batches = [short[group] for group in shard.of(groups)]
        loaded = load_for_scoring(model, corpus, batches, decoder.tokenizer.encode)
        decode = functools.partial(_decode_batch, decoder, with_loss=with_loss)
        for decoded in map_loaded(model, loaded, decode):
            transcripts |= decoded.transcripts
            loss += decoded.loss
            scored += decoded.scored
            advance(float(corpus.seconds[list(decoded.transcripts)].sum()))
    return Decoded(transcripts, loss, scored)


def evaluate(
    decoder: ClipDecoder,
    corpus: Corpus,
    shard: Shard = WHOLE,
    normalize: normalizers.Normalizer = str,
) -> Evaluation:
    """Error rates, and the exact loss per utterance that has one. `normalize` sees both texts."""
    with shard.together():
        own = decode_corpus(decoder, corpus, shard)
    parts = shard.gather(own)
    texts = {index: heard.text for part in parts for index, heard in part.transcripts.items()}
    counts = ErrorCounts()
    rules = corpus.config.rules()
    rows: list[dict[str, Any]] = []
    samples = []
    for index, example in enumerate(corpus):
        reference, output = normalize(example.text), normalize(rules(texts.get(index, "")))
        errors = counts.add(reference, output)
        seconds = float(corpus.seconds[index])
        audio = AudioSpan(example.audio, example.offset, seconds, example.channel)
        samples.append(Sample(str(example), reference, output, errors.word_edits, audio))
        row = {"origin": example.origin, "path": example.audio, "reference": reference}
        counted = {**row, "text": output, **errors.of_words()}
        rows.append(with_fields(counted, fields_of(example, seconds)))
    total = counts.total()
    rates = {"wer": total.wer, "cer": total.cer}
    if is_mostly_unspaced(row["reference"] for row in rows):
        rates = dict(reversed(rates.items()))
    details: dict[str, Any] = {**total.of_words(), "wer_interval": None, "utterances": len(rows)}
    if len(rows) > 1:
        speakers = [row.get("speaker") for row in rows]
        details["wer_interval"] = Bootstrap.of(error_counts(rows), speakers).interval()
    if scored := sum(part.scored for part in parts):
        rates["loss"] = sum(part.loss for part in parts) / scored
    else:  # long recordings are decoded in segments, whose texts are not known
        details["loss"] = None
    worst = heapq.nlargest(WORST_SAMPLES, samples, key=lambda sample: sample.errors)
    return Evaluation(rates, worst, details, rows)


def _warn_of_style(result: Evaluation) -> None:
    wer = plain_errors((x["reference"] for x in result.rows), (x["text"] for x in result.rows)).wer
    if wer < _STYLE_MATTERS * result.metrics["wer"]:
        log.warning(
            "many of the errors are of case or punctuation; --normalize gives a WER of %.1f%%",
            100 * wer,
        )


def corpus_scorer(
    decoder: ClipDecoder,
    data: AudioDataConfig,
    paths: list[Path],
    normalize: normalizers.Normalizer = str,
) -> Scorer:
    corpus = read_scored(data, paths)
    if data.lowercase and not data.language:
        warn_of_dotless_i([x.text for x in corpus.as_written()], "give --language tr")

    def score() -> Evaluation:
        result = evaluate(decoder, corpus, normalize=normalize)
        _warn_of_style(result)
        return result

    return score
