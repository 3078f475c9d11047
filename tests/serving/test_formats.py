"""The real `openai` client gets what `transcribe` gives, in each of its formats."""

import math
from pathlib import Path

import numpy as np
import openai
import pytest
import soxr
from openai.types import audio

import elocute
from tests.corpora import encode, recital_file, sing
from tests.serving.conftest import BRIEFLY
from tests.serving.servers import file_of

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on translations
CLIP = file_of(sing("do re mi"))
AS_SERVED = {"vad": False, "whole_seconds": 3}
BOTH = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}


@pytest.fixture(scope="module")
def recital(tmp_path_factory):
    recital_file(path := tmp_path_factory.mktemp("recital") / "long.wav", 14)
    return path.read_bytes()


def strictly(kind, reply):
    """The client builds its objects without checking them."""
    return kind.model_validate(reply.to_dict(), strict=True)


@pytest.mark.parametrize("is_long", [False, True])
def test_every_format_has_transcribes_result(server, tones, recital, is_long):
    data = recital if is_long else CLIP
    (expected,) = elocute.transcribe(tones, [data], **AS_SERVED)
    assert len(expected.words) > (20 if is_long else 1)
    assert strictly(audio.Transcription, server.transcribe(data)).text == expected.text
    assert server.transcribe(data, response_format="text") == f"{expected.text}\n"
    assert server.transcribe(data, response_format="srt") == expected.srt()
    assert server.transcribe(data, response_format="vtt") == expected.vtt()
    verbose = strictly(audio.TranscriptionVerbose, server.transcribe(data, **BOTH))
    assert [(x.word, x.start, x.end) for x in verbose.words] == expected.words
    assert [(x.text.strip(), x.start, x.end) for x in verbose.segments] == [
        (x.text, x.start, x.end) for x in expected.segments
    ]
    assert "".join(x.text for x in verbose.segments) == verbose.text == expected.text
    assert verbose.duration == pytest.approx((len(data) - 44) / 32_000, abs=1e-3)


def test_verbose_json_has_only_the_granularities_asked_for(server):
    usual = server.transcribe(CLIP, response_format="verbose_json")
    assert usual.segments and usual.words is None
    words = server.transcribe(CLIP, **BOTH | {"timestamp_granularities": ["word"]})
    assert words.words and words.segments is None


def test_logprobs_are_the_words_confidence(server, tones):
    (expected,) = tones.recognize([CLIP])
    reply = strictly(audio.Transcription, server.transcribe(CLIP, include=["logprobs"]))
    assert "".join(x.token for x in reply.logprobs) == expected.text
    confidence = [word.confidence for word in expected.words]
    assert [math.exp(x.logprob) for x in reply.logprobs] == pytest.approx(confidence)


def test_a_streamed_reply_begins_before_the_file_is_decoded(server, tones, recital, gate):
    (expected,) = elocute.transcribe(tones, [recital], **AS_SERVED)
    gate.let_pass(1)
    events = server.transcribe(recital, stream=True)
    first = next(events)
    gate.let_pass()
    *deltas, done = first, *events
    assert len(gate.sizes) > 1
    texts = (strictly(audio.TranscriptionTextDeltaEvent, x).delta for x in deltas)
    assert "".join(texts) == strictly(audio.TranscriptionTextDoneEvent, done).text == expected.text


def test_a_short_file_is_streamed_too(server, tones):
    delta, done = server.transcribe(CLIP, stream=True, response_format="text")
    assert [delta.delta] == [done.text] == tones.transcribe([CLIP])


def test_a_stream_that_fails_midway_raises_in_the_client(server, recital):
    samples = np.frombuffer(recital[44:], "<i2") / 32768
    broken = file_of(np.r_[samples, np.nan, samples[:8000]], subtype="FLOAT")
    events = server.transcribe(broken, stream=True)
    assert next(events).delta
    with pytest.raises(openai.APIError, match="the file holds samples that are not numbers"):
        list(events)


def test_diarized_json_takes_each_channel_for_a_speaker(server, tones):
    first, second = sing("do re"), sing("mi fa")
    call = np.zeros((len(first) + len(second), 2), np.float32)
    call[: len(first), 1], call[len(first) :, 0] = first, second
    data = file_of(call)
    (expected,) = elocute.transcribe_each(tones, [data], speakers="channels", **AS_SERVED)
    reply = server.transcribe(data, response_format="diarized_json")
    turns = strictly(audio.TranscriptionDiarized, reply).segments
    assert [x.speaker for x in turns] == ["channel 1", "channel 0"]
    assert [(x.text, x.start) for x in turns] == [(x.text, x.start) for x in expected.segments]
    events = server.transcribe(data, response_format="diarized_json", stream=True)
    streamed = [x.to_dict() for x in events if x.type == "transcript.text.segment"]
    assert streamed == [x.to_dict() for x in turns]
    with pytest.raises(openai.BadRequestError, match="cannot tell voices apart"):
        server.transcribe(CLIP, response_format="diarized_json")


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp3", "mp3"), ("m4a", "aac"), ("webm", "libopus"), ("flac", "flac")]
)
def test_a_files_format_is_told_by_its_bytes(server, tones, tmp_path, suffix, codec):
    path = encode(tmp_path / f"a.{suffix}", sing("fa mi do", 48_000), 48_000, codec)
    (expected,) = tones.recognize([path])
    reply = server.transcribe(("../blob", Path(path).read_bytes()), **BOTH)
    assert [(x.word, x.start, x.end) for x in reply.words] == expected.words != []


def test_a_headerless_file_is_told_by_its_suffix(server, tones, tmp_path):
    data = file_of(soxr.resample(sing("re do"), 16_000, 8000), 8000, "RAW", "ULAW")
    (path := tmp_path / "call.ulaw").write_bytes(data)
    assert [server.transcribe(("call.ulaw", data)).text] == tones.transcribe([path]) != [""]


def test_whisper_takes_a_language_a_prompt_and_keywords(whisper_server, whisper):
    asked = [{}, {"language": "fr"}, {"language": "Swahili"}, {"prompt": "a dog ran home"}]
    expected = [whisper.transcribe([CLIP], **x, **BRIEFLY)[0] for x in asked]
    assert [whisper_server.transcribe(CLIP, **x).text for x in asked] == expected
    (favoured,) = whisper.transcribe([CLIP], hot_words=["birds sing :9"], **BRIEFLY)
    assert "birds sing" in favoured.lower() and len(set(expected)) > 2
    assert whisper_server.transcribe(CLIP, keywords=["birds sing :9"]).text == favoured
    extra = {"hot_words": ["birds sing"], "hot_word_bonus": 9}
    assert whisper_server.transcribe(CLIP, extra_body=extra).text == favoured
    assert whisper_server.transcribe(CLIP, language="fr", **BOTH).language == "french"


def test_a_segment_has_whispers_own_tokens_and_no_speech_probability(whisper_server, whisper):
    reply = whisper_server.transcribe(CLIP, keywords=["birds sing :9"], **BOTH)
    segment = reply.segments[0]
    assert whisper.tokenizer.text_tokenizer().decode(segment.tokens).strip() == segment.text
    assert 0 < segment.no_speech_prob < 1 and segment.avg_logprob < 0


def test_whisper_translates(whisper_server, whisper):
    (expected,) = whisper.recognize([CLIP], translate=True, **BRIEFLY)
    assert [expected.text] != whisper.transcribe([CLIP], **BRIEFLY)
    create = whisper_server.client.audio.translations.create
    assert create(file=CLIP, model="whisper-1").text == expected.text
    assert create(file=CLIP, model="whisper-1", response_format="srt") == expected.srt()
    verbose = create(file=CLIP, model="whisper-1", response_format="verbose_json")
    assert strictly(audio.TranslationVerbose, verbose).language == "english"


def test_fields_that_have_no_effect_are_named(server, tones):
    fields = {"temperature": "0.2", "language": "en", "prompt": "x", "lm": "a.arpa", "é: x": "1"}
    reply = server.post(CLIP, **fields, keywords=["re", "zoo"])
    assert [reply.json()["text"]] == tones.transcribe([CLIP], hot_words=["re"])
    assert reply.headers["elocute-ignored"] == "temperature, lm, language, prompt, keywords[1]"
    assert "elocute-ignored" not in server.post(CLIP, temperature="0", language="").headers


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": "xml"}, "response_format"),
        ({"temperature": 1.5}, "temperature"),
        ({"timestamp_granularities": ["letter"]}, "timestamp_granularities"),
        ({"language": "de"}, "language"),
        ({"stream": True, "response_format": "srt"}, "stream"),
        ({"known_speaker_names": ["agent"]}, "known_speaker_names"),
        ({"extra_body": {"beam": 256}}, "beam"),
        ({"keywords": ["a"] * 1001}, "keywords"),
        ({"keywords": ["cat :-1"]}, None),
    ],
)
def test_a_mistake_gets_openais_error_body(whisper_server, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        whisper_server.transcribe(CLIP, **fields)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)
    assert strictly(openai.types.ErrorObject, openai.types.ErrorObject(**caught.value.body)).code


def test_the_other_routes(server):
    (model,) = server.client.models.list()
    assert strictly(openai.types.Model, model).id == "run"
    assert server.client.models.retrieve("whisper-1") == model
    with pytest.raises(openai.BadRequestError, match="cannot translate"):
        server.client.audio.translations.create(file=CLIP, model="whisper-1")
    with pytest.raises(openai.NotFoundError) as caught:
        server.client.embeddings.create(input="a", model="b")
    assert caught.value.code == "unknown_url"
    assert server.metric("elocute_requests_total", path="other", status="404") == 1
    assert server.http.get("/health").json() == {"status": "ok"}
