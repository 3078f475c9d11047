"""How far long work has got: a bar on a terminal, and elsewhere a line now and then."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from elocute.runtime.messages import PASSING, log, printable

_QUIET_SECONDS = 2
_SECONDS_TO_FIRST_LINE = 10
_MOST_SECONDS_BETWEEN_LINES = 60

_Show = Callable[[float], None]  # takes the share of the work that is done


def _lines(title: str, began: float) -> _Show:
    """The pauses between lines double, so that short work is heard from and logs stay short."""
    due = float(_SECONDS_TO_FIRST_LINE)

    def show(share: float) -> None:
        nonlocal due
        spent = time.monotonic() - began
        if spent >= due and 0 < share < 1:
            left = spent * (1 - share) / share
            wait = f"{left:.0f} s" if left < 90 else f"{left / 60:,.0f} min"
            log.info("%s: %d%%, about %s left", title, 100 * share, wait, extra=PASSING)
            due = spent + min(spent, _MOST_SECONDS_BETWEEN_LINES)

    return show


def _display(title: str, began: float, stack: contextlib.ExitStack) -> _Show:
    if not sys.stderr.isatty():
        return _lines(title, began)
    from rich import progress as bars  # short work does without it
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_interactive:
        return _lines(title, began)
    name = bars.TextColumn(title, markup=False)
    columns = name, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()
    shares_screen = sys.stdout.isatty()  # so results must go above the bar
    bar = bars.Progress(*columns, console=console, transient=True, redirect_stdout=shares_screen)
    row = bar.add_task(title, total=1)
    stack.enter_context(bar)
    return lambda share: bar.update(row, completed=share)


@contextlib.contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function that counts work as done. Nothing is shown until the work proves long."""
    began = time.monotonic()
    done = 0.0
    show: _Show | None = None

    def advance(amount: float) -> None:
        nonlocal done, show
        done += amount
        if not show and done < total and time.monotonic() - began > _QUIET_SECONDS:
            show = _display(printable(description), began, stack)
        if show:
            show(min(done / total, 1))

    with contextlib.ExitStack() as stack:
        yield advance
