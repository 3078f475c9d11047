"""What a new recogniser starts from: a tokenizer, and perhaps an earlier model's weights."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from elocute.config.task import TaskConfig
from elocute.data.corpus import Corpus
from elocute.data.tokenizers import (
    BLANK,
    Tokenizer,
    read_tokenizer,
    tokenizer_among,
    train_tokenizer,
    uncovered,
)
from elocute.errors import listing
from elocute.messages import log
from elocute.models.transducer import Transducer
from elocute.tasks.reuse import is_indexed_by_token
from elocute.tasks.speech import SpeechFeed
from elocute.weights.source import Source

_TEXT_UTTERANCES = 200_000


def make_tokenizer(config: TaskConfig, corpus: Corpus, source: Source | None) -> Tokenizer:
    characters: Counter[str] = Counter()
    for example in corpus:
        characters.update(example.text)
    own = config.tokenizer
    inherited = tokenizer_among(source.files, source.name) if source and own.inherit else None
    if own.path:
        tokenizer = read_tokenizer(own.path)
    elif inherited and (own.inherit is True or not uncovered(inherited, characters)):
        tokenizer = inherited
    else:
        texts = (example.text for example in corpus.sample(_TEXT_UTTERANCES))
        tokenizer = train_tokenizer(own, texts, set(characters))
    if missing := uncovered(tokenizer, characters):
        log.warning(
            "the tokenizer lacks characters of the training text, which cannot be learnt:%s",
            listing([f"{character!r} x {count:,}" for character, count in missing], most=30),
        )
    return tokenizer


def warn_of_empty_texts(feed: SpeechFeed) -> None:
    if len(empty := np.flatnonzero(feed.target_counts == 0)):
        names = listing([str(feed.corpus[index]) for index in empty[:3]], len(empty))
        log.warning("%s utterance(s) have no text, and teach silence:%s", f"{len(empty):,}", names)


def start_from_prior(model: Transducer, corpus: Corpus) -> None:
    sample = corpus.sample(_TEXT_UTTERANCES)
    tokens = Counter(token for example in sample for token in model.tokenizer.encode(example.text))
    frames = int(model.encoded_lengths(torch.from_numpy(sample.seconds * model.sample_rate)).sum())
    one_per_frame = model.config.loss.topology == "one_per_frame"
    tokens[BLANK] = max(frames - tokens.total(), 0) if one_per_frame else frames
    model.start_from_prior(
        torch.tensor([float(tokens[id_]) for id_ in range(len(model.tokenizer))])
    )


def in_own_vocabulary(model: Transducer, source: Source) -> dict[str, Tensor]:
    """The source's weights. Under a new vocabulary, the tokens that both have keep their rows."""
    theirs = tokenizer_among(source.files, source.name)
    if theirs is None or theirs.pieces() == model.tokenizer.pieces():
        return source.weights
    old_ids = {piece: id_ for id_, piece in enumerate(theirs.pieces())}
    pairs = [(id_, old_ids[x]) for id_, x in enumerate(model.tokenizer.pieces()) if x in old_ids]
    log.info(
        "The vocabulary is new; %d of its %d tokens are known.", len(pairs), len(model.tokenizer)
    )
    weights = dict(source.weights)
    own = model.state_dict()
    for name in filter(is_indexed_by_token, weights.keys() & own.keys()):
        lacks_blank = len(model.tokenizer) - len(own[name])
        new, old = (torch.tensor(pairs, dtype=torch.int64)[lacks_blank:] - lacks_blank).T
        weights[name] = own[name].cpu().index_copy(0, new, weights[name][old])
    return weights
