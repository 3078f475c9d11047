"""Live audio, through the `openai` package's realtime client."""

import base64
import contextlib

import numpy as np
import pydantic
import pytest
import soxr
from openai.types.realtime import RealtimeServerEvent
from websockets.exceptions import ConnectionClosed

import elocute
from elocute.speech.decode import turns
from elocute.speech.serving import realtime
from elocute.speech.synthesis.espeak import Espeak
from tests.corpora import sing
from tests.serving.conftest import BRIEFLY
from tests.serving.servers import file_of, serving

EVENT = pydantic.TypeAdapter(RealtimeServerEvent)
AT_16_KHZ = {"type": "audio/pcm", "rate": 16_000}


def pcm(samples):
    return np.rint(samples * 32767).astype("<i2").tobytes()


def as_heard(data):
    return np.frombuffer(data, "<i2") / np.float32(32768)


def hush(seconds, rate=16_000):
    return np.random.default_rng(0).normal(0, 0.002, int(seconds * rate)).astype(np.float32)


def update(live, **settings):
    live.session.update(session={"type": "transcription", "audio": {"input": settings}})


@contextlib.contextmanager
def session(server, **settings):
    options = {"proxy": None}
    with server.client.realtime.connect(model="any", websocket_connection_options=options) as live:
        assert EVENT.validate_json(live.recv_bytes()).type == "session.created"
        if settings:
            update(live, **settings)
            assert live.recv().type == "session.updated"
        yield live


def append(live, data, size=3333):
    """An odd size, so that samples are split between messages."""
    for start in range(0, len(data), size):
        live.input_audio_buffer.append(audio=base64.b64encode(data[start : start + size]).decode())


def turn_of(live):
    """The events up to a transcript, by the last part of their types. The deltas are a list."""
    events = {"delta": []}
    while "completed" not in events:
        event = EVENT.validate_json(live.recv_bytes(), strict=True)
        if (kind := event.type.rpartition(".")[2]) == "delta":
            events[kind].append(event.delta)
        else:
            assert kind != "error" and kind not in events, event
            events[kind] = event
    assert "".join(events["delta"]) == events["completed"].transcript
    assert len({x.item_id for x in events.values() if not isinstance(x, list)}) == 1
    return events


def test_a_streaming_model_writes_while_the_turn_goes_on(server, tones):
    data = pcm(np.r_[hush(1), sing("do re mi fa"), hush(1.5), sing("fa do")])
    expected = list(elocute.listen(tones, [as_heard(data)]))
    with session(server, format=AT_16_KHZ) as live:
        append(live, data)
        first = turn_of(live)
        live.input_audio_buffer.commit()
        second = turn_of(live)
    assert [x["completed"].transcript for x in (first, second)] == [x.text for x in expected]
    assert len(first["delta"]) > 1
    assert second["committed"].previous_item_id == first["committed"].item_id
    for turn, heard in zip((first, second), expected, strict=True):
        assert 0 <= heard.words[0].start - turn["speech_started"].audio_start_ms / 1000 < 0.5
        assert turn["speech_stopped"].audio_end_ms / 1000 > heard.words[-1].start


def test_whisper_is_given_each_turn_that_the_detector_finds(whisper_server, whisper):
    with Espeak("demo", "this test") as espeak:
        said = [espeak.speak(x, "en-us", 140, 50) for x in ("good morning to you", "who is there")]
    first, second = (
        soxr.resample(np.float32(x / np.abs(x).max() / 2), rate, 16_000) for x, rate in said
    )
    opening, rest = pcm(np.r_[hush(2), first]), pcm(np.r_[hush(2), second, hush(1)])
    options = {"language": "fr", "hot_words": ["birds sing :3"], **BRIEFLY}
    expected = [x.text for x in elocute.listen(whisper, [as_heard(opening + rest)], **options)]
    asked = {"language": "fr", "keywords": ["birds sing :3"]}
    with session(whisper_server, format=AT_16_KHZ, transcription=asked) as live:
        append(live, opening[:-8000])
        started = live.recv()  # while the speaker still speaks
        assert started.type == "input_audio_buffer.speech_started"
        assert 1500 < started.audio_start_ms < 2100
        append(live, opening[-8000:] + rest)
        heard = [turn_of(live)["completed"] for _ in range(2)]
    assert [x.transcript for x in heard] == expected
    assert heard[0].languages[0].code == "fr"

    patient = {"type": "server_vad", "silence_duration_ms": 4000}
    with session(whisper_server, format=AT_16_KHZ, turn_detection=patient) as live:
        append(live, opening + rest)
        live.input_audio_buffer.commit()
        assert turn_of(live)["speech_stopped"].audio_end_ms == pytest.approx(
            len(opening + rest) / 32, abs=1
        )


def test_without_turn_detection_a_commit_is_transcribed_as_a_file(whisper_server, whisper):
    data = pcm(sing("do re mi"))
    settings = {"format": AT_16_KHZ, "turn_detection": None, "transcription": {"language": "sw"}}
    with session(whisper_server, **settings) as live:
        append(live, pcm(sing("fa")))
        live.input_audio_buffer.clear()
        assert live.recv().type == "input_audio_buffer.cleared"
        append(live, data)
        update(live, transcription={"prompt": "a dog"})
        assert live.recv().session.audio.input.turn_detection is None
        live.input_audio_buffer.commit()
        turn = turn_of(live)
    assert turn["completed"].languages[0].code == "sw"
    assert turn.keys() == {"committed", "delta", "completed"}
    expected = whisper.transcribe([as_heard(data)], language="sw", prompt="a dog", **BRIEFLY)
    assert [turn["completed"].transcript] == expected


@pytest.mark.parametrize(
    ("kind", "rate", "coding"),
    [(None, 24_000, "PCM_16"), ("audio/pcmu", 8000, "ULAW"), ("audio/pcma", 8000, "ALAW")],
)
def test_each_audio_format_also_in_binary_messages(whisper_server, monkeypatch, kind, rate, coding):
    held = []
    transcribe = turns._HeldTurn._transcribe
    monkeypatch.setattr(
        turns._HeldTurn, "_transcribe", lambda *x: held.append(x[1]) or transcribe(*x)
    )
    samples = sing("do re mi")
    settings = {"format": {"type": kind}} if kind else {}
    with session(whisper_server, turn_detection=None, **settings) as live:
        live.send_raw(file_of(soxr.resample(samples, 16_000, rate), rate, "RAW", coding))
        live.input_audio_buffer.commit()
        turn_of(live)
    assert np.abs(held[0][: len(samples) - 2] - samples[:-2]).max() < 0.02


def test_a_mistake_is_answered_and_the_session_goes_on(whisper_server, monkeypatch):
    monkeypatch.setattr(turns, "MOST_HELD_SECONDS", 2)
    mistakes = {
        "not JSON": "invalid_value",
        '{"type": "response.create"}': "unknown_event",
        '{"type": "input_audio_buffer.append"}': "invalid_value",
        '{"type": "input_audio_buffer.append", "audio": "?"}': "invalid_value",
        '{"type": "input_audio_buffer.commit"}': "input_audio_buffer_commit_empty",
        bytes(3 * 48_000): "invalid_value",
    }
    with session(whisper_server, turn_detection=None) as live:
        for message, code in mistakes.items():
            live.send_raw(message)
            assert EVENT.validate_json(live.recv_bytes()).error.code == code
        update(live, transcription={"language": "de"})
        assert live.recv().error.param == "language"
        append(live, pcm(sing("do", 24_000)))
        live.input_audio_buffer.commit()
        assert turn_of(live)["completed"].transcript


def test_a_commit_of_silence_gets_an_empty_transcript(whisper_server):
    with session(whisper_server) as live:
        append(live, bytes(48_000))
        live.input_audio_buffer.commit()
        assert turn_of(live)["completed"].transcript == ""


@pytest.mark.parametrize("code", ["audio_too_long", "session_expired"])
def test_a_session_that_reaches_a_limit_gets_its_text_and_ends(server, monkeypatch, code):
    with session(server, format=AT_16_KHZ) as live:
        if code == "session_expired":
            monkeypatch.setattr(realtime, "IDLE_SECONDS", 0.2)
        live.send_raw(pcm(sing("do re")))
        if code == "audio_too_long":
            live.send_raw(bytes(30 * 32_000))
        assert turn_of(live)["completed"].transcript
        assert live.recv().error.code == code
        with pytest.raises(ConnectionClosed):
            live.recv()
    server.wait_for_active(0)


def test_a_server_that_stops_finishes_the_turn_in_hand(tones):
    data = pcm(sing("mi re do"))
    (expected,) = elocute.listen(tones, [as_heard(data)])
    with serving(tones) as server, session(server, format=AT_16_KHZ) as live:
        live.send_raw(data)
        assert live.recv().type == "input_audio_buffer.speech_started"
        server.stop.set()
        assert turn_of(live)["completed"].transcript == expected.text
        with pytest.raises(ConnectionClosed, match="1001"):
            live.recv()
