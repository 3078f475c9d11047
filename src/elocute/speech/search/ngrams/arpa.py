"""ARPA, the text format of n-gram models."""

import itertools
import math
import re
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.progress import progress
from elocute.speech.search.ngrams.model import SPECIAL_UNITS, UNKNOWN, Ngrams, Order

NEVER = -99.0  # the format's logarithm of 0
MAX_ORDER = 100  # models of characters reach about 20
_ROUNDING = 1e-4  # by so much, some toolkits' log-probabilities are over 0
_UNLISTED = -100.0  # for a special unit, as in KenLM
_KENLM_BINARY = b"mmap lm "
_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d{1,18})")
_PREAMBLE_LINES = 1000
_LINES_AT_A_TIME = 2**16
Lines = Iterator[tuple[int, str]]


def _fault(path: Path, number: int, reason: str) -> ElocuteError:
    return ElocuteError(f"{path}:{number}: {reason}; restore the file, or build it again")


def _read_order(
    path: Path, lines: Lines, title_line: int, length: int, promised: int, ids: dict[str, int]
) -> tuple[Order, int, str]:
    """Also gives the line that ends the section, after its number. Unigrams add to `ids`."""
    grams, log_probs, backoffs = array("i"), array("f"), array("f")
    number = title_line
    for number, line in lines:
        if line[0] == "\\":
            if (found := len(log_probs)) != promised:
                reason = f"there are {found:,} {length}-grams, and not {promised:,} as listed"
                raise _fault(path, number, reason)
            order = Order(
                np.asarray(grams).reshape(-1, length),
                np.asarray(log_probs).clip(_UNLISTED, 0),
                np.asarray(backoffs).clip(min=_UNLISTED),
            )
            return order, number, line
        if len(log_probs) == promised:
            raise _fault(
                path, number, f"there are more {length}-grams than the {promised:,} listed"
            )
        # Not `split()`, since a word may hold a no-break space.
        fields = list(filter(None, line.replace("\t", " ").split(" ")))
        try:
            (backoff,) = map(float, fields[length + 1 :] or ["0"])
            log_prob = float(fields[0])
            if len(fields) <= length or not (log_prob <= _ROUNDING and backoff < math.inf):
                raise ValueError
            if length == 1:
                if fields[1] == "<UNK>" and UNKNOWN not in grams:  # as some toolkits write it
                    ids["<UNK>"] = ids.pop("<unk>")
                ids.setdefault(fields[1], len(ids))
            grams.extend(map(ids.__getitem__, fields[1 : length + 1]))
        except ValueError:
            reason = f"this is not a log-probability, a {length}-gram, and perhaps a back-off"
            raise _fault(path, number, reason) from None
        except KeyError as error:
            raise _fault(path, number, f"{error} is not among the 1-grams") from None
        log_probs.append(log_prob)
        backoffs.append(backoff)
    raise _fault(path, number, "it is cut short")


def _with_special_units(unigrams: Order) -> Order:
    lacking = np.setdiff1d(np.arange(len(SPECIAL_UNITS), dtype=np.int32), unigrams.grams)
    added = lacking[:, None], np.full(len(lacking), _UNLISTED), np.zeros(len(lacking))
    return Order._make(map(np.concatenate, zip(unigrams, added, strict=True)))


def _counted(lines: Lines, advance: Callable[[float], None]) -> Lines:
    for count, line in enumerate(lines, 1):
        if count % _LINES_AT_A_TIME == 0:
            advance(_LINES_AT_A_TIME)
        yield line


def read_arpa(path: Path) -> Ngrams:
    """It may be compressed."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_KENLM_BINARY)) == _KENLM_BINARY:
                raise ElocuteError(f"{path} is in KenLM's binary format; give its ARPA file")
    stripped = ((number, line.strip(" \t")) for number, line in read_lines(path))
    lines = (x for x in stripped if x[1])
    if not any(line == "\\data\\" for _, line in itertools.islice(lines, _PREAMBLE_LINES)):
        raise ElocuteError(
            f"{path} is no ARPA file, as it has no line \\data\\; `elocute lm` builds one from text"
        )
    counts: list[int] = []
    number, line = next(lines, (1, ""))
    while count := _COUNT.fullmatch(line):
        if len(counts) == MAX_ORDER:
            raise _fault(path, number, f"the order is over {MAX_ORDER}, the highest that is read")
        counts.append(int(count[2]))
        number, line = next(lines, (number, ""))
    if not counts:
        raise _fault(path, number, "there should be a count, such as `ngram 1=500`")
    ids = {unit: id_ for id_, unit in enumerate(SPECIAL_UNITS)}
    orders = []
    with progress(f"Reading {path.name}", sum(counts)) as advance:
        entries = _counted(lines, advance)
        for length, promised in enumerate(counts, 1):
            if line != f"\\{length}-grams:":
                raise _fault(path, number, f"this should be \\{length}-grams:")
            order, number, line = _read_order(path, entries, number, length, promised, ids)
            orders.append(order)
    if line != "\\end\\":
        raise _fault(path, number, "this should be \\end\\")
    return Ngrams(sorted(ids, key=ids.__getitem__), [_with_special_units(orders[0]), *orders[1:]])


def arpa_blocks(ngrams: Ngrams) -> Iterator[str]:
    counts = (f"ngram {n}={len(order.grams)}\n" for n, order in enumerate(ngrams.orders, 1))
    yield f"\\data\\\n{''.join(counts)}"
    units = np.array(ngrams.units, dtype=object)
    for length, order in enumerate(ngrams.orders, 1):
        yield f"\n\\{length}-grams:\n"
        line = "{:.7g}\t{}\t{:.7g}\n" if length < len(ngrams.orders) else "{:.7g}\t{}\n"
        for start in range(0, len(order.grams), _LINES_AT_A_TIME):
            grams, log_probs, backoffs = (x[start : start + _LINES_AT_A_TIME] for x in order)
            texts = map(" ".join, units[grams].tolist())
            yield "".join(map(line.format, log_probs.tolist(), texts, backoffs.tolist()))
    yield "\n\\end\\\n"
