"""What a new recogniser starts from: a tokenizer, and perhaps an earlier model's weights."""

from collections import Counter

import torch
from torch import Tensor

from elocute.data.corpus import Corpus
from elocute.data.tokenizers import (
    Tokenizer,
    TokenizerConfig,
    read_tokenizer,
    tokenizer_among,
    train_tokenizer,
    uncovered,
)
from elocute.errors import listing
from elocute.importers.source import Source
from elocute.messages import log
from elocute.speech.asr.recognizer import Recognizer

_TEXT_UTTERANCES = 200_000


def make_tokenizer(config: TokenizerConfig, corpus: Corpus, source: Source | None) -> Tokenizer:
    characters: Counter[str] = Counter()
    for example in corpus:
        characters.update(example.text)
    inherited = tokenizer_among(source.files, source.name) if source and config.inherit else None
    if config.path:
        tokenizer = read_tokenizer(config.path)
    elif inherited and (config.inherit is True or not uncovered(inherited, characters)):
        tokenizer = inherited
    else:
        texts = (example.text for example in corpus.sample(_TEXT_UTTERANCES))
        tokenizer = train_tokenizer(config, texts, set(characters))
    if missing := uncovered(tokenizer, characters):
        log.warning(
            "the tokenizer lacks characters of the training text, which cannot be learnt:%s",
            listing([f"{character!r} x {count:,}" for character, count in missing], most=30),
        )
    return tokenizer


def start_from_prior(model: Recognizer, corpus: Corpus) -> None:
    sample = corpus.sample(_TEXT_UTTERANCES)
    tokens = Counter(token for example in sample for token in model.tokenizer.encode(example.text))
    counts = torch.tensor([float(tokens[id_]) for id_ in range(len(model.tokenizer))])
    frames = int(model.encoded_lengths(torch.from_numpy(sample.seconds * model.sample_rate)).sum())
    for head in model.heads.values():
        head.start_from_prior(counts, frames)


def weights_for_vocabulary(model: Recognizer, source: Source) -> dict[str, Tensor]:
    """The source's weights. Under a new vocabulary, the tokens that both have keep their rows."""
    theirs = tokenizer_among(source.files, source.name)
    pieces = model.tokenizer.pieces()
    if theirs is None or theirs.pieces() == pieces:
        return source.weights
    old_ids = {piece: id_ for id_, piece in enumerate(theirs.pieces())}
    pairs = torch.tensor([(id_, old_ids[x]) for id_, x in enumerate(pieces) if x in old_ids])
    log.info("The vocabulary is new; %d of its %d tokens are known.", len(pairs), len(pieces))
    weights = dict(source.weights)
    fresh = model.state_dict()
    for head in model.heads.values():
        for name in weights.keys() & fresh.keys():
            if not name.startswith(tuple(head.token_patterns())):
                continue
            if not head.token_rows:
                del weights[name]
                continue
            lacks_blank = len(pieces) - len(fresh[name])  # 1 for an embedding with no row for it
            new_rows, old_rows = (pairs[lacks_blank:] - lacks_blank).T
            weights[name] = fresh[name].cpu().index_copy(0, new_rows, weights[name][old_rows])
    return weights
