"""Who may call: those who have the API key or, if there is none, programs on this machine.

Loopback alone keeps no web page out. Any page that the user opens can post a form there, open a
WebSocket, or point its own domain at 127.0.0.1. Its Origin or its Host gives it away.
"""

import secrets
from collections.abc import Collection

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from elocute.runtime.http import is_loopback
from elocute.speech.serving.errors import ApiError

_KEY_PROTOCOL = "openai-insecure-api-key."  # a browser cannot give a WebSocket a header


def _offered_key(connection: HTTPConnection) -> str:
    for protocol in connection.scope.get("subprotocols", ()):
        if protocol.startswith(_KEY_PROTOCOL):
            return protocol.removeprefix(_KEY_PROTOCOL)
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


class AccessControl:
    """Middleware. It refuses a request before any of its body is read."""

    def __init__(self, app: ASGIApp, api_key: str | None, origins: Collection[str]) -> None:
        self._app = app
        self._api_key = api_key
        self._origins = origins

    def _refusal(self, connection: HTTPConnection) -> ApiError | None:
        if self._api_key:
            if secrets.compare_digest(_offered_key(connection).encode(), self._api_key.encode()):
                return None
            message = "the API key is missing or wrong; send `Authorization: Bearer KEY`"
            return ApiError(401, "invalid_api_key", message)
        host = connection.headers.get("host", "")
        if not is_loopback(_without_port(host)):
            message = "without an API key, the server answers only as localhost; start it with one"
            return ApiError(403, "host_not_allowed", message)
        # Some WebSocket libraries give the server's own address as their origin.
        own = f"http://{host}"
        if connection.headers.get("origin", own) not in (own, *self._origins):
            message = "a web page may call the server only if --allow-origin names its origin"
            return ApiError(403, "origin_not_allowed", message)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] != "lifespan" and scope["path"] != "/health":
            refusal = self._refusal(HTTPConnection(scope))
        await (refusal.response() if refusal else self._app)(scope, receive, send)
