"""The files and texts that a model is asked about."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

Input = TypeVar("Input")
Result = TypeVar("Result")

_AT_A_TIME = 256


def with_piped(texts: Sequence[str]) -> list[str]:
    """`-` stands for the lines of stdin."""
    return [x for text in texts for x in (sys.stdin.read().splitlines() if text == "-" else [text])]


def results_of(
    work: Callable[[Sequence[Input]], list[Result]], inputs: Sequence[Input]
) -> Iterator[tuple[Input, Result]]:
    """Each input with its result. A bad one is reported, and fails the command at the end."""
    failures = 0

    def attempt(some: Sequence[Input]) -> list[tuple[Input, Result]]:
        nonlocal failures
        try:
            return list(zip(some, work(some), strict=True))
        except ElocuteError as error:
            if len(inputs) == 1:
                raise
            if len(some) > 1:
                return attempt(some[: len(some) // 2]) + attempt(some[len(some) // 2 :])
            log.error("%s", error)
            failures += 1
            return []

    for start in range(0, len(inputs), _AT_A_TIME):
        yield from attempt(inputs[start : start + _AT_A_TIME])
    if failures:
        raise ElocuteError(f"{failures:,} of {len(inputs):,} files are left out; see above")
