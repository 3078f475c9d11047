"""The WebSockets that carry live sessions."""

import asyncio
import contextlib
from collections.abc import Iterator

from starlette.status import WS_1001_GOING_AWAY, WS_1008_POLICY_VIOLATION, WS_1011_INTERNAL_ERROR
from starlette.websockets import WebSocket, WebSocketDisconnect

from elocute.speech.serving.errors import ApiError
from elocute.speech.serving.service import Service
from elocute.speech.serving.session import Event, Session, error_event

IDLE_SECONDS = 300
_GRACE_SECONDS = 0.5  # for the audio that is on its way when the server is told to stop
_PROTOCOL = "realtime"  # a browser that offers it must be answered with it


class Realtime:
    """A message is read only when the one before it is dealt with, so no backlog is held here."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sessions: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()

    async def connect(self, socket: WebSocket) -> None:
        with self._service.admit() as ticket:
            is_offered = _PROTOCOL in socket.scope["subprotocols"]
            await socket.accept(_PROTOCOL if is_offered else None)
            session = await self._service.run(Session, self._service, ticket)
            task = asyncio.create_task(self._converse(socket, session))
            self._sessions.add(task)
            task.add_done_callback(self._sessions.discard)
            with contextlib.suppress(WebSocketDisconnect):
                await task

    async def drain(self) -> None:
        """Has each session transcribe what it holds, and close."""
        if self._sessions:
            await asyncio.sleep(_GRACE_SECONDS)
        self._stopping.set()
        if self._sessions:
            await asyncio.wait(self._sessions)

    async def _converse(self, socket: WebSocket, session: Session) -> None:
        await socket.send_json(session.describe("session.created"))
        try:
            while (message := await self._receive(socket)) is not None:
                await self._send(socket, session.handle(message))
        except ApiError as error:
            await self._send(socket, session.flush())
            await socket.send_json(error_event(error))
            await socket.close(WS_1008_POLICY_VIOLATION, error.code)
        except WebSocketDisconnect:
            raise
        except Exception:
            await socket.send_json(error_event(ApiError.internal()))
            await socket.close(WS_1011_INTERNAL_ERROR)
            raise
        else:
            await self._send(socket, session.flush())
            await socket.close(WS_1001_GOING_AWAY, "the server is stopping")

    async def _send(self, socket: WebSocket, events: Iterator[Event]) -> None:
        async for event in self._service.each(events):
            await socket.send_json(event)

    async def _receive(self, socket: WebSocket) -> str | bytes | None:
        """None once the server is stopping."""
        if self._stopping.is_set():
            return None
        receiving = asyncio.create_task(socket.receive())
        done, pending = await asyncio.wait(
            [receiving, asyncio.create_task(self._stopping.wait())],
            timeout=IDLE_SECONDS,
            return_when=asyncio.FIRST_COMPLETED,
        )
        for task in pending:
            task.cancel()
        if not done:
            raise ApiError(408, "session_expired", f"nothing has come for {IDLE_SECONDS} s")
        if receiving not in done:
            return None
        message = receiving.result()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return message.get("text") or message.get("bytes") or b""
