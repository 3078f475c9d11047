"""How a vocabulary cuts text. One without this file beside it follows BERT's rules, or 0.1's."""

import json
from pathlib import Path

from elocute.io.files import read_json_object
from elocute.runtime.errors import ElocuteError

RULES_FILE = "vocab_rules.json"
_VERSION = 1
KEEPS_MARKS = json.dumps({"version": _VERSION, "keeps_marks": True}).encode()


def keeps_marks(vocabulary: Path) -> bool:
    """Whether accents, tones and vowel signs stay in their words."""
    path = vocabulary.with_name(RULES_FILE)
    stored = read_json_object(path, optional=True)
    if stored and stored.get("version") != _VERSION:
        raise ElocuteError(f"{path} was written by a newer elocute; upgrade to read it")
    return bool(stored.get("keeps_marks"))
