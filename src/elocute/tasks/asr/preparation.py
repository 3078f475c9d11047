"""What comes before the first step: the corpora, the tokenizer and the feature statistics."""

from collections import Counter

import numpy as np
import torch

from elocute.config.task import DataConfig, TaskConfig
from elocute.data.batching import Request, load_batch
from elocute.data.corpus import Corpus
from elocute.data.tokenizers import BLANK, Tokenizer, read_tokenizer, train_tokenizer, uncovered
from elocute.errors import ElocuteError, listing
from elocute.messages import log
from elocute.tasks.asr.losses import alignable
from elocute.tasks.asr.recognizer import Recognizer

_TEXT_UTTERANCES = 200_000
_FEATURE_UTTERANCES = 300


def read_corpora(config: DataConfig) -> tuple[Corpus, Corpus]:
    """The training set, and the validation set, which may be empty."""
    if not config.train:
        raise ElocuteError("there is no training data; add data.train=PATH to the command")
    corpus = Corpus(config.train)
    if config.valid:
        return corpus.split(0)[0], Corpus(config.valid)
    return corpus.split(config.valid_share)


def describe(train: Corpus, valid: Corpus, sample_rate: int) -> None:
    log.info("Training on %s; validating on %s.", train, valid if len(valid) else "nothing")
    converted = [
        f"{count:,} at {rate:,} Hz" + (f" with {channels} channels" if channels > 1 else "")
        for (rate, channels), count in train.formats.most_common()
        if (rate, channels) != (sample_rate, 1)
    ]
    if converted:
        log.info("Converted to %s Hz mono: %s.", f"{sample_rate:,}", ", ".join(converted))


def make_tokenizer(config: TaskConfig, corpus: Corpus) -> Tokenizer:
    characters: Counter[str] = Counter()
    for example in corpus:
        characters.update(example.text)
    if config.tokenizer.path:
        tokenizer = read_tokenizer(config.tokenizer.path)
    else:
        texts = (example.text for example in corpus.sample(_TEXT_UTTERANCES))
        tokenizer = train_tokenizer(config.tokenizer, texts, set(characters))
    if missing := uncovered(tokenizer, characters):
        log.warning(
            "the tokenizer lacks characters of the training text, which cannot be learnt:%s",
            listing([f"{character!r} x {count:,}" for character, count in missing], most=30),
        )
    return tokenizer


def usable_examples(model: Recognizer, corpus: Corpus) -> tuple[Corpus, np.ndarray]:
    """Those that can be trained on, and their token counts. Says what it leaves out, and why."""
    data, fastest = model.config.data, max(model.config.augment.speeds, default=1.0)
    counts = (len(model.tokenizer.encode(example.text)) for example in corpus)
    tokens = np.fromiter(counts, np.int32, len(corpus))
    fewest_samples = (corpus.seconds * (model.sample_rate / fastest)).astype(np.int64) - 2
    fits = alignable(model, torch.from_numpy(fewest_samples), torch.from_numpy(tokens)).numpy()
    usable = np.ones(len(corpus), bool)
    for reason, unfit in (
        (
            f"shorter than data.min_seconds ({data.min_seconds:g})",
            corpus.seconds < data.min_seconds,
        ),
        (f"longer than data.max_seconds ({data.max_seconds:g})", corpus.seconds > data.max_seconds),
        ("too short for their text, at 25 frames a second", ~fits),
    ):
        if len(indices := np.flatnonzero(unfit & usable)):
            names = listing([str(corpus[index]) for index in indices[:3]], len(indices))
            log.warning(
                "%s utterance(s) are left out, being %s:%s", f"{len(indices):,}", reason, names
            )
            usable[indices] = False
    if not usable.any():
        raise ElocuteError("no utterance is left to train on; the warnings above say why")
    return corpus.select(usable), tokens[usable]


def fit_statistics(model: Recognizer, corpus: Corpus) -> None:
    """Gives a new model the features' mean and deviation, and the symbols' frequencies."""
    utterances = []
    for example in corpus.sample(_FEATURE_UTTERANCES):
        batch = load_batch([Request(example, [])], model.sample_rate)
        if batch.examples:
            utterances.append(model.filterbank(batch.audio, batch.audio_lengths)[0][0])
    if utterances:
        model.encoder.normalizer.fit(utterances)

    sample = corpus.sample(_TEXT_UTTERANCES)
    tokens = Counter(token for example in sample for token in model.tokenizer.encode(example.text))
    frames = int(model.encoded_lengths(torch.from_numpy(sample.seconds * model.sample_rate)).sum())
    one_per_frame = model.config.loss.topology == "one_per_frame"
    tokens[BLANK] = max(frames - tokens.total(), 0) if one_per_frame else frames
    model.start_from_prior(
        torch.tensor([float(tokens[id_]) for id_ in range(len(model.tokenizer))])
    )
