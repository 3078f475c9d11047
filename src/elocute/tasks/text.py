"""What the tasks that read have in common."""

from collections.abc import Callable, Iterable

from torch import nn

from elocute.data.text.rows import Row, split_rows
from elocute.data.text.wordpiece import VOCABULARY_FILE, read_vocabulary, train_vocabulary
from elocute.errors import ElocuteError
from elocute.files import write_atomically
from elocute.messages import log
from elocute.models.bert import COLUMN_WISE, ROW_WISE, Bert
from elocute.tasks.setting import Setting

_MOST_UNKNOWN = 0.1


def write_vocabulary(setting: Setting, texts: Callable[[], Iterable[str]]) -> None:
    """That of `model.init`, the one given, or one trained on the texts."""
    own = setting.config.tokenizer
    source = setting.source
    stored = source.files.get(VOCABULARY_FILE) if source else None
    if own.path:
        given = read_vocabulary(own.path, own.lowercase).to_bytes()
        if source and stored not in (None, given):
            raise ElocuteError(f"{own.path} is not the vocabulary of {source.name}; use its own")
        stored = given
    elif source and stored is None:
        raise ElocuteError(
            f"{source.name} has no {VOCABULARY_FILE}; give its own as tokenizer.path"
        )
    setting.folder.mkdir(parents=True, exist_ok=True)
    data = stored or train_vocabulary(texts(), own.vocab_size, own.lowercase).to_bytes()
    write_atomically(setting.folder / VOCABULARY_FILE, data)


def warn_of_unknown_words(unknown: int, tokens: int) -> None:
    if unknown > _MOST_UNKNOWN * tokens:
        log.warning(
            "%s of the training text's tokens are unknown to the vocabulary; check the language, "
            "the files' format and tokenizer.lowercase",
            f"{unknown / tokens:.0%}",
        )


class TextTask:
    """The part of the engine's task that is the same for any batch of rows."""

    work_unit = "tokens"
    model: nn.Module

    def split(self, batch: list[Row], pieces: int) -> list[list[Row]]:
        return split_rows(batch, pieces)

    def names(self, batch: list[Row]) -> list[str]:
        return [row.name for row in batch]

    def work(self, batch: list[Row]) -> float:
        return sum(len(row.ids) for row in batch)

    def blocks(self) -> list[nn.Module]:
        bert = getattr(self.model, "bert", None)
        return list(bert.layers.values()) if bert else []

    def tensor_plan(self, degree: int) -> dict[str, str] | None:
        bert = getattr(self.model, "bert", None)
        if not isinstance(bert, Bert):
            return None
        config = bert.config
        if config.heads % degree or (config.feed_forward_width or 4 * config.width) % degree:
            raise ElocuteError(
                f"parallel.tp ({degree}) must divide the heads ({config.heads}) and the "
                "feed-forward width"
            )
        return dict.fromkeys(COLUMN_WISE, "column") | dict.fromkeys(ROW_WISE, "row")
