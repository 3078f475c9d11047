"""Scores a recogniser on a corpus."""

import functools
import heapq
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from elocute.data.audio.recordings import FileRecording
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus, read_scored
from elocute.data.corpus.splitting import indices_by_value
from elocute.data.example import Example, fields_of
from elocute.data.loader.batching import SpeechBatch, raise_if_outage
from elocute.data.normalizing import PLAIN, TextStyle, warn_of_dotless_i
from elocute.data.targets import Conditioning
from elocute.data.words import is_mostly_unspaced
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.runtime.shard import WHOLE, Shard
from elocute.scoring import normalizers
from elocute.scoring.bootstrap import Bootstrap
from elocute.scoring.error_rates import Errors, plain_errors
from elocute.scoring.evaluation import (
    WORST_SAMPLES,
    AudioSpan,
    Evaluation,
    Metrics,
    Sample,
    with_fields,
)
from elocute.scoring.groups import STYLED_AS, error_counts
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import transcribe_long
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.transcript import Transcript
from elocute.speech.heads.base import Head
from elocute.speech.keep.general import General
from elocute.speech.train.encoding import (
    Tokenize,
    encode,
    fitting_rows,
    load_for_scoring,
    map_loaded,
)
from elocute.speech.train.style import Styler, omissions_in
from elocute.task.config import Scorer

METRICS: Metrics = {"wer": "min", "cer": "min", "loss": "min"}
GENERAL_METRICS: Metrics = {"general_wer": "min", "general_cer": "min"}
_STYLE_MATTERS = 0.7  # of the errors remain without case and punctuation
_UNKNOWN_LANGUAGE = "unknown"
_NOTHING_HEARD = Transcript("", [], [])


class Decoded(NamedTuple):
    transcripts: dict[int, Transcript]  # by index in the corpus
    loss: float = 0.0  # summed over the utterances that have enough frames for their text
    scored: int = 0  # the number of such utterances


class _Scored(NamedTuple):
    """One utterance."""

    reference: str
    output: str
    errors: Errors
    names_its_language: bool | None  # None if the corpus or the model does not say


def _conditioning(head: Head, example: Example) -> Conditioning:
    """As in training. A language that the model lacks is left for it to detect."""
    own = example.language if head.takes_language or example.language in head.languages else None
    return Conditioning(head.conditioning.language or own)


def _as_taught(decoder: ClipDecoder) -> Tokenize:
    """A model that keeps its source's style has its loss on transcripts in that style."""
    tokenizer = decoder.tokenizer
    if not cast(Recognizer, decoder.model).keeps_style:
        return tokenizer.encode
    styler = Styler(tokenizer)
    return lambda text: tokenizer.encode(styler(text, omissions_in([text]), None))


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
    batch = batch.select(rows)
    conditioning = [_conditioning(decoder.head, example) for example in batch.examples]
    targets = batch.targets._replace(conditioning=conditioning).to(lengths.device)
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
        size = corpus.config.valid_batch_size
        groups = model.inference_batches(corpus.seconds[short], size, shard.count)
        batches = [short[group] for group in shard.of(groups)]
        loaded = load_for_scoring(model, corpus, batches, _as_taught(decoder))
        decode = functools.partial(_decode_batch, decoder, with_loss=with_loss)
        for decoded in map_loaded(model, loaded, decode):
            transcripts |= decoded.transcripts
            loss += decoded.loss
            scored += decoded.scored
            advance(float(corpus.seconds[list(decoded.transcripts)].sum()))
    return Decoded(transcripts, loss, scored)


def _styles(corpus: Corpus) -> dict[int, TextStyle]:
    """Of each corpus's references, by its source."""
    sources = corpus.sources
    return {
        int(sources[indices[0]]): TextStyle.of(example.text for example in corpus.select(indices))
        for indices in indices_by_value(sources)
    }


def _scores_of(utterances: Sequence[_Scored]) -> dict[str, float]:
    """The main error rate comes first."""
    total = Errors.total(x.errors for x in utterances)
    scores = {"wer": total.wer, "cer": total.cer}
    if is_mostly_unspaced(x.reference for x in utterances):
        scores = dict(reversed(scores.items()))
    if named := [x.names_its_language for x in utterances if x.names_its_language is not None]:
        scores["language_accuracy"] = sum(named) / len(named)
    return scores


def _part_tables(corpus: Corpus, utterances: Sequence[_Scored]) -> dict[str, Any]:
    """The scores of each corpus and of each language, where there are several."""
    corpora: dict[str, list[_Scored]] = {name: [] for name in corpus.source_names}
    languages: dict[str, list[_Scored]] = {}
    for source, language, x in zip(corpus.sources, corpus.languages, utterances, strict=True):
        corpora[corpus.source_names[source]].append(x)
        languages.setdefault(language or _UNKNOWN_LANGUAGE, []).append(x)
    tables = {"corpora": corpora, "languages": dict(sorted(languages.items()))}
    return {
        table: {
            name: {"examples": len(x), **(_scores_of(x) if x else {})} for name, x in parts.items()
        }
        for table, parts in tables.items()
        if len(parts) > 1
    }


def compared_texts(
    corpus: Corpus, outputs: Sequence[str], ignores_style: bool
) -> Iterator[tuple[str, str]]:
    """Each reference, and the output under the same rules.

    If it `ignores_style`, both lose the case and the marks that their corpus's references lack.
    """
    rules = corpus.config.rules()
    styles = _styles(corpus) if ignores_style else {}
    for example, source, output in zip(corpus, corpus.sources.tolist(), outputs, strict=True):
        reference, output = example.text, rules(output, example.language)
        if ignores_style:
            language = rules.language_for(example.language)
            reference = styles[source].comparable(reference, language)
            output = styles[source].comparable(output, language)
        yield reference, output


def _score_each(
    decoder: ClipDecoder,
    corpus: Corpus,
    heard: Sequence[Transcript],
    normalize: normalizers.Normalizer,
    ignores_style: bool,
) -> list[_Scored]:
    is_told = decoder.config.language or decoder.head.conditioning.language
    names_languages = len(decoder.head.languages) > 1 and not is_told
    pairs = compared_texts(corpus, [transcript.text for transcript in heard], ignores_style)
    utterances = []
    for texts, transcript, language in zip(pairs, heard, corpus.languages, strict=True):
        reference, output = map(normalize, texts)
        is_right = None
        if names_languages and language and reference:
            is_right = transcript.language == language
        utterances.append(_Scored(reference, output, Errors.between(reference, output), is_right))
    return utterances


def evaluate(
    decoder: ClipDecoder,
    corpus: Corpus,
    shard: Shard = WHOLE,
    normalize: normalizers.Normalizer = str,
    ignores_style: bool | None = None,
) -> Evaluation:
    """Error rates, and the exact loss per utterance that has one. `normalize` sees both texts.

    By default it `ignores_style` for a model that keeps its source's, unless told to `normalize`.
    """
    if ignores_style is None:
        ignores_style = cast(Recognizer, decoder.model).keeps_style and normalize is str
    with shard.together():
        own = decode_corpus(decoder, corpus, shard)
    parts = shard.gather(own)
    transcripts = {index: x for part in parts for index, x in part.transcripts.items()}
    heard = [transcripts.get(index, _NOTHING_HEARD) for index in range(len(corpus))]
    utterances = _score_each(decoder, corpus, heard, normalize, ignores_style)
    rows: list[dict[str, Any]] = []
    samples = []
    sources = corpus.sources.tolist()
    for index, example in enumerate(corpus):
        reference, output, errors, _ = utterances[index]
        seconds = float(corpus.seconds[index])
        audio = AudioSpan(example.audio, example.offset, seconds, example.channel)
        samples.append(Sample(str(example), reference, output, errors.word_edits, audio))
        row = {"origin": example.origin, "path": example.audio, "reference": reference}
        counted = {**row, "text": output, **errors.of_words()}
        if language := heard[index].language:
            counted["heard_language"] = language
        if ignores_style:
            counted[STYLED_AS] = sources[index] + 1
        rows.append(with_fields(counted, fields_of(example, seconds)))
    metrics = _scores_of(utterances)
    counts = Errors.total(x.errors for x in utterances).of_words()
    details: dict[str, Any] = {**counts, "wer_interval": None, "utterances": len(rows)}
    if len(rows) > 1:
        speakers = [row.get("speaker") for row in rows]
        details["wer_interval"] = Bootstrap.of(error_counts(rows), speakers).interval()
    if scored := sum(part.scored for part in parts):
        metrics["loss"] = sum(part.loss for part in parts) / scored
    else:  # long recordings are decoded in segments, whose texts are not known
        details["loss"] = None
    worst = heapq.nlargest(WORST_SAMPLES, samples, key=lambda sample: sample.errors)
    return Evaluation(metrics, worst, details | _part_tables(corpus, utterances), rows)


def with_general(
    result: Evaluation, decoder: ClipDecoder, general: General | None, shard: Shard = WHOLE
) -> Evaluation:
    """Adds the error rates on any general data, whose case and punctuation never count."""
    if not general:
        return result
    scores = evaluate(decoder, general.held_out, shard, PLAIN, ignores_style=False).metrics
    added = {
        "general_wer": scores["wer"],
        "general_cer": scores["cer"],
        "general_examples": len(general.held_out),
        "general_model_labelled": general.model_labelled,
    }
    return result._replace(metrics=result.metrics | added)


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
    decoder.model.check_rates(rate for rate, _ in corpus.formats)
    rules = data.rules()
    if data.lowercase:
        texts = [x.text for x in corpus.as_written() if not rules.language_for(x.language)]
        warn_of_dotless_i(texts, "give --language tr")

    def score() -> Evaluation:
        result = evaluate(decoder, corpus, normalize=normalize)
        _warn_of_style(result)
        return result

    return score
