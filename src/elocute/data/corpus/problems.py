"""Telling the user of entries that cannot be used: one message for each cause."""

import re
from collections.abc import Iterable, Sequence

from elocute.data.example import Problem
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log

_SHOWN_SINGLY = 5  # of one cause
_MOST_LEFT_OUT = 0.1  # with more, the file has probably been misread
_PARTICULARS = re.compile(r"\S*[\d/\\_]\S*|\S+\.\w+|'[^']*'")


class OddEntry(ValueError):
    """An entry that is well formed and yet useless, such as a cue of no length."""


def problem_of(origin: str, error: ValueError) -> Problem:
    return Problem(origin, str(error), is_minor=isinstance(error, OddEntry))


def by_cause(messages: Iterable[str], shown_singly: int = _SHOWN_SINGLY) -> list[str]:
    """Many of one cause become the first of them, and a count."""
    groups: dict[str, list[str]] = {}
    for message in messages:
        cure = message.rpartition("; ")[2]  # one cause has one, but for its names and numbers
        groups.setdefault(_PARTICULARS.sub("", cure), []).append(message)
    lines = []
    for first, *others in groups.values():
        if len(others) >= shown_singly:
            lines.append(f"{first} (and {len(others):,} more like it)")
        else:
            lines += [first, *others]
    return lines


def are_few(count: int, usable: int) -> bool:
    return count < usable and count <= max(1, _MOST_LEFT_OUT * (count + usable))


def refusal(problems: Sequence[Problem], advice: str = "") -> ElocuteError:
    if len(problems) == 1:
        return ElocuteError(f"{problems[0]}{advice}")
    causes = listing(by_cause(map(str, problems)))
    return ElocuteError(f"{len(problems):,} entries cannot be used:{causes}{advice}")


def report_problems(
    problems: Sequence[Problem], usable: int, skip_broken: bool | None = None
) -> None:
    """Raises, unless they are few and may be left out. `skip_broken` is None if not on offer."""
    if not problems:
        return
    if not are_few(len(problems), usable):
        raise refusal(problems)
    if not skip_broken and (broken := [x for x in problems if not x.is_minor]):
        advice = "" if skip_broken is None else "\nTo go on without, set data.skip_broken=true."
        raise refusal(broken, advice)
    total = f"{len(problems):,} of {len(problems) + usable:,}"
    log.warning("%s entries are left out:%s", total, listing(by_cause(map(str, problems))))
