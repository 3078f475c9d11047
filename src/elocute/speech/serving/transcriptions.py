"""The routes that take a file: an upload in, and its transcript out, whole or as it is decoded."""

import asyncio
import contextlib
import re
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from elocute.runtime.messages import json_text
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import transcribe_clips, transcribe_long
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.timed_segments import Segment
from elocute.speech.decode.transcript import Transcript
from elocute.speech.serving.batching import Ticket
from elocute.speech.serving.errors import Abandoned, ApiError
from elocute.speech.serving.forms import Form, read_form
from elocute.speech.serving.replies import Deltas, Record, Reply
from elocute.speech.serving.service import Service
from elocute.speech.serving.uploads import Upload, open_upload
from elocute.speech.speakers.dialogue import transcribe_channels

IGNORED_HEADER = "Elocute-Ignored"
_MOST_NAMED = 20
_MOST_SPEAKERS = 8
_FIELD_NAME = re.compile(r"[\w\[\].-]{1,50}", re.ASCII)


async def _abandon_on_disconnect(receive: Receive, ticket: Ticket) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    ticket.abandon()


def _check_channels(count: int) -> None:
    if not 2 <= count <= _MOST_SPEAKERS:
        message = (
            f"diarized_json needs a channel for each of 2 to {_MOST_SPEAKERS} speakers, since the "
            f"server cannot tell voices apart; the file has {count}"
        )
        raise ApiError(400, "unsupported_value", message, "response_format")


class Transcriptions:
    """An ASGI application, since it holds the request's place until a streamed reply has ended."""

    def __init__(self, service: Service, translates: bool = False) -> None:
        self._service = service
        self._translates = translates

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(Abandoned), self._service.admit() as ticket:
            form = await read_form(Request(scope, receive), self._service.limits)
            watcher = asyncio.create_task(_abandon_on_disconnect(receive, ticket))
            try:
                exchange = _Exchange(self._service, ticket, form, self._translates)
                if form.fields.stream:
                    await exchange.stream(send)
                else:
                    response = await self._service.run(exchange.response)
                    await response(scope, receive, send)
            finally:
                watcher.cancel()
                form.file.file.close()  # an error's traceback may refer to it for a long time


class _Exchange:
    """One upload, and its reply."""

    def __init__(self, service: Service, ticket: Ticket, form: Form, translates: bool) -> None:
        self._service = service
        self._ticket = ticket
        self._fields, self._file = form
        self._translates = translates
        self._headers: dict[str, str] = {}

    def _decoder(self) -> ClipDecoder:
        fields = self._fields
        decoder, idle = self._service.decoder(
            self._ticket, fields, translate=self._translates, words=fields.needs_words
        )
        if names := list(filter(_FIELD_NAME.fullmatch, fields.idle_fields() + idle)):
            self._headers[IGNORED_HEADER] = ", ".join(names[:_MOST_NAMED])
        return decoder

    def _transcribe(
        self, decoder: ClipDecoder, upload: Upload, on_segments: Callable[[list[Segment]], None]
    ) -> Transcript:
        if self._fields.response_format == "diarized_json":
            _check_channels(upload.outline.channels)
            transcript = transcribe_channels(decoder, upload)
        else:
            recording = upload.loaded(decoder.model.sample_rate, decoder.whole_seconds)
            if recording.seconds() > decoder.whole_seconds:
                return transcribe_long(decoder, recording, on_segments=on_segments)
            rate = decoder.model.sample_rate
            clip = Clip(recording.name, 0.0, recording.read(rate), rate)
            (transcript,) = transcribe_clips(decoder, [clip])
        on_segments(list(transcript.segments))
        return transcript

    def _reply(self, on_segments: Callable[[list[Segment]], None]) -> Reply:
        decoder, ticket = self._decoder(), self._ticket
        name, most_seconds = self._file.filename or "", self._service.limits.seconds
        with open_upload(self._file.file, name, most_seconds, ticket.check) as upload:
            transcript = self._transcribe(decoder, upload, on_segments)
        self._service.metrics.audio_seconds.inc(upload.seconds())
        return Reply(self._fields, decoder, transcript, upload.seconds(), ticket.no_speech_at)

    def response(self) -> Response:
        response = self._reply(lambda segments: None).response()
        response.headers.update(self._headers)
        return response

    async def stream(self, send: Send) -> None:
        """The status waits for the first event, so that a bad upload still gets its own."""
        loop, deltas = asyncio.get_running_loop(), Deltas(self._fields)
        events: asyncio.Queue[Record | None] = asyncio.Queue()

        def tell(segments: list[Segment]) -> None:
            for event in deltas.of(segments):
                loop.call_soon_threadsafe(events.put_nowait, event)

        work = asyncio.create_task(self._service.run(lambda: self._reply(tell).last_event()))
        work.add_done_callback(lambda _: events.put_nowait(None))
        writer = _EventWriter(send, self._headers)
        while event := await events.get():
            await writer.write(event)
        try:
            await writer.write(await work, is_last=True)
        except Exception as error:
            if not writer.has_started or isinstance(error, Abandoned):
                raise
            refusal = error if isinstance(error, ApiError) else ApiError.internal()
            await writer.write({"type": "error", "error": refusal.record()}, is_last=True)
            if refusal is not error:
                raise  # for the log


class _EventWriter:
    """Server-sent events."""

    def __init__(self, send: Send, headers: dict[str, str]) -> None:
        self._send = send
        self._headers = headers
        self.has_started = False

    async def write(self, event: Record, is_last: bool = False) -> None:
        if not self.has_started:
            self.has_started = True
            # The last keeps nginx from holding the events back.
            own = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
            headers = Headers(self._headers | own).raw
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        body = f"data: {json_text(event)}\n\n" + ("data: [DONE]\n\n" if is_last else "")
        message = {"type": "http.response.body", "body": body.encode(), "more_body": not is_last}
        await self._send(message)
