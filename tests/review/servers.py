"""The review server, in a thread or in a process of its own."""

import contextlib
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

import elocute


class Page:
    """Asks the server what the page does."""

    def __init__(self, address):
        self.address = address
        self.origin, secret = address.split("/#")
        headers = {"Authorization": f"Bearer {secret}"}
        self.http = httpx.Client(
            base_url=self.origin, headers=headers, trust_env=False, verify=False, timeout=60
        )

    def rows(self, **query):
        return self.http.get("/api/utterances", params=query).json()["rows"]

    def audio(self, row):
        return self.http.get(f"/api/utterances/{row['id']}/audio")

    def send(self, row, action, text=""):
        edit = {"action": action, "text": text, "revision": row["revision"]}
        return self.http.put(f"/api/utterances/{row['id']}", json=edit)

    def decide(self, row, action, text=None):
        response = self.send(row, action, row["text"] if text is None else text)
        return response.raise_for_status().json()["row"]


@contextlib.contextmanager
def reviewing(manifest, **options):
    ready, stop = queue.Queue(), threading.Event()
    with ThreadPoolExecutor() as threads:
        options = {"port": 0, "on_ready": ready.put, "stop": stop} | options
        server = threads.submit(elocute.review, manifest, **options)
        server.add_done_callback(lambda _: ready.put(None))
        try:
            page = Page(ready.get() or server.result())
            with page.http:
                yield page
        finally:
            stop.set()


@contextlib.contextmanager
def review_process(manifest, port=0):
    """It is killed at the end."""
    command = [sys.executable, "-m", "elocute", "review", str(manifest), "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if line.startswith("http"))
            page = Page(address.strip())
            with page.http:
                yield page
        finally:
            process.kill()
