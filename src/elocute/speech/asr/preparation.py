"""What a new recogniser starts from: a tokenizer, and perhaps an earlier model's weights."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor

from elocute.config.section import replace_keys
from elocute.data.cache.keys import cache_key
from elocute.data.corpus.corpus import Corpus
from elocute.data.languages import language_code
from elocute.data.normalizing import tags_in, warn_of_dotless_i
from elocute.data.tokenizers.base import Tokenizer, uncovered
from elocute.data.tokenizers.characters import Symbols
from elocute.data.tokenizers.piece_lists import extend_tokenizer, is_bpe
from elocute.data.tokenizers.stored import read_tokenizer, tokenizer_among
from elocute.data.tokenizers.training import TokenizerConfig, fit_to_alphabet, train_tokenizer
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.recognizer import Recognizer

_TEXT_UTTERANCES = 200_000
_REMARKED_UTTERANCES = 5000


def offered_tokenizer(asr: AsrConfig, source: Source | None) -> Tokenizer | None:
    """The source's, if this run may keep it."""
    config = asr.tokenizer
    if not source or not config.inherit or config.path:
        return None
    theirs = tokenizer_among(source.files, source.name)
    takes_large = any(head.takes_large_vocabulary for head in asr.model.heads.values())
    if theirs and theirs.is_large and not takes_large and config.inherit == "auto":
        return None
    return theirs


def check_head_sources(asr: AsrConfig, source: Source | None) -> None:
    """Raises if a head names a source of its own that has not been read."""
    for kind, head in asr.model.heads.items():
        if head.source_name and not (head is asr.model.head and source and source.parts):
            raise ElocuteError(
                f"to start from {head.source_name}, set model.head={kind}, and name an encoder as "
                "model.init"
            )


def check_kept_languages(asr: AsrConfig, spoken: Sequence[str]) -> None:
    for name in asr.keep.languages:
        if language_code(name) not in spoken:
            raise ElocuteError(
                f"keep.languages has {name!r}, but the training data has "
                f"{', '.join(spoken) or 'no named language'}; add some speech in it, and "
                "name it in data.languages"
            )


def remark_on_text(corpus: Corpus) -> None:
    """Says what the rules for text do to these transcripts, where that may be a surprise."""
    data = corpus.config
    examples = list(corpus.as_written().sample(_REMARKED_UTTERANCES))
    texts = [example.text for example in examples]
    if data.drop_tags and (tags := Counter(tag for text in texts for tag in tags_in(text))):
        commonest = ", ".join(tag for tag, _ in tags.most_common(8))
        log.info("Tags are left out of the text (data.drop_tags): %s.", commonest)
    if data.lowercase and not data.language:
        warn_of_dotless_i([x.text for x in examples if not x.language], "set data.languages=tr")


def taught_languages(spoken: Iterable[str], pinned: str | None) -> list[str]:
    """Those of a corpus's languages that are taught under a token of their own."""
    return sorted(x for x in set(spoken) if x and (not pinned or x == language_code(pinned)))


def _trained(config: TokenizerConfig, corpus: Corpus, alphabet: set[str]) -> Tokenizer:
    def train() -> bytes:
        texts = (example.text for example in corpus.sample(_TEXT_UTTERANCES))
        tokenizer = train_tokenizer(config, texts, alphabet)
        return b"%s:%s" % (tokenizer.file_name.encode(), tokenizer.to_bytes())

    name, _, data = corpus.memoize(("tokenizer", config), train).partition(b":")
    return cast(Tokenizer, tokenizer_among({name.decode(): data}, "the cache"))


def _extended(
    tokenizer: Tokenizer, config: TokenizerConfig, corpus: Corpus, characters: Counter[str]
) -> Tokenizer:
    if not (missing := [character for character, _ in uncovered(tokenizer, characters)]):
        return tokenizer
    if not isinstance(tokenizer, WordPieces):
        raise ElocuteError(
            "tokenizer.inherit=extend is for word pieces; with auto, a new alphabet keeps the "
            "weights of the characters that are known"
        )
    like_theirs = replace_keys(
        config, kind="bpe" if is_bpe(tokenizer) else "unigram", alphabet=None
    )
    donor = _trained(fit_to_alphabet(like_theirs, set(characters)), corpus, set(characters))
    return extend_tokenizer(tokenizer, cast(WordPieces, donor), missing)


def _token_counts(tokenizer: Tokenizer, corpus: Corpus) -> dict[int, int]:
    key = "tokens", cache_key(tokenizer.to_bytes())
    counts = corpus.tally(key, lambda text: map(str, tokenizer.encode(text)))
    return {int(id_): count for id_, count in counts.items()}


def make_tokenizer(
    asr: AsrConfig, corpus: Corpus, source: Source | None, is_size_given: bool
) -> Tokenizer:
    config = asr.tokenizer
    characters = corpus.tally("characters", str)
    inherited = offered_tokenizer(asr, source)
    if isinstance(inherited, Symbols) and config.inherit in ("auto", "extend"):
        inherited = inherited.adapted_to(characters)
    elif inherited and config.inherit == "extend":
        inherited = _extended(inherited, config, corpus, characters)
    if config.path:
        tokenizer = read_tokenizer(config.path)
    elif inherited and (config.inherit != "auto" or not uncovered(inherited, characters)):
        tokenizer = inherited
    else:
        alphabet = set(characters)
        sized = config if is_size_given else fit_to_alphabet(config, alphabet)
        tokenizer = _trained(sized, corpus, alphabet)
    if missing := uncovered(tokenizer, characters):
        log.warning(
            "the tokenizer lacks characters of the training text, which cannot be learnt:%s",
            listing([f"{character!r} x {count:,}" for character, count in missing], most=30),
        )
    pinned = (getattr(head, "language", None) for head in asr.model.heads.values())
    languages = taught_languages(corpus.languages.tolist(), next(filter(None, pinned), None))
    tokenizer = tokenizer.teaching(languages, config.stand_ins)
    if tokenizer.suppressed:  # decoding must not bar what training teaches
        return tokenizer.allowing(_token_counts(tokenizer, corpus))
    return tokenizer


def start_from_prior(model: Recognizer, corpus: Corpus) -> None:
    sample = corpus.sample(_TEXT_UTTERANCES)
    tokenizer = model.tokenizer
    tokens = _token_counts(tokenizer, sample)
    counts = torch.tensor([float(tokens.get(id_, 0)) for id_ in range(len(tokenizer))])
    frames = int(model.encoded_lengths(torch.from_numpy(sample.seconds * model.sample_rate)).sum())
    for head in model.heads.values():
        head.start_from_prior(counts, frames)


def weights_for_vocabulary(model: Recognizer, source: Source) -> dict[str, Tensor]:
    """The source's weights. Under a new vocabulary, the tokens that both have keep their rows."""
    theirs = tokenizer_among(source.files, source.name)
    pieces = model.tokenizer.pieces()
    old_pieces = theirs.pieces() if theirs else pieces
    patterns = tuple(start for head in model.heads.values() for start in head.token_patterns())
    if old_pieces == pieces or not any(name.startswith(patterns) for name in source.weights):
        return source.weights
    # A letter that the source has only in the other case takes that one's row.
    old_ids = {piece.swapcase(): id_ for id_, piece in enumerate(old_pieces) if len(piece) == 1}
    old_ids |= {piece: id_ for id_, piece in enumerate(old_pieces)}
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
            surplus = len(fresh[name]) - len(pieces)
            if surplus < 0:  # an embedding with no row for blank
                new_rows, old_rows = (pairs[1:] - 1).T
            else:  # TDT's durations follow the tokens
                sizes = torch.tensor([len(pieces), len(old_pieces)])
                following = torch.arange(surplus)[:, None] + sizes
                new_rows, old_rows = torch.cat([pairs, following]).T
            known = weights[name][old_rows].float()
            weights[name] = fresh[name].cpu().index_copy(0, new_rows, known)
    return weights
