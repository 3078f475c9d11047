"""Reads back the rows that `eval --details` wrote."""

from pathlib import Path

from pydantic import BaseModel

from elocute.data.cache.members import file_of
from elocute.data.example import Problem
from elocute.data.formats.json_entries import read_json_entries
from elocute.io.files import note_reads, shaped
from elocute.runtime.errors import ElocuteError
from elocute.scoring.groups import Row, is_transcript

_DETAILS = "a line that `elocute eval --details` wrote"


class _Classified(BaseModel):
    origin: str
    reference: str
    label: str
    input: str


class _Transcribed(BaseModel):
    origin: str
    reference: str
    text: str
    path: str
    substitutions: int
    deletions: int
    insertions: int
    words: int


def read_details(path: Path) -> list[Row]:
    rows: list[Row] = []
    for entry in read_json_entries(path, _DETAILS):
        if isinstance(entry, Problem):
            raise ElocuteError(str(entry))
        origin, row = entry
        if "reference" not in row:
            raise ElocuteError(f"{origin}: this is not {_DETAILS}; give such a file, or a model")
        shape = _Transcribed if is_transcript(rows[0] if rows else row) else _Classified
        rows.append(row | dict(shaped(row, shape, Path(origin))))
    note_reads(lambda: (file_of(row["path"]) for row in rows if is_transcript(row)))
    return rows
