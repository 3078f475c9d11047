"""A rank's side of its watchdog: it reports its own end, and ends when another rank has failed."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator

from elocute.engine.parallel import watchdog
from elocute.engine.parallel.lines import Line
from elocute.runtime.errors import ElocuteError, explanation, gist, is_lost_contact
from elocute.runtime.messages import log


class Watch:
    def __init__(
        self, rank: int, names: list[str], lines: dict[int, Line], silence_seconds: float
    ) -> None:
        """`names` says what to call each rank. The `lines` to the others pass to the watchdog."""
        self._rank = rank
        self._name = names[rank]
        ours, theirs = socket.socketpair()
        self._line = Line(ours)
        ours.settimeout(None)
        lines = {**lines, rank: Line(theirs)}
        descriptors = {number: line.fileno() for number, line in lines.items()}
        plan = {"rank": rank, "pid": os.getpid(), "names": names, "lines": descriptors}
        subprocess.run(
            [sys.executable, "-P", "-m", watchdog.__name__],
            input=json.dumps(plan | {"silence_seconds": silence_seconds}).encode(),
            stdout=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            pass_fds=list(descriptors.values()),
            start_new_session=True,  # so that Ctrl-Z does not stop it too
            check=True,
        )
        for line in lines.values():
            line.close()
        self._failure: str | None = None
        self._has_heard = threading.Event()
        self._is_closed = threading.Event()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        try:
            while not (message := self._line.read()):
                pass
            self._failure = message.get("failure")
        except OSError:
            self._failure = f"the watchdog of {self._name} was killed"
        self._has_heard.set()
        # The main thread may be in a collective that will never return, and cannot be interrupted.
        if self._failure and not self._is_closed.wait(watchdog.GRACE_SECONDS):
            log.error("%s", self._loss_of_contact(self._failure))
            os._exit(1)

    def _loss_of_contact(self, cause: str) -> str:
        return (
            f"{cause.rstrip('.')}. So rank {self._rank} has lost contact with the run, and stops. "
            "The same command resumes from the last checkpoint."
        )

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Tells the others how the block ends. An error that another rank caused names it."""
        try:
            yield
        except BaseException as error:
            is_lost = isinstance(error, RuntimeError) and is_lost_contact(error)
            if is_lost and self._has_heard.wait(watchdog.GRACE_SECONDS) and self._failure:
                raise ElocuteError(self._loss_of_contact(self._failure)) from None
            failure = f"{self._name} has failed: {explanation(error) or gist(error)}"
            self._line.send({"failure": failure})
            if is_lost:
                raise ElocuteError(self._loss_of_contact(failure)) from None
            raise
        self._is_closed.set()  # nothing that happens to the others can undo this rank's work
        self._line.send({"done": True})
        self._has_heard.wait()

    def close(self) -> None:
        self._is_closed.set()
        with contextlib.suppress(OSError):
            self._line.end.shutdown(socket.SHUT_RDWR)
        self._listener.join()
        self._line.close()
