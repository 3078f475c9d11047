"""One text file's tokens in the cache. Each row is checked as it is read.

The file holds the tokens, a table of the rows, a summary in JSON, and a footer.
"""

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from elocute.data.cache.folder import new_entry, note_use, report_damage
from elocute.runtime.errors import DataUnavailable, ElocuteError, explanation

VERSION = 2
TOKEN = np.dtype([("id", "<i4"), ("flags", "u1")])
_ROW = np.dtype(
    [("start", "<i8"), ("length", "<i4"), ("document", "<i4"), ("label", "i1"), ("checksum", "<u4")]
)
_FOOTER = struct.Struct("<QII")  # the sizes of the table and of the summary, and their checksum
Chunks = Iterable[tuple[np.ndarray, int, int]]  # tokens, document and label


class TokenFile:
    """It holds no descriptor, since a corpus may have more files than a process may open."""

    rows: np.ndarray
    summary: dict[str, Any]

    def __init__(self, path: Path, tokenise: Callable[[], Chunks], max_length: int) -> None:
        self.path = path
        self._tokenise = tokenise
        self._max_length = max_length

    def open(self) -> None:
        """Tokenises the text, unless that has been done."""
        self.rows, self.summary = self._read_table() or self._write()

    def _read_table(self) -> tuple[np.ndarray, dict[str, Any]] | None:
        try:
            with self.path.open("rb") as file:
                end = file.seek(-_FOOTER.size, os.SEEK_END)
                table_size, summary_size, checksum = _FOOTER.unpack(file.read())
                file.seek(end - table_size - summary_size)
                table, summary = file.read(table_size), file.read(summary_size)
            if zlib.crc32(summary, zlib.crc32(table)) == checksum:
                return np.frombuffer(table, _ROW), json.loads(summary)
        except (OSError, ValueError):
            pass
        return None

    def _write(self) -> tuple[np.ndarray, dict[str, Any]]:
        if self.path.exists():
            report_damage(self.path)
        summary: dict[str, Any] = {"tokens": 0, "rows": 0, "too_long": 0}
        digest = hashlib.sha256()
        table = bytearray()
        with new_entry(self.path) as file:
            for tokens, document, label in self._tokenise():
                if len(tokens) > self._max_length:
                    summary["too_long"] += 1
                    continue
                data = tokens.tobytes()
                row = summary["tokens"], len(tokens), document, label, zlib.crc32(data)
                table += np.array(row, _ROW).tobytes()
                file.write(data)
                digest.update(data)
                summary["tokens"] += len(tokens)
                summary["rows"] += 1
            summary["digest"] = digest.hexdigest()
            text = json.dumps(summary).encode()
            footer = _FOOTER.pack(len(table), len(text), zlib.crc32(text, zlib.crc32(table)))
            file.writelines([table, text, footer])
        return np.frombuffer(table, _ROW), summary

    def _read_row(self, row: int) -> np.ndarray | None:
        start, length, _, _, checksum = self.rows[row].item()
        try:
            with self.path.open("rb", buffering=0) as file:
                note_use(file.fileno())
                data = os.pread(file.fileno(), length * TOKEN.itemsize, start * TOKEN.itemsize)
        except OSError:
            return None
        return np.frombuffer(data, TOKEN) if zlib.crc32(data) == checksum else None

    def tokens(self, row: int) -> np.ndarray:
        if (tokens := self._read_row(row)) is not None:
            return tokens
        try:
            self._write()
        except (OSError, ElocuteError) as error:
            reason = explanation(error)
            raise DataUnavailable(f"{self.path} cannot be made anew: {reason}") from None
        if (tokens := self._read_row(row)) is None:
            raise DataUnavailable(f"the text that {self.path} was made from has changed")
        return tokens
