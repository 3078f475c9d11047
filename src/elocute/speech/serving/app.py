"""The server's routes."""

import contextlib
import socket
import threading
import time
from collections.abc import Sequence

import prometheus_client
from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.routing import Route, WebSocketRoute

from elocute.runtime.http import run_app
from elocute.speech.serving.access import AccessControl
from elocute.speech.serving.errors import ApiError
from elocute.speech.serving.metrics import CountRequests
from elocute.speech.serving.realtime import Realtime
from elocute.speech.serving.service import Service
from elocute.speech.serving.transcriptions import IGNORED_HEADER, Transcriptions


def _add_information(app: FastAPI, service: Service) -> None:
    created = int(time.time())
    card = {"id": service.name, "object": "model", "created": created, "owned_by": "elocute"}

    @app.get("/v1/models")
    async def models() -> dict[str, object]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, object]:
        """Any name means this one, as it does in a transcription."""
        return card

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        text = prometheus_client.generate_latest(service.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


def _add_error_bodies(app: FastAPI) -> None:
    @app.exception_handler(ApiError)
    async def refused(_: HTTPConnection, error: ApiError) -> Response:
        return error.response()

    @app.exception_handler(HTTPException)
    async def unrouted(_: HTTPConnection, error: HTTPException) -> Response:
        message = f"{error.detail}; post audio to /v1/audio/transcriptions"
        response = ApiError(error.status_code, "unknown_url", message).response()
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def failed(_: HTTPConnection, error: Exception) -> Response:
        return ApiError.internal().response()


def run_server(
    service: Service,
    listener: socket.socket,
    api_key: str | None = None,
    origins: Sequence[str] = (),
    stop: threading.Event | None = None,
) -> None:
    """Until SIGTERM, Ctrl+C or `stop`. It finishes the work in hand, and closes the service."""
    app = FastAPI(openapi_url=None)  # its pages would load scripts from other hosts
    realtime = Realtime(service)
    app.router.routes += [
        Route("/v1/audio/transcriptions", Transcriptions(service), methods=["POST"]),
        Route("/v1/audio/translations", Transcriptions(service, translates=True), methods=["POST"]),
        WebSocketRoute("/v1/realtime", realtime.connect),
    ]
    _add_information(app, service)
    _add_error_bodies(app)
    # The last to be added is the first to see a request.
    app.add_middleware(AccessControl, api_key=api_key, origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[IGNORED_HEADER, "Retry-After"],
        )
    paths = {getattr(route, "path", "") for route in app.routes}
    app.add_middleware(CountRequests, metrics=service.metrics, paths=paths)
    with contextlib.closing(service):
        run_app(app, listener, stop, realtime.drain)
