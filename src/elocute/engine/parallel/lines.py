"""A connection that carries small messages, each a line of JSON."""

import contextlib
import json
import socket
from typing import Any

Message = dict[str, Any]
_MAX_BYTES = 2**24
_STALL_SECONDS = 5


class Line:
    def __init__(self, end: socket.socket) -> None:
        self.end = end
        self._held = b""
        end.settimeout(_STALL_SECONDS)

    def fileno(self) -> int:
        return self.end.fileno()

    def send(self, message: Message) -> None:
        """An empty one is a sign of life. A broken line shows when it is next read."""
        with contextlib.suppress(OSError):
            self.end.sendall(f"{json.dumps(message)}\n".encode())

    def read(self) -> Message:
        """Call it when there is something to read. Empty if a message is not whole yet.

        It never reads past a message, so the socket can be handed to another process.
        Raises OSError if the line is broken.
        """
        waiting = self.end.recv(2**16, socket.MSG_PEEK)
        if not waiting or len(self._held) > _MAX_BYTES:
            raise ConnectionResetError
        self._held += self.end.recv(waiting.find(b"\n") + 1 or len(waiting))
        if not self._held.endswith(b"\n"):
            return {}
        text, self._held = self._held, b""
        with contextlib.suppress(ValueError):
            if isinstance(message := json.loads(text), dict):
                return message
        raise ConnectionResetError

    def close(self) -> None:
        self.end.close()
