"""Reading text as people save it, and writing files that appear whole or not at all."""

import contextlib
import glob
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from elocute.io.inflating import GZIP_START, from_blocks, inflated
from elocute.io.scratch import scratch_file
from elocute.io.urls import Url, path_or_url
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import ONCE, log

MAX_LINE_CHARACTERS = 2**22
_MAX_CHARACTERS = 2**27  # of a file that is read whole
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook, a document or a zip archive; save it as text, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook or a document; save it as text",
    b"PAR1": "a Parquet file; convert it to JSON lines",
}
_GUESSED_FROM_BYTES = 2**22
# Unicode, and what Windows saves as in each part of the world.
_ENCODINGS = """ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253
cp1254 cp1255 cp1256 cp874 cp932 cp949 gb18030 big5""".split()
_RANGE = re.compile(r"(.*)(?:\{|_OP_)(\d{1,7})\.\.(\d{1,7})(?:\}|_CL_)(.*)")  # _OP_ is NeMo's {
_ReadWatcher = Callable[[Iterable[str | Path]], None]
_read_watchers: ContextVar[tuple[_ReadWatcher, ...]] = ContextVar("read_watchers", default=())


@contextlib.contextmanager
def watching_reads(watcher: _ReadWatcher) -> Iterator[None]:
    token = _read_watchers.set((*_read_watchers.get(), watcher))
    try:
        yield
    finally:
        _read_watchers.reset(token)


def note_reads(paths: Callable[[], Iterable[str | Path]]) -> None:
    """Keeps the running command from writing over these. They are listed only if it could."""
    for watcher in _read_watchers.get():
        watcher(paths())


def expand_home(name: str | Path) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:  # `~draft.wav` names no user
        return Path(name)


def is_text(string: str) -> bool:
    """Python holds bytes that are not text as lone surrogates."""
    return string.isascii() or not re.search("[\ud800-\udfff]", string)


def _encoding_of(start: bytes, name: object) -> str:
    import chardet  # `--help` does without it

    guess = chardet.detect(
        start, max_bytes=_GUESSED_FROM_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    if guess in (None, "ascii"):
        return "utf-8"
    if not guess.startswith("utf"):
        lines = start.decode(guess, errors="replace").splitlines()
        sample = next((line for line in lines if not line.isascii()), "")[-80:]
        log.warning(
            "%s is not Unicode, and is read as %s: %r; if that looks wrong, save it as UTF-8",
            *(name, guess.replace("cp125", "Windows-125"), sample),
            extra=ONCE,
        )
    return guess


def decode_text(data: bytes, name: object) -> str:
    return data.decode(_encoding_of(data, name))


@contextlib.contextmanager
def _opened_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """It may be gzipped. Bytes that are not text come as lone surrogates."""
    note_reads(lambda: [path])
    try:
        with path.open("rb") as raw:
            if kind := _NOT_TEXT.get(raw.peek(4)[:4]):
                raise ElocuteError(f"{path} is {kind}")
            stream = inflated(raw, path) if raw.peek(2).startswith(GZIP_START) else raw
            start = stream.read(_GUESSED_FROM_BYTES)
            whole = from_blocks(itertools.chain([start], iter(lambda: stream.read(2**16), b"")))
            yield io.TextIOWrapper(whole, _encoding_of(start, path), errors="surrogateescape")
    except UnicodeError:
        raise ElocuteError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise ElocuteError(f"{path}: cannot be read: {error.strerror}") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, without their endings."""
    with _opened_text(path) as text:
        for number in itertools.count(1):
            line = text.readline(MAX_LINE_CHARACTERS)
            if not line:
                return
            if len(line) == MAX_LINE_CHARACTERS:
                raise ElocuteError(
                    f"{path}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters long"
                )
            if not is_text(line):
                raise ElocuteError(f"{path}:{number}: this is not UTF-8 text; save it as UTF-8")
            yield number, line.rstrip("\n").lstrip("\ufeff")


def read_blocks(path: Path) -> Iterator[str]:
    with _opened_text(path) as text:
        while block := text.read(2**16):
            yield block


def expand_pattern(path: Path) -> list[Path]:
    """The path itself if it exists; else those that match its `*` or its `{000..123}`."""
    matches = _matches(path)
    note_reads(lambda: matches)
    return matches


def _matches(path: Path) -> list[Path]:
    path = path_or_url(path)
    if span := _RANGE.fullmatch(str(path)):
        if not isinstance(path, Url) and path.exists():
            return [path]
        numbers = range(int(span[2]), int(span[3]) + 1)
        names = (f"{span[1]}{number:0{len(span[2])}d}{span[4]}" for number in numbers)
        if isinstance(path, Url) and not set("*{") & set(
            span[1] + span[4]
        ):  # a request for each would be slow
            return list(map(Url, names))
        return [match for name in names for match in _matches(Path(name))]
    if path.exists():
        return [path]
    if isinstance(path, Url):
        matches: list[Path] = [*sorted(path.matches())]
    else:
        matches = list(map(Path, sorted(glob.glob(str(path), recursive=True))))  # noqa: PTH207
    if not matches:
        raise ElocuteError(f"{path}: there is no such file or folder")
    return matches


def read_text(path: Path, most_characters: int = _MAX_CHARACTERS) -> str:
    """Every line ends in a newline."""
    blocks = []
    for block in read_blocks(path):
        blocks.append(block)
        if (most_characters := most_characters - len(block)) < 0:
            raise ElocuteError(f"{path} is far too large for a file of its kind; check the path")
    text = "".join(blocks)
    if not is_text(text):
        number = next(n for n, line in enumerate(text.split("\n"), 1) if not is_text(line))
        raise ElocuteError(f"{path}:{number}: this is not UTF-8 text; save it as UTF-8")
    text += "" if text.endswith("\n") or not text else "\n"
    return re.sub("(?m)^\ufeff+", "", text)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ElocuteError(
            f"{path}:{error.lineno}: not JSON ({error.msg}); mend it, or restore it from a copy"
        ) from None
    except (ValueError, RecursionError):
        raise ElocuteError(f"{path}: its JSON is too deep, or has too long a number") from None


def shaped(value: Any, shape: Any, path: Path) -> Any:
    """What a file of ours holds, checked against a type."""
    from pydantic import TypeAdapter, ValidationError  # `--help` does without it

    try:
        return TypeAdapter(shape).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{part!r}]" for part in first["loc"])
        raise ElocuteError(
            f"{path}{where} is not as elocute wrote it ({first['msg'].lower()}); restore it from "
            "a copy"
        ) from None


def read_stored(path: Path, shape: Any) -> Any:
    return shaped(read_json(path), shape, path)


def read_json_object(path: Path, optional: bool = False) -> dict[str, Any]:
    stored = {} if optional and not path.exists() else read_json(path)
    if not isinstance(stored, dict):
        raise ElocuteError(f"{path}:1: it should hold a JSON object")
    return stored


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write, unlike a failed open, does not say which file it was."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with naming(path):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_synced(path: Path, blocks: Iterable[bytes | memoryview]) -> None:
    with naming(path), path.open("wb") as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Makes a rename in the folder outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_files(folder: Path) -> None:
    """Makes the files in a folder outlast a power cut, however they were written."""
    for path in folder.iterdir():
        if path.is_file() and not path.name.startswith("."):  # closing a lock would release it
            with naming(path), path.open("rb") as file:
                os.fsync(file.fileno())
    sync_folder(folder)


def write_atomically(path: Path, data: bytes | str) -> None:
    with appearing_whole(path) as file:
        file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
    sync_folder(path.parent)


@contextlib.contextmanager
def appearing_whole(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """A file to write, which gets its name at the end. Several processes may race to make it.

    Until then it is in the folder `scratch`, or else beside `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    place = (scratch, "") if scratch else (path.parent, f".{path.name}.")
    with naming(path), scratch_file(*place) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        Path(file.name).replace(path)
