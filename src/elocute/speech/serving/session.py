"""A live session: the client's events in, the server's out, by OpenAI's realtime protocol."""

import io
import uuid
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import soundfile
import soxr
from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError

from elocute.runtime.errors import ElocuteError
from elocute.speech.decode import turns
from elocute.speech.decode.streaming import PAUSE_SECONDS, can_stream
from elocute.speech.serving.batching import Ticket
from elocute.speech.serving.errors import ApiError
from elocute.speech.serving.fields import Guidance
from elocute.speech.serving.service import Service

Event = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)
_BUFFER = "input_audio_buffer"
_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_CODINGS = {"audio/pcm": "PCM_16", "audio/pcmu": "ULAW", "audio/pcma": "ALAW"}
_TELEPHONE_RATE = 8000
_DETECTOR_PAUSE_SECONDS = 0.6


class _Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Annotated[int, Field(ge=_TELEPHONE_RATE, le=96_000)] = 24_000

    @property
    def sample_rate(self) -> int:
        return self.rate if self.type == "audio/pcm" else _TELEPHONE_RATE

    @property
    def sample_bytes(self) -> int:
        return 2 if self.type == "audio/pcm" else 1

    def samples(self, data: bytes) -> np.ndarray:
        layout = {"format": "RAW", "subtype": _CODINGS[self.type], "endian": "LITTLE"}
        file = io.BytesIO(data)
        return soundfile.read(file, dtype="float32", samplerate=self.rate, channels=1, **layout)[0]


class _TurnDetection(BaseModel):
    silence_duration_ms: Annotated[int, Field(ge=100, le=10_000)] | None = None


class _Settings(BaseModel):
    """OpenAI's `session.audio.input`."""

    format: _Format = _Format()
    transcription: Guidance | None = None
    turn_detection: _TurnDetection | None = _TurnDetection()


class _ClientEvent(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")

    type: Annotated[str, Field(max_length=100)]
    event_id: str | None = None
    audio: bytes | None = None
    settings: _Settings = Field(
        _Settings(), validation_alias=AliasPath("session", "audio", "input")
    )


def _updated(settings: Model, changes: Model) -> Model:
    """What the client has left out, at any depth, stays as it is."""
    values = {}
    for name in changes.model_fields_set & type(changes).model_fields.keys():
        old, new = getattr(settings, name), getattr(changes, name)
        values[name] = _updated(old, new) if isinstance(old, BaseModel) and new else new
    return settings.model_copy(update=values)


def _new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def _event(kind: str, **fields: Any) -> Event:
    return {"type": kind, "event_id": _new_id("event"), **fields}


def error_event(error: ApiError, event_id: str | None = None) -> Event:
    return _event("error", error=error.record() | {"event_id": event_id})


class Session:
    """Its methods run in the request's thread. They yield the events to send."""

    def __init__(self, service: Service, ticket: Ticket) -> None:
        self._service = service
        self._ticket = ticket
        self._id = _new_id("sess")
        self._decoder, _ = service.decoder(ticket, Guidance())
        finds_pauses = self._decoder.config.vad or can_stream(self._decoder)
        self._settings = _Settings() if finds_pauses else _Settings(turn_detection=None)
        self._item = _new_id("item")
        self._previous_item: str | None = None
        self._turn_start = self._turn_end = 0.0
        self.seconds = 0.0  # of all the audio that it has taken
        self._empty_buffer()

    @property
    def _pause_seconds(self) -> float | None:
        if not (detection := self._settings.turn_detection):
            return None
        if detection.silence_duration_ms:
            return detection.silence_duration_ms / 1000
        return PAUSE_SECONDS if can_stream(self._decoder) else _DETECTOR_PAUSE_SECONDS

    def _empty_buffer(self) -> None:
        self._turns = turns.start_turns(self._decoder, self._pause_seconds)
        rates = self._settings.format.sample_rate, self._decoder.model.sample_rate
        self._resampler = soxr.ResampleStream(*rates, 1)
        self._buffer_start = self.seconds
        self._half_sample = b""

    def describe(self, kind: str) -> Event:
        """The settings that are in effect, whatever else the client has asked for."""
        config, pause = self._decoder.config, self._pause_seconds
        asked = self._settings.transcription or Guidance()
        audio_format = self._settings.format
        settings = {
            "format": {"type": audio_format.type, "rate": audio_format.sample_rate},
            "transcription": {
                "model": self._service.name,
                "language": config.language,
                "prompt": config.prompt and asked.prompt,  # the server's own stays private
                "keywords": [word for word in asked.keywords if word in config.hot_words],
            },
            "turn_detection": (
                pause and {"type": "server_vad", "silence_duration_ms": round(1000 * pause)}
            ),
        }
        session = {"type": "transcription", "object": "realtime.transcription_session"}
        return _event(kind, session=session | {"id": self._id, "audio": {"input": settings}})

    def handle(self, message: str | bytes) -> Iterator[Event]:
        """A binary message is audio. A mistake is answered with an event, and ends nothing."""
        event_id = None
        try:
            if isinstance(message, bytes):
                yield from self._append(message)
                return
            event = _ClientEvent.model_validate_json(message)
            event_id = event.event_id
            yield from self._act_on(event)
        except ValidationError as error:
            yield error_event(ApiError.of_invalid(error))
        except ElocuteError as error:
            yield error_event(ApiError(400, "invalid_value", str(error)), event_id)
        except ApiError as error:
            if error.status != 400:
                raise
            yield error_event(error, event_id)

    def _act_on(self, event: _ClientEvent) -> Iterator[Event]:
        if event.type == f"{_BUFFER}.append":
            if event.audio is None:
                raise ApiError(400, "invalid_value", "the event has no audio", "audio")
            yield from self._append(event.audio)
        elif event.type == f"{_BUFFER}.commit":
            yield from self._commit()
        elif event.type == f"{_BUFFER}.clear":
            self._empty_buffer()
            self._item = _new_id("item")
            yield _event(f"{_BUFFER}.cleared")
        elif event.type == "session.update":
            yield from self._update(event.settings)
        else:
            message = f"this server only transcribes, and takes no event {event.type!r}"
            raise ApiError(400, "unknown_event", message, "type")

    def _update(self, changes: _Settings) -> Iterator[Event]:
        """Another language, prompt or keywords hold for the turn in hand. Other changes end it."""
        before = self._settings
        settings = _updated(before, changes)
        decoder, _ = self._service.decoder(self._ticket, settings.transcription or Guidance())
        goes_on = (
            settings.format == before.format
            and settings.turn_detection == before.turn_detection
            and can_stream(decoder) == can_stream(self._decoder)
        )
        if not goes_on:
            yield from self.flush()
        self._settings, self._decoder = settings, decoder
        if goes_on:
            self._turns.decoder = decoder
        else:
            self._empty_buffer()
        yield self.describe("session.updated")

    def _append(self, data: bytes) -> Iterator[Event]:
        audio_format, most = self._settings.format, self._service.limits.seconds
        data = self._half_sample + data
        whole = len(data) - len(data) % audio_format.sample_bytes
        samples, self._half_sample = audio_format.samples(data[:whole]), data[whole:]
        seconds = len(samples) / audio_format.sample_rate
        if self.seconds + seconds > most:
            message = f"a session takes at most {most:g} s of audio (--max-seconds); start another"
            raise ApiError(413, "audio_too_long", message)
        yield from self._feed(samples)
        self.seconds += seconds
        self._service.metrics.audio_seconds.inc(seconds)

    def _commit(self) -> Iterator[Event]:
        """The client waits for a transcript, so it gets one even if nobody has spoken."""
        if self.seconds == self._buffer_start:
            message = "no audio has been appended since the last commit"
            raise ApiError(400, "input_audio_buffer_commit_empty", message)
        item = self._item
        yield from self.flush()
        if item == self._item:
            self._turn_start = self._turn_end = self.seconds
            yield self._committed()
            yield self._completed(turns.Transcribed(""))

    def flush(self) -> Iterator[Event]:
        """Ends the turn in hand, if there is one."""
        if self.seconds > self._buffer_start:
            try:
                yield from self._feed(np.zeros(0, np.float32), is_last=True)
            finally:
                self._empty_buffer()

    def _feed(self, samples: np.ndarray, is_last: bool = False) -> Iterator[Event]:
        for event in self._turns.feed(self._resampler.resample_chunk(samples, is_last), is_last):
            match event:
                case turns.Started(seconds):
                    self._turn_start = self._buffer_start + seconds
                    yield from self._speech("speech_started", "audio_start_ms", self._turn_start)
                case turns.Ended(seconds):
                    self._turn_end = self._buffer_start + seconds
                    yield from self._speech("speech_stopped", "audio_end_ms", self._turn_end)
                    yield self._committed()
                case turns.Grown(text):
                    yield self._of_item("delta", delta=text)
                case turns.Transcribed():
                    yield self._completed(event)

    def _speech(self, kind: str, key: str, seconds: float) -> Iterator[Event]:
        if self._settings.turn_detection:
            yield _event(f"{_BUFFER}.{kind}", item_id=self._item, **{key: round(1000 * seconds)})

    def _committed(self) -> Event:
        items = {"item_id": self._item, "previous_item_id": self._previous_item}
        return _event(f"{_BUFFER}.committed", **items)

    def _of_item(self, kind: str, **fields: Any) -> Event:
        return _event(f"{_TRANSCRIPTION}.{kind}", item_id=self._item, content_index=0, **fields)

    def _completed(self, turn: turns.Transcribed) -> Event:
        usage = {"type": "duration", "seconds": round(self._turn_end - self._turn_start, 3)}
        languages = [{"code": turn.language}] if turn.language else []
        event = self._of_item("completed", transcript=turn.text, usage=usage, languages=languages)
        self._previous_item, self._item = self._item, _new_id("item")
        return event
