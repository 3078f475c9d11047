"""What a graph needs beside it: its tokens, its labels, and how its input is made."""

from pathlib import Path
from typing import Any

import tokenizers

from elocute.data.text.wordpiece import VOCABULARY_FILE, Vocabulary
from elocute.data.text.words import WORD_PATTERN


def _write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _write_wordpiece(vocabulary: Vocabulary, path: Path) -> None:
    """For the `tokenizers` library, in any of its languages."""
    tokenizer = tokenizers.Tokenizer.from_str(vocabulary.tokenizer.to_str())
    ends = ((vocabulary.tokens[id_], id_) for id_ in (vocabulary.separator, vocabulary.start))
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*ends)
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    tokenizer.add_special_tokens([vocabulary.tokens[id_] for id_ in vocabulary.specials])
    tokenizer.save(str(path))


def write_companions(model: Any, folder: Path) -> dict[str, Any]:
    """Returns what export.json should say of them."""
    config = model.config
    facts = {"task": model.config.task}
    if config.task == "classify":
        _write_lines(folder / "labels.txt", model.labels)
    if config.task == "asr":
        pieces = model.tokenizer.pieces()
        _write_lines(folder / "tokens.txt", [f"{piece} {id_}" for id_, piece in enumerate(pieces)])
        (folder / model.tokenizer.file_name).write_bytes(model.tokenizer.to_bytes())
        facts |= {"blank": 0, "max_symbols_per_frame": config.decode.max_symbols_per_frame}
    if config.kind in ("asr", "audio"):
        return facts | {
            "sample_rate": model.sample_rate,
            "trim_silence": config.features.trim_silence,
        }
    (folder / VOCABULARY_FILE).write_bytes(model.vocabulary.to_bytes())
    if isinstance(model.vocabulary, Vocabulary):
        _write_wordpiece(model.vocabulary, folder / "tokenizer.json")
    else:
        facts["word_pattern"] = WORD_PATTERN
    return facts | {"lowercase": model.vocabulary.lowercase, "max_length": model.max_length}
