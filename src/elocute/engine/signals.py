"""SIGTERM and Ctrl-C ask to save and stop after the step; SIGUSR1 asks to save and go on."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from elocute.engine.stopping import Stop
from elocute.runtime.errors import DataUnavailable
from elocute.runtime.machine import handle_signals

_LOADING_SECONDS = 10  # that a job which must stop still waits for its batch


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._save = False
        self._is_loading = False
        self._reminder = threading.Timer(
            _LOADING_SECONDS, signal.pthread_kill, (threading.get_ident(), signal.SIGTERM)
        )

    def stop_rule(self) -> Stop | None:
        if self.received is None:
            return None
        return Stop(f"{signal.Signals(self.received).name} was received", complete=False)

    def take_save_request(self) -> bool:
        if not self._save:  # a swap could lose a signal that comes between its read and write
            return False
        self._save = False
        return True

    def _handle(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGUSR1:
            self._save = True
        elif not self.received:
            self.received = number
            if self._is_loading:
                self._reminder.start()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        elif self._is_loading:
            raise DataUnavailable("the job must stop, and its next batch has not come")

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """A read from a lost disk may never return, and must not keep the job from saving."""
        self._is_loading = True
        try:
            yield
        finally:
            self._is_loading = False
            if self.received:
                self._reminder.cancel()

    def installed(self) -> contextlib.AbstractContextManager[None]:
        return handle_signals((signal.SIGINT, signal.SIGTERM, signal.SIGUSR1), self._handle)
