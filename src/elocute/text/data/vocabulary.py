"""What the vocabularies of text models have in common, and the files that hold one."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from elocute.io.json_files import read_json_object
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError

VOCABULARY_FILE = "vocab.txt"
RULES_FILE = "vocab_rules.json"
_RULES_VERSION = 1
_MOST_TOKENS = 2**22


class TextVocabulary:
    pad: int
    unknown: int
    start: int

    def __init__(self, tokens: Sequence[str], lowercase: bool, keeps_marks: bool) -> None:
        """`keeps_marks` is whether accents, tones and vowel signs stay in their words."""
        self.tokens = list(tokens)
        self.lowercase = lowercase
        self.keeps_marks = keeps_marks

    def __len__(self) -> int:
        return len(self.tokens)

    def row(self, text: str, max_length: int) -> list[int]:
        """The token ids of a text, with the special ones."""
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        return "".join(f"{token}\n" for token in self.tokens).encode()

    def identity(self) -> object:
        """What decides how a text is cut."""
        return self.to_bytes()

    def files(self) -> dict[str, bytes]:
        """Those that a run keeps of it, by name."""
        files = {VOCABULARY_FILE: self.to_bytes()}
        if self.keeps_marks:
            rules = {"version": _RULES_VERSION, "keeps_marks": True}
            files[RULES_FILE] = json.dumps(rules).encode()
        return files

    def export(self, folder: Path) -> dict[str, Any]:
        """Writes it for other programs. Returns what `export.json` should say of it."""
        raise NotImplementedError


def read_keeps_marks(vocabulary: Path) -> bool:
    """From the rules beside a `vocab.txt`. One without them, such as BERT's, keeps none."""
    path = vocabulary.with_name(RULES_FILE)
    stored = read_json_object(path, optional=True)
    if stored and stored.get("version") != _RULES_VERSION:
        raise ElocuteError(f"{path} was written by a newer elocute; upgrade to read it")
    return bool(stored.get("keeps_marks"))


def tokens_in_order(by_id: dict[int, str]) -> list[str]:
    """An id that has no token gets a placeholder."""
    return [by_id.get(id_, f"[absent{id_}]") for id_ in range(max(by_id, default=0) + 1)]


def read_tokens(path: Path) -> list[str]:
    """A token to a line, perhaps with a tab and its id."""
    lines = [line for _, line in read_lines(path)]
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines or not re.fullmatch(r".*\t\d+\s*", lines[0]):
        return [line.strip(" \t") for line in lines]
    by_id: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"(.*)\t(\d{1,9})\s*", line)
        if not match or int(match[2]) in by_id or int(match[2]) >= _MOST_TOKENS:
            raise ElocuteError(f"{path}:{number}: write a token, a tab and an id of its own")
        by_id[int(match[2])] = match[1].strip(" ") or match[1]
    return tokens_in_order(by_id)
