"""A new run's vocabulary."""

from collections.abc import Iterable
from pathlib import Path

from elocute.data.text.wordpiece import VOCABULARY_FILE, read_vocabulary, train_vocabulary
from elocute.errors import ElocuteError
from elocute.files import write_atomically
from elocute.importers.source import Source
from elocute.messages import log
from elocute.text.config import VocabularyConfig

_MOST_UNKNOWN = 0.1


def write_vocabulary(
    config: VocabularyConfig, folder: Path, source: Source | None, texts: Iterable[str]
) -> None:
    """That of `model.init`, the one given, or one trained on the texts."""
    stored = source.files.get(VOCABULARY_FILE) if source else None
    if config.path:
        given = read_vocabulary(config.path, config.lowercase).to_bytes()
        if source and stored not in (None, given):
            raise ElocuteError(f"{config.path} is not the vocabulary of {source.name}; use its own")
        stored = given
    elif source and stored is None:
        raise ElocuteError(
            f"{source.name} has no {VOCABULARY_FILE}; give its own as tokenizer.path"
        )
    data = stored or train_vocabulary(texts, config.vocab_size, config.lowercase).to_bytes()
    write_atomically(folder / VOCABULARY_FILE, data)


def warn_of_unknown_words(unknown: int, tokens: int) -> None:
    if unknown > _MOST_UNKNOWN * tokens:
        log.warning(
            "%s of the training text's tokens are unknown to the vocabulary; check the language, "
            "the files' format and tokenizer.lowercase",
            f"{unknown / tokens:.0%}",
        )
