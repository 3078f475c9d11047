"""Runs a web application under uvicorn, which comes with the `serve` extra."""

import ipaddress
import signal
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn

from elocute.runtime.errors import ElocuteError
from elocute.runtime.machine import handle_signals


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(host: str, port: int) -> socket.socket:
    """Port 0 is any free one. Connections wait until an application runs on the socket."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise ElocuteError(
            f"cannot listen on port {port} of {host} ({reason}); choose another address or --port"
        ) from None
    # Connections inherit it. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_app(
    app: Any,
    listener: socket.socket,
    stop: threading.Event | None = None,
    drain: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Serves until SIGTERM, Ctrl+C or `stop`, and returns when the open requests are answered.

    uvicorn cuts WebSockets off as it stops, so `drain` is awaited before that.
    """

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or bool(stop and stop.is_set())

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            for server in self.servers:
                server.close()
            if drain:
                await drain()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # a pong waits behind all that the client has sent before it
    )
    # uvicorn raises the signal again once it has stopped, which would end in a failing status.
    with handle_signals((signal.SIGINT, signal.SIGTERM), lambda *_: None):
        Server(config).run([listener])
