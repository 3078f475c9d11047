"""A new run's vocabulary."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from elocute.importers.source import Source
from elocute.io.files import write_atomically
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.task.training import Context
from elocute.text.config import VocabularyConfig
from elocute.text.data import rules
from elocute.text.data.pretrained import TOKENIZER_FILE
from elocute.text.data.wordpiece import VOCABULARY_FILE, read_vocabulary, train_vocabulary

_MOST_UNKNOWN = 0.1


def save_vocabulary(folder: Path, tokens: bytes, keeps_marks: bool) -> None:
    files = {VOCABULARY_FILE: tokens}
    _save(folder, files | {rules.RULES_FILE: rules.KEEPS_MARKS} if keeps_marks else files)


def _save(folder: Path, files: Mapping[str, bytes]) -> None:
    for name in (rules.RULES_FILE, TOKENIZER_FILE, VOCABULARY_FILE):
        (folder / name).unlink(missing_ok=True)
        if name in files:
            write_atomically(folder / name, files[name])


def write_vocabulary(
    config: VocabularyConfig, context: Context, source: Source | None, texts: Iterable[str]
) -> None:
    """That of `model.init`, the one given, or one trained on the texts."""
    given = read_vocabulary(config.path, config.lowercase) if config.path else None
    if source and source.files.keys() & {VOCABULARY_FILE, TOKENIZER_FILE}:
        if given and given.to_bytes() != source.files.get(VOCABULARY_FILE):
            raise ElocuteError(f"{config.path} is not the vocabulary of {source.name}; use its own")
        _save(context.folder, source.files)
        return
    if source and not given:
        raise ElocuteError(
            f"{source.name} has no {VOCABULARY_FILE}; give its own as tokenizer.path"
        )
    may_grow = "tokenizer.vocab_size" not in context.chosen
    vocabulary = given or train_vocabulary(texts, config.vocab_size, config.lowercase, may_grow)
    save_vocabulary(context.folder, vocabulary.to_bytes(), vocabulary.keeps_marks)


def warn_if_untrained(source: Source | None) -> None:
    if not source:
        log.warning(
            "the model starts from random weights, and will need very much data; to start from a "
            "pretrained one, add model.init=distilbert/distilbert-base-cased or the like"
        )


def warn_of_unknown_words(unknown: int, tokens: int) -> None:
    if unknown > _MOST_UNKNOWN * tokens:
        log.warning(
            "%s of the training text's tokens are unknown to the vocabulary; check the language, "
            "the files' format and tokenizer.lowercase",
            f"{unknown / tokens:.0%}",
        )
