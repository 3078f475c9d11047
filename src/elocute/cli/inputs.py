"""The files and texts that a model is asked about."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

Input = TypeVar("Input")
Result = TypeVar("Result")

_AT_A_TIME = 256


def with_piped(texts: Sequence[str]) -> list[str]:
    """`-` stands for the lines of stdin."""
    return [x for text in texts for x in (sys.stdin.read().splitlines() if text == "-" else [text])]


def successes(
    inputs: Sequence[Input], outcomes: Iterable[Result | ElocuteError]
) -> Iterator[tuple[Input, Result]]:
    """Each input with its result. A bad one is reported, and fails the command at the end."""
    failures = 0
    for each, outcome in zip(inputs, outcomes, strict=True):
        if not isinstance(outcome, ElocuteError):
            yield each, outcome
        elif len(inputs) == 1:
            raise outcome
        else:
            log.error("%s", outcome)
            failures += 1
    if failures:
        raise ElocuteError(f"{failures:,} of {len(inputs):,} files are left out; see above")


def results_of(
    work: Callable[[Sequence[Input]], list[Result]], inputs: Sequence[Input]
) -> Iterator[tuple[Input, Result]]:
    """As `successes`, for work in which one bad input fails its batch. Halving finds that one."""

    def attempt(some: Sequence[Input]) -> Sequence[Result | ElocuteError]:
        try:
            return work(some)
        except ElocuteError as error:
            half = len(some) // 2
            return [*attempt(some[:half]), *attempt(some[half:])] if half else [error]

    batches = (inputs[start : start + _AT_A_TIME] for start in range(0, len(inputs), _AT_A_TIME))
    return successes(inputs, (outcome for batch in batches for outcome in attempt(batch)))
