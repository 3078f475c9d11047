"""The real server in a thread, on a port of its own, and ways to talk to it."""

import contextlib
import io
import socket
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPResponse

import httpx
import openai
import soundfile
from prometheus_client.parser import text_string_to_metric_families

from elocute.api.serve import serve

PATH = "/v1/audio/transcriptions"
FORM_TYPE = "multipart/form-data; boundary=edge"
FORM_START = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
FORM_END = b"\r\n--edge--\r\n"


def file_of(samples, rate=16_000, kind="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass
class Server:
    url: str
    http: httpx.Client
    client: openai.OpenAI
    stop: threading.Event

    def transcribe(self, data, **fields):
        file = data if isinstance(data, tuple) else ("clip.wav", data)
        return self.client.audio.transcriptions.create(file=file, model="whisper-1", **fields)

    def post(self, data, headers=None, **fields):
        return self.http.post(PATH, files={"file": ("a.wav", data)}, data=fields, headers=headers)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (x for family in families for x in family.samples if x.name == name)
        return sum(x.value for x in samples if labels.items() <= x.labels.items())

    def wait_for_active(self, count):
        wait_until(lambda: self.metric("elocute_active_requests") == count)

    def begin_upload(self, length_header, body):
        """A connection that has sent the headers and this much."""
        connection = socket.create_connection(("127.0.0.1", httpx.URL(self.url).port), 60)
        head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {FORM_TYPE}\r\n"
        connection.sendall(f"{head}{length_header}\r\n\r\n".encode() + body)
        return connection


def status_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


@contextlib.contextmanager
def serving(model, **arguments):
    ready, stop = Future(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(serve, model, port=0, on_ready=ready.set_result, stop=stop, **arguments)
        try:
            wait_until(lambda: ready.done() or ended.done())
            url = ready.result() if ready.done() else ended.result()
            key = arguments.get("api_key", "any")
            plain = {"trust_env": False, "verify": False}  # no proxy, and no certificates to load
            client = openai.OpenAI(
                base_url=f"{url}/v1",
                api_key=key,
                max_retries=0,
                http_client=openai.DefaultHttpxClient(**plain),
            )
            with httpx.Client(base_url=url, timeout=60, **plain) as http, client:
                yield Server(url, http, client, stop)
        finally:
            stop.set()
    ended.result()
