"""A bar for long work. It is drawn only once the work proves long."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from elocute.runtime.messages import log, printable

_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = 60


@contextlib.contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function that counts work as done. With no terminal, it logs a line a minute."""
    console = Console(stderr=True)
    title = TextColumn(printable(description), markup=False)
    columns = title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    row = bar.add_task(description, total=total)
    shown_at = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal shown_at
        bar.advance(row, amount)
        waited = time.monotonic() - shown_at
        if console.is_interactive and waited > _QUIET_SECONDS:
            bar.start()
        elif waited > _SECONDS_BETWEEN_LINES:
            log.info("%s: %.0f%%", printable(description), bar.tasks[0].percentage)
            shown_at = time.monotonic()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
