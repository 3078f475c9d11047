"""Questions whose answers are spans of a passage, from SQuAD's JSON or one to a row.

The data is SQuAD's JSON, of version 1.1 or 2.0. Or each row has a `question`, a `context` and
`answers`, such as `[{"text": "the cat", "answer_start": 0}]`. If an answer is not at its
`answer_start`, the nearest place where it stands is taken.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from elocute.data.corpus.problems import OddEntry
from elocute.data.corpus.readers.columns import string_of
from elocute.data.example import Problem
from elocute.data.formats.json_entries import Entry, first_character
from elocute.io.json_files import parse_json
from elocute.io.text import read_blocks, read_text
from elocute.runtime.errors import ElocuteError
from elocute.text.data.entries import files_at, parse_entries, structured_entries, usable

_SAMPLE = (
    '{"question": "Who?", "context": "It is I.", "answers": [{"text": "I", "answer_start": 6}]}'
)
_SQUAD_START = re.compile(r'"(data|paragraphs)"\s*:\s*\[')


class Question(NamedTuple):
    text: str
    passage: str
    answers: list[str]  # none, if the passage does not say
    start: int  # of the first answer, in characters
    document: str  # the article's title, or else the passage
    origin: str


def _squad_entries(path: Path) -> Iterator[Entry]:
    articles = parse_json(read_text(path), path).get("data") or ()
    try:
        for number, article in enumerate(articles, 1):
            title = str(article.get("title", number))
            pairs = ((x["context"], asked) for x in article["paragraphs"] for asked in x["qas"])
            for place, (context, asked) in enumerate(pairs, 1):
                name = asked.get("id", f"{place} of article {number}")
                yield f"{path}: question {name}", asked | {"context": context, "title": title}
    except (KeyError, TypeError, AttributeError):
        raise ElocuteError(
            f"{path}: article {number} is not as in SQuAD; it needs `paragraphs`, each with a "
            "`context` and `qas`"
        ) from None


def _entries(path: Path) -> Iterator[Entry | Problem]:
    if first_character(path) == "{" and _SQUAD_START.search(next(read_blocks(path))):
        return _squad_entries(path)
    if entries := structured_entries(path, _SAMPLE):
        return entries
    raise ElocuteError(f"{path} is neither SQuAD's JSON nor lines such as {_SAMPLE}")


def _answers(entry: dict[str, Any]) -> list[tuple[str, Any]]:
    """SQuAD has a list of answers, and `datasets` a list for each of their fields."""
    given = entry.get("answers")
    if isinstance(given, dict) and isinstance(texts := given.get("text"), list):
        starts = given.get("answer_start")
        first = starts[0] if isinstance(starts, list) and starts else None
        given = [{"text": text, "answer_start": first} for text in texts]
    if not isinstance(given, list) or not all(isinstance(answer, dict) for answer in given):
        raise ValueError(f'"answers" is missing or is no list; an entry should look like {_SAMPLE}')
    answers = [(string_of(x, ["text"], may_be_number=True), x.get("answer_start")) for x in given]
    if entry.get("is_impossible"):
        return []
    return [(text.strip(), start) for text, start in answers if text.strip()]


def _start_of(answer: str, stated: Any, passage: str) -> int:
    """The place nearest to the stated one, which line endings or bytes may have shifted."""
    places = [match.start() for match in re.finditer(f"(?={re.escape(answer)})", passage)]
    if not places:
        raise OddEntry(f"the answer {answer[:40]!r} is not in its passage; copy it from there")
    if not isinstance(stated, int):
        return places[0]
    return min(places, key=lambda place: abs(place - stated))


def _question(origin: str, entry: dict[str, Any]) -> Question:
    text, passage = string_of(entry, ["question"]), string_of(entry, ["context", "passage"])
    answers = _answers(entry)
    start = _start_of(*answers[0], passage) if answers else 0
    article = str(entry.get("title") or passage)
    return Question(text.strip(), passage, [x for x, _ in answers], start, article, origin)


def read_questions(paths: list[Path]) -> list[Question]:
    files = files_at(paths, "give SQuAD's JSON file, or JSON lines")
    rows = (row for file in files for row in _entries(file))
    return usable(parse_entries(rows, _question), paths)
