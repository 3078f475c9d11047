"""Reading text as people save it, and writing files that appear whole or not at all."""

import codecs
import gzip
import io
import itertools
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elocute.errors import ElocuteError

MAX_LINE_CHARACTERS = 2**22


def expand_home(name: str | Path) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:  # `~draft.wav` names no user
        return Path(name)


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, without their endings, of a UTF-8 or UTF-16 file that may be gzipped."""
    number = 0
    try:
        with path.open("rb") as raw:
            stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            text = io.TextIOWrapper(stream, _encoding(stream.peek(2)), errors="surrogateescape")
            for number in itertools.count(1):
                line = text.readline(MAX_LINE_CHARACTERS)
                if not line:
                    return
                if len(line) == MAX_LINE_CHARACTERS:
                    raise ElocuteError(
                        f"{path}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters long"
                    )
                line.encode()  # fails on the bytes that were not text, now that their line is known
                yield number, line.rstrip("\n").lstrip("\ufeff")
    except UnicodeError:
        raise ElocuteError(f"{path}:{number}: this is not UTF-8 text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ElocuteError(f"{path}: the gzip data is damaged ({error}); copy it again") from None
    except OSError as error:
        raise ElocuteError(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: Path) -> str:
    return "".join(f"{line}\n" for _, line in read_lines(path))


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ElocuteError(
            f"{path}:{error.lineno}: damaged ({error.msg}); restore it from a copy"
        ) from None


def write_synced(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Makes a rename in the folder outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes | str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    write_synced(partial, data.encode() if isinstance(data, str) else data)
    partial.replace(path)
    sync_folder(path.parent)
