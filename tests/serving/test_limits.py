"""Bad uploads, too many of them, and clients that leave or may not call."""

import select
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import psutil
import pytest
import soundfile
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from elocute.data.audio.tracks import Outline
from elocute.speech.serving import forms, uploads
from elocute.speech.serving.errors import ApiError
from tests.corpora import sing
from tests.serving.servers import (
    FORM_END,
    FORM_START,
    FORM_TYPE,
    PATH,
    Server,
    file_of,
    serving,
    status_on,
    wait_until,
)

CLIP = file_of(sing("do re mi"))
FORM = FORM_START + CLIP + FORM_END
WHOLE = f"Content-Length: {len(FORM)}"


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def open_live(server, **arguments):
    return connect(f"ws{server.url.removeprefix('http')}/v1/realtime", proxy=None, **arguments)


def test_a_large_upload_is_refused_before_it_has_come(server):
    with server.begin_upload("Content-Length: 1000001", b"") as connection:
        assert status_on(connection) == 413
    part = FORM_START + bytes(10**6)
    with server.begin_upload("Transfer-Encoding: chunked", b"%x\r\n%b" % (10**9, part)) as endless:
        assert status_on(endless) == 413
    with pytest.raises(openai.APIStatusError, match="limit of 1 MB") as caught:
        server.transcribe(bytes(20 * 10**6))
    assert caught.value.status_code == 413


@pytest.mark.parametrize(
    ("samples", "rate", "expected"),
    [
        (np.zeros(31 * 8000), 8000, (413, "audio_too_long")),
        (np.zeros((100, 8)), 384_000, (400, "invalid_audio")),
        (np.zeros(20), 1, (400, "invalid_audio")),
    ],
)
def test_audio_that_inflates_is_refused_undecoded(server, monkeypatch, samples, rate, expected):
    monkeypatch.delattr(uploads, "read_blocks")
    assert refusal(server.post(file_of(samples, rate, "FLAC"))) == expected


def test_audio_is_counted_whatever_its_header_says(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", np.zeros(45 * 8000), 8000)
    upload = uploads.Upload(str(path), Outline(8000, 8000, 1), 30, lambda: None)
    recording = upload.loaded(8000, whole_seconds=5)
    assert recording.seconds() > 5  # so it is not decoded as one clip
    with pytest.raises(ApiError, match="limit of 30 s"):
        list(recording.blocks(8000))


@pytest.mark.parametrize(
    "data", [b"", b"RIFF", b"no audio " * 99, file_of(sing("do re"), kind="FLAC")[:3000]]
)
@pytest.mark.parametrize("stream", ["false", "true"])
def test_a_broken_file_is_named_without_the_servers_paths(server, data, stream):
    response = server.post(data, stream=stream)
    assert refusal(response) == (400, "invalid_audio")
    assert "the file cannot be decoded" in response.text and "elocute-" not in response.text


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", b"{}"),
        ("multipart/form-data", FORM),
        (FORM_TYPE, FORM_START + CLIP),
        (FORM_TYPE, b"something else"),
        (FORM_TYPE, FORM_START + CLIP + b"\r\n" + FORM),
        (FORM_TYPE, FORM_START.replace(b'; filename="a.wav"', b"") + b"clip.wav" + FORM_END),
    ],
    ids=["json", "no boundary", "cut short", "no parts", "two files", "a name for a file"],
)
def test_a_broken_form_is_refused(server, kind, body):
    response = server.http.post(PATH, content=body, headers={"Content-Type": kind})
    assert refusal(response) == (400, "invalid_form")


def test_a_playlist_reaches_no_file_and_no_host(server, tmp_path):
    (own := tmp_path / "own.wav").write_bytes(CLIP)
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        for target in (own, f"file://{own}", f"http://127.0.0.1:{decoy.getsockname()[1]}/a.wav"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for name, text in {
                "a.m3u8": hls,
                "a.txt": f"ffconcat version 1.0\nfile {target}\n",
            }.items():
                with pytest.raises(openai.BadRequestError):
                    server.transcribe((name, text.encode()))
        assert select.select([decoy], [], [], 0)[0] == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems use a temporary file")
def test_no_audio_reaches_the_disk(tones, gate, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delattr(tempfile, "TemporaryFile")  # what a large upload would be spooled to
    large = file_of(np.tile(sing("do re mi", 48_000), (8, 1)).T, 48_000, subtype="FLOAT")
    assert len(large) > 2**20
    with serving(tones) as server, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.transcribe, large)
        wait_until(lambda: gate.sizes or reply.done())
        (link,) = tmp_path.glob("*/*")
        assert "memfd:" in str(link.resolve())
        gate.let_pass()
        assert reply.result().text
    assert not list(tmp_path.iterdir())
    assert [x for x in Path("/proc/self/fd").iterdir() if "memfd:upload" in str(x.resolve())] == []


def test_a_full_server_says_429_and_a_client_that_leaves_frees_its_place(server, gate):
    left_before = server.metric("elocute_requests_total", status="499")
    first = server.begin_upload(WHOLE, FORM)
    wait_until(lambda: gate.sizes)
    leaving = [server.begin_upload(WHOLE, body) for body in (FORM, FORM, FORM[:999])]
    wait_until(lambda: gate.submitted == 3)
    server.wait_for_active(4)
    with pytest.raises(openai.RateLimitError) as caught:
        server.transcribe(CLIP)
    assert caught.value.response.headers["retry-after"] == "1"
    with pytest.raises(InvalidStatus, match="429"):
        open_live(server)
    for connection in leaving:
        connection.close()
    server.wait_for_active(1)
    gate.let_pass()
    with first:
        assert status_on(first) == 200
    assert server.transcribe(CLIP).text
    assert gate.sizes == [1, 1]  # the clips of those who left were never decoded
    assert server.metric("elocute_requests_total", status="499") == left_before + 3


def test_a_stalled_upload_loses_its_place(server, monkeypatch):
    monkeypatch.setattr(forms, "STALL_SECONDS", 0.05)
    with server.begin_upload(WHOLE, FORM[:999]) as connection:
        assert status_on(connection) == 408


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "LOCALHOST:9"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_without_a_key_no_web_page_gets_in(server, headers, status):
    assert server.post(CLIP, headers).status_code == status
    assert server.http.get("/metrics", headers=headers).status_code == status
    if "Origin" in headers:
        with pytest.raises(InvalidStatus, match="403"):
            open_live(server, origin=headers["Origin"])


def test_a_page_that_is_named_gets_in(tones):
    page = {"Origin": "http://localhost:3000"}
    with serving(tones, allow_origins=["http://localhost:3000/"]) as server:
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
        for response in (server.http.options(PATH, headers=page | asking), server.post(CLIP, page)):
            assert response.status_code == 200
            assert response.headers["access-control-allow-origin"] == page["Origin"]
        assert server.post(CLIP, {"Origin": "http://localhost:3001"}).status_code == 403


def test_a_key_guards_all_but_health(tones):
    with serving(tones, api_key="secret") as server:
        assert server.transcribe(CLIP, extra_headers={"Host": "asr.example"}).text
        with pytest.raises(openai.AuthenticationError) as caught:
            server.client.with_options(api_key="secre").models.list()
        assert caught.value.code == "invalid_api_key"
        assert server.post(CLIP, {"Authorization": "Bearer é".encode()}).status_code == 401
        assert [server.http.get(x).status_code for x in ("/metrics", "/health")] == [401, 200]
        with pytest.raises(InvalidStatus, match="401"):
            open_live(server)
        with open_live(server, subprotocols=["realtime", "openai-insecure-api-key.secret"]) as live:
            assert live.subprotocol == "realtime" and "session.created" in live.recv()


def test_the_command_refuses_mistakes(elocute_cli, tones_run, monkeypatch):
    def error_of(*arguments):
        status, _, error = elocute_cli("serve", *arguments)
        assert status == 1
        return error

    monkeypatch.setenv("ELOCUTE_API_KEY", " ")
    assert "needs an API key" in error_of(tones_run, "--host", "0.0.0.0", "--max-requests", 0)
    assert "--max-requests is 0" in error_of(tones_run, "--max-requests", 0)
    assert "is no origin" in error_of(tones_run, "--allow-origin", "*")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in error_of(tones_run, "--port", taken.getsockname()[1])
    assert "takes no prompt" in error_of(tones_run, "--port", 0, "--prompt", "a")
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert "elocute[serve]" in error_of(tones_run)


@pytest.mark.thorough
def test_sigterm_finishes_the_work_in_hand(tones_run):
    command = [sys.executable, "-m", "elocute", "serve", str(tones_run), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            url = line.split()[-1].removesuffix("/v1")
            with httpx.Client(base_url=url, trust_env=False) as http:
                server = Server(url, http, None, None)
                upload = server.begin_upload(WHOLE, FORM[:999])
                server.wait_for_active(1)
            process.send_signal(signal.SIGTERM)
            connections = psutil.Process(process.pid).net_connections
            wait_until(lambda: psutil.CONN_LISTEN not in [x.status for x in connections()])
            with upload:
                upload.sendall(FORM[999:])
                assert status_on(upload) == 200
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()
