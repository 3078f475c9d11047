"""Workbooks, and CSV and TSV files as spreadsheets export them and as people write them."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from elocute.data.example import Problem
from elocute.data.formats.workbooks import read_sheets
from elocute.io.text import MAX_LINE_CHARACTERS, read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_SEPARATORS = "\t,;|"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LINES_BEFORE_HEADER = 20
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')
_OPEN_CELL = re.compile(r'"(?:[^"]|"")*')
_MOST_LINES_OF_A_CELL = 20
Lines = Iterator[tuple[int, str]]
Rows = Iterator[tuple[int, list[str]] | Problem]
Row = tuple[str, dict[str, str]]
Required = Sequence[Sequence[str]]


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'").strip().lower())


def unquoted(cell: str) -> str:
    return match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell


def _csv_rows(path: Path, lines: Lines, separator: str, quote: str) -> Rows:
    taken: list[tuple[int, str]] = []
    put_back: deque[tuple[int, str]] = deque()

    def texts() -> Iterator[str]:
        while True:
            line = put_back.popleft() if put_back else next(lines, None)
            if line is None:
                return
            taken.append(line)
            yield f"{line[1].rstrip()}\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    dialect = {"delimiter": separator, "quotechar": quote, "skipinitialspace": True, "strict": True}
    while True:
        try:
            for row in csv.reader(texts(), **dialect):  # type: ignore[arg-type]
                yield taken[0][0], row
                taken.clear()
            return
        except csv.Error:
            reason = "a quote is out of place; put the field in quotes, and double those within it"
            yield Problem(f"{path}:{taken[0][0]}", reason, is_minor=True)
            put_back.extendleft(reversed(taken[1:]))  # the open quote has swallowed these
            taken.clear()


def _lines_to_close(line: str, following: Lines) -> int:
    """How many more lines its last cell takes, if that is quoted as a spreadsheet would. Else 0."""
    cell = line.rpartition("\t")[2]
    for count, (_, text) in enumerate(itertools.islice(following, _MOST_LINES_OF_A_CELL), 1):
        piece, tab, _ = text.partition("\t")
        cell += f"\n{piece}"
        if _QUOTED.fullmatch(cell) and (tab or "\t" in line):
            return count
        if tab or not _OPEN_CELL.fullmatch(cell):
            break
    return 0


def _tsv_rows(lines: Lines) -> Rows:
    """Most TSV files leave quotes in the text as they are, so a stray one means nothing."""
    ahead: deque[tuple[int, str]] = deque()

    def following() -> Lines:
        yield from list(ahead)
        for line in lines:
            ahead.append(line)
            yield line

    while first := (ahead.popleft() if ahead else next(lines, None)):
        number, line = first
        while _OPEN_CELL.fullmatch(line.rpartition("\t")[2]):
            if not (count := _lines_to_close(line, following())):
                break
            line = "\n".join([line, *(ahead.popleft()[1] for _ in range(count))])
        yield number, list(map(unquoted, line.split("\t")))


def split_rows(path: Path, lines: Lines, separator: str, quote: str = '"') -> Rows:
    """Each row's first line and its cells."""
    return _tsv_rows(lines) if separator == "\t" else _csv_rows(path, lines, separator, quote)


def named_rows(
    path: Path, rows: Rows, width: int, places: Mapping[str, int], needed: int | None = None
) -> Iterator[Row | Problem]:
    """A row may end early, after `needed` cells; by default, after the last of `places`."""
    needed = needed or max(places.values()) + 1
    for row in rows:
        if isinstance(row, Problem):
            yield row
            continue
        number, cells = row
        origin = f"{path}:{number}"
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[width:]) or len(cells) < needed:
            reason = (
                f"there are {len(cells)} fields, but {width} columns; a field that holds the "
                "separator or a line break needs quotes, in a CSV file"
            )
            yield Problem(origin, reason, is_minor=True)
        else:
            yield origin, {key: cells[at].strip() for key, at in places.items() if at < len(cells)}


class _Grid(NamedTuple):
    header_line: int
    names: list[str]
    rows: Rows


def _find_header(rows: Rows, required: Required) -> _Grid | None:
    for row in itertools.islice(rows, _LINES_BEFORE_HEADER):
        if isinstance(row, Problem):
            continue
        number, cells = row
        names = list(map(column_name, cells))
        if all(set(choices).intersection(names) for choices in required):
            return _Grid(number, names, rows)
    return None


def _no_header(path: Path, required: Required, lines: Iterable[str], cure: str) -> ElocuteError:
    wanted = " and ".join(f"one of ({', '.join(choices)})" for choices in required)
    start = next(filter(None, lines), "")
    return ElocuteError(
        f"{path}:1: no header names {wanted}; add one, or {cure}. The file begins {start[:80]!r}"
    )


def _text_grid(path: Path, required: Required, cure: str) -> _Grid:
    """The header is split as the rows are, at whichever separator gives the earliest one."""
    lines, *copies = itertools.tee(read_lines(path), 1 + len(_SEPARATORS))
    grids = []
    for separator, copy in zip(_SEPARATORS, copies, strict=True):
        if grid := _find_header(split_rows(path, copy, separator), required):
            grids.append(grid)
    if not grids:
        raise _no_header(path, required, (line for _, line in lines), cure)
    return min(grids, key=lambda grid: grid.header_line)


def _workbook_grid(path: Path, required: Required, cure: str) -> _Grid:
    sheets = read_sheets(path)
    grids = {}
    for name, sheet in sheets.items():
        if grid := _find_header(iter(sheet), required):
            grids[name] = grid
    if not grids:
        every_row = itertools.chain.from_iterable(sheets.values())
        lines = (",".join(cells).strip(",") for _, cells in every_row)
        raise _no_header(path, required, lines, cure)
    name, *others = grids
    if others:
        message = "%s: only the sheet %r is read, and not %s; save each as a file to read them all"
        log.warning(message, path, name, ", ".join(map(repr, others)))
    return grids[name]


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def read_table(
    path: Path, required: Required, optional: Iterable[str], cure: str
) -> Iterator[Row | Problem]:
    """Each row's cells by their columns' names.

    The header has one name of each group in `required`. `cure` says how to name others.
    """
    read_grid = _workbook_grid if is_workbook(path) else _text_grid
    grid = read_grid(path, required, cure)
    names = grid.names
    while not names[-1]:
        names.pop()
    chosen = [next(name for name in choices if name in names) for choices in required]
    chosen += [name for name in optional if name in names]
    if twice := [name for name in chosen if names.count(name) > 1]:
        raise ElocuteError(
            f"{path}:{grid.header_line}: two columns are named {twice[0]}; rename one"
        )
    width = len(names)
    # Joined files repeat their header.
    body = (
        row
        for row in grid.rows
        if isinstance(row, Problem) or list(map(column_name, row[1][:width])) != names
    )
    places = {name: names.index(name) for name in names}
    return named_rows(path, body, width, places, needed=max(map(names.index, chosen)) + 1)
