"""Puts a recogniser behind OpenAI's transcription API."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from elocute.api.transcribe import open_recognizer
from elocute.run.loading import ModelOrRun
from elocute.runtime.errors import ElocuteError, import_extra
from elocute.runtime.messages import log
from elocute.speech.serving.limits import Limits
from elocute.task.origin import origin_of

_KEY_VARIABLE = "ELOCUTE_API_KEY"
_LIBRARIES = ("fastapi", "prometheus_client", "python_multipart", "uvicorn", "websockets")


def _checked_origin(origin: str) -> str:
    """As a browser writes it."""
    if not re.fullmatch(r"[a-z][\w+.-]*://[^/\s*]+/?", origin, re.IGNORECASE):
        raise ElocuteError(f"{origin!r} is no origin; give one such as http://localhost:3000")
    return origin.lower().removesuffix("/")


def check_access(host: str, api_key: str | None) -> str | None:
    """The key that clients will need, if any. It is quick, so it comes before a model is loaded."""
    for library in _LIBRARIES:
        import_extra(library, "serve", "serve")
    from elocute.runtime.http import is_loopback

    key = (api_key or os.environ.get(_KEY_VARIABLE, "")).strip()
    if not (key or is_loopback(host)):
        raise ElocuteError(
            f"other machines can reach {host or 'every address'}, so the server needs an API key; "
            f"set {_KEY_VARIABLE} to a long random text"
        )
    if not (key.isascii() and key.isprintable()):
        raise ElocuteError("the API key goes in a header, so it can hold only printable ASCII")
    return key or None


def serve(
    model: ModelOrRun,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    allow_origins: Sequence[str] = (),
    max_upload_mb: float = Limits.upload_mb,
    max_seconds: float = Limits.seconds,
    max_requests: int = Limits.requests,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
    **decoding: Any,
) -> None:
    """Answers OpenAI's transcription API until SIGTERM or Ctrl+C, then finishes the work in hand.

    Args:
        host: the address to listen on. Any but a loopback one needs an API key.
        port: 0 is any free one.
        api_key: what clients must send. By default, the variable `ELOCUTE_API_KEY`.
        allow_origins: the web pages that may call it, such as `http://localhost:3000`.
        max_upload_mb: a larger request gets a 413.
        max_seconds: longer audio gets a 413.
        max_requests: when so many are in hand, another gets a 429.
        on_ready: is called with the server's URL.
        stop: setting it ends the server, as a signal does.
        decoding: `DecodeOptions`, for the requests that do not give their own.
    """
    api_key = check_access(host, api_key)
    limits = Limits(max_upload_mb, max_seconds, max_requests)
    origins = [_checked_origin(origin) for origin in allow_origins]

    from elocute.runtime.http import listen, url_of
    from elocute.speech.serving.app import run_server
    from elocute.speech.serving.service import Service

    with listen(host, port) as listener, open_recognizer(model, "serve", decoding) as recognizer:
        name = origin_of(recognizer).short_name.partition("@")[0]
        service = Service(recognizer.transcriber, name, decoding, limits)
        service.warm_up()
        log.info("Serving %s at %s/v1", name, url_of(listener))
        if on_ready:
            on_ready(url_of(listener))
        run_server(service, listener, api_key, origins, stop)
