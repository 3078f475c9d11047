"""Reading users' text files, in any encoding, with any line ending, compressed or not.

Text files may have any line ending, and be compressed with gzip, xz or bzip2. chardet detects the
encoding from the first 4 MiB: UTF-8, UTF-16, UTF-32, or a code page such as Windows-1252, Shift-JIS
or GBK. A later byte that does not fit is an error that names its line.

For a code page, a warning gives its name, the first line that is not UTF-8, and a sample of the
text. Read it, since two kinds of file are misread. UTF-8 with a stray byte is taken for a code
page, and all its accents are garbled: mend the line that is named. A file of only a few words in
one code page may be taken for another: save it as UTF-8.
"""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from elocute.io.inflating import unpacked_text
from elocute.io.outputs import note_reads
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import ONCE, log

MAX_LINE_CHARACTERS = 2**22
_MOST_BLANK_LINES = 2**21  # in a row; a spreadsheet may write half as many
_MAX_CHARACTERS = 2**27  # of a file that is read whole
_SAMPLE_BYTES = 2**22  # the encoding is detected from these
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook, a document or a zip archive; save it as text, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook or a document; save it as text",
    b"PAR1": "a Parquet file; convert it to JSON lines",
    b"%PDF": "a PDF file; save it as text",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, with `zstd -d`",
}


def is_text(string: str) -> bool:
    """Whether it has no lone surrogates, which is how Python holds undecodable bytes."""
    return string.isascii() or not re.search("[\ud800-\udfff]", string)


def _first_bad_line(text: str) -> int:
    return next((n for n, line in enumerate(text.split("\n"), 1) if not is_text(line)), 1)


def _not_text(where: object) -> ElocuteError:
    return ElocuteError(f"{where}: this is not UTF-8 text; save it as UTF-8")


def _encoding_of(sample: bytes, name: object) -> str:
    from chardet import EncodingEra, detect  # `--help` does without it

    encoding = detect(
        sample,
        max_bytes=_SAMPLE_BYTES,
        # With the other eras, Windows-1252 is at times taken for a DOS or an ISO code page.
        encoding_era=EncodingEra.MODERN_WEB | EncodingEra.LEGACY_REGIONAL,
        exclude_encodings=["utf-7", "hz"],  # plain ASCII can look like these
        prefer_superset=False,  # it would call ASCII Windows-1252, though UTF-8 may follow
        compat_names=False,
    )["encoding"]
    if encoding is None or encoding == "ascii":
        return "utf-8"
    text = "" if encoding.startswith("utf") else sample.decode(encoding, errors="replace")
    if not text.isascii():
        log.warning(
            "%s:%d is not UTF-8, so the file is read as %s: %r; if that looks wrong, mend that "
            "line or save the file as UTF-8",
            name,
            _first_bad_line(sample.decode(errors="surrogateescape")),
            encoding.replace("cp125", "Windows-125"),
            next((line[-80:] for line in text.splitlines() if not line.isascii()), ""),
            extra=ONCE,
        )
    return encoding


def decode_text(data: bytes, name: object) -> str:
    return data.decode(_encoding_of(data, name))


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """Undecodable bytes come as lone surrogates, so that the reader can name their line."""
    note_reads(lambda: [path])
    try:
        with path.open("rb") as file:
            if kind := _NOT_TEXT.get(file.peek(4)[:4]):
                raise ElocuteError(f"{path} is {kind}")
            stream = io.BufferedReader(unpacked_text(file, path), _SAMPLE_BYTES)
            encoding = _encoding_of(stream.peek(), path)
            yield io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    except UnicodeError:
        raise _not_text(path) from None
    except OSError as error:
        raise ElocuteError(f"{path}: cannot be read: {error.strerror}") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, without their endings."""
    last_filled = 0
    with _open_text(path) as text:
        for number in itertools.count(1):
            line = text.readline(MAX_LINE_CHARACTERS)
            if not line:
                return
            if len(line) == MAX_LINE_CHARACTERS:
                raise ElocuteError(
                    f"{path}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters long"
                )
            if not line.isspace():
                last_filled = number
            elif number - last_filled > _MOST_BLANK_LINES:
                raise ElocuteError(
                    f"{path}:{last_filled + 1}: over {_MOST_BLANK_LINES:,} blank lines follow one "
                    "another from here; remove them"
                )
            if not is_text(line):
                raise _not_text(f"{path}:{number}")
            yield number, line.rstrip("\n").lstrip("\ufeff")


def read_blocks(path: Path) -> Iterator[str]:
    with _open_text(path) as text:
        while block := text.read(2**16):
            yield block


def read_text(path: Path, most_characters: int = _MAX_CHARACTERS) -> str:
    """The whole file, in which every line ends in a newline."""
    blocks = []
    size = 0
    for block in read_blocks(path):
        blocks.append(block)
        size += len(block)
        if size > most_characters:
            raise ElocuteError(
                f"{path} is far too large for a file of its kind, with over {most_characters:,} "
                "characters; check the path"
            )
    text = "".join(blocks)
    if not is_text(text):
        raise _not_text(f"{path}:{_first_bad_line(text)}")
    if text and not text.endswith("\n"):
        text += "\n"
    return re.sub("(?m)^\ufeff+", "", text)
