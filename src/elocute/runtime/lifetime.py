"""A quick start and a quick end for a command's process, which torch would make slow."""

import atexit
import contextlib
import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """For making many objects that all stay, which the collector would visit again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For the imports that bring torch in. The garbage collector never visits what they make.

    Once torch is there, a model may be too, which must stay collectable. So then it does nothing.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    with without_collecting():
        yield
        gc.freeze()


@contextlib.contextmanager
def without_teardown(is_safe: Callable[[], bool]) -> Iterator[None]:
    """For a whole program. After `sys.exit`, the system frees its modules, and not Python.

    Threads are still waited for, and the exit handlers that the program registered still run.
    """
    statuses: list[int] = []

    def leave() -> None:
        if statuses and is_safe():
            with contextlib.suppress(OSError, ValueError):  # the usual exit reports a failed flush
                logging.shutdown()
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(statuses[0])

    atexit.register(leave)  # the first to be registered runs last
    try:
        yield
    except SystemExit as exit_:
        if isinstance(exit_.code, int):
            statuses.append(exit_.code)
        raise
