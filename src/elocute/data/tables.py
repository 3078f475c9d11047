"""CSV and TSV files, as spreadsheets export them and as people write them by hand."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from elocute.data.example import Problem
from elocute.errors import ElocuteError
from elocute.files import MAX_LINE_CHARACTERS, read_lines

_SEPARATORS = "\t,;|"
_LINES_BEFORE_HEADER = 20
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')
Lines = Iterator[tuple[int, str]]
Row = tuple[str, dict[str, str]]


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'").strip().lower())


def split_rows(
    path: Path, lines: Lines, separator: str, quote: str = '"'
) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells."""
    if separator == "\t":  # most TSV files leave quotes in the text as they are
        for number, line in lines:
            cells = ((_QUOTED.fullmatch(cell), cell) for cell in line.split("\t"))
            yield number, [match[1].replace('""', '"') if match else cell for match, cell in cells]
        return
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield f"{line.rstrip()}\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    dialect = {"delimiter": separator, "quotechar": quote, "skipinitialspace": True, "strict": True}
    try:
        for row in csv.reader(texts(), **dialect):  # type: ignore[arg-type]
            yield numbers[0], row
            numbers.clear()
    except csv.Error as error:
        raise ElocuteError(
            f"{path}:{numbers[0]}: a quote is out of place ({error}); put the whole field in "
            "quotes, and double those within it"
        ) from None


def _find_header(
    path: Path, lines: Lines, columns: Mapping[str, Sequence[str]], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Its line, its separator and its names."""
    first = None
    for number, line in itertools.islice(lines, _LINES_BEFORE_HEADER):
        first = first or line
        for separator in _SEPARATORS:
            names = [column_name(cell) for cell in line.split(separator)]
            if all(set(columns[key]) & set(names) for key in required):
                return number, separator, names
    wanted = " and ".join(f"one of ({', '.join(columns[key])})" for key in required)
    raise ElocuteError(
        f"{path}:1: no header names {wanted}; add one. The file begins {(first or '')[:80]!r}"
    )


def named_rows(
    path: Path, rows: Iterable[tuple[int, list[str]]], width: int, places: Mapping[str, int]
) -> Iterator[Row | Problem]:
    for number, cells in rows:
        origin = f"{path}:{number}"
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[width:]) or len(cells) <= max(places.values()):
            yield Problem(
                origin,
                f"there are {len(cells)} fields, but {width} columns; a field that holds the "
                "separator or a line break needs quotes, in a CSV file",
            )
        else:
            yield origin, {key: cells[place].strip() for key, place in places.items()}


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]
) -> Iterator[Row | Problem]:
    """`columns` gives the header names that each key may go by, the likeliest first."""
    lines = read_lines(path)
    number, separator, names = _find_header(path, lines, columns, required)
    while not names[-1]:
        names.pop()
    places = {}
    for key, known in columns.items():
        if name := next((name for name in known if name in names), None):
            if names.count(name) > 1:
                raise ElocuteError(f"{path}:{number}: two columns are named {name}; rename one")
            places[key] = names.index(name)
    rows = split_rows(path, lines, separator)
    # Joined files repeat their header.
    width = len(names)
    body = ((line, cells) for line, cells in rows if list(map(column_name, cells[:width])) != names)
    return named_rows(path, body, width, places)
