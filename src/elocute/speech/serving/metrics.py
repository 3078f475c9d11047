"""What the server tells Prometheus. No label holds anything that a client wrote."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_CLIPS = (1, 2, 4, 8, 16, 32, 64)
_SWITCHED = 101
_UNANSWERED = 499  # nginx's status for a client that left first


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "elocute_requests", "Requests that have ended.", ["path", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "elocute_request_seconds",
            "From a request's headers to the end of its reply.",
            ["path"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.active_requests = Gauge(
            "elocute_active_requests", "Those that count towards the limit.", registry=registry
        )
        self.audio_seconds = Counter(
            "elocute_audio_seconds", "Audio that has been transcribed.", registry=registry
        )
        self.batch_clips = Histogram(
            "elocute_batch_clips", "The clips in a batch.", buckets=_CLIPS, registry=registry
        )
        self.busy_seconds = Counter(
            "elocute_busy_seconds", "Time spent decoding batches.", registry=registry
        )

    def count_batch(self, clips: int, seconds: float) -> None:
        self.batch_clips.observe(clips)
        self.busy_seconds.inc(seconds)


class CountRequests:
    """Middleware. Paths that are not among `paths` count as one."""

    def __init__(self, app: ASGIApp, metrics: Metrics, paths: Collection[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        status = _UNANSWERED

        async def note_status(message: Message) -> None:
            nonlocal status
            is_accepted = message["type"] == "websocket.accept"
            status = _SWITCHED if is_accepted else message.get("status", status)
            await send(message)

        began = time.monotonic()
        try:
            return await self._app(scope, receive, note_status)
        except Exception:
            status = 500
            raise
        finally:
            path = scope["path"] if scope["path"] in self._paths else "other"
            self._metrics.requests.labels(path, status).inc()
            self._metrics.request_seconds.labels(path).observe(time.monotonic() - began)
