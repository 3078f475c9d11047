"""Corpora in a real S3 server, MinIO, behind a relay that drops connections."""

import contextlib
import os
import shutil
import socket
import socketserver
import subprocess
import threading
import time

import datasets
import pytest
import s3fs

import elocute
from elocute.data.audio.recordings import FileRecording
from elocute.data.corpus.corpus import Corpus
from elocute.io import urls
from elocute.runtime.errors import ElocuteError
from tests.corpora import SMALL_MODEL, entries_of, write_shards
from tests.engine.toy import final_files

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(not shutil.which("minio"), reason="needs the S3 server `minio` on PATH"),
]
KEY, SECRET = "tester", "not-a-secret"


class Relay(socketserver.ThreadingTCPServer):
    """Cuts a connection part of the way through every `period`th answer to a GET."""

    daemon_threads = True
    period = None
    gets = 0
    dropped = 0

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), None)
        self.server_port = server_port

    def finish_request(self, client, _):
        is_doomed = threading.Event()
        with socket.create_connection(("127.0.0.1", self.server_port)) as server:
            threading.Thread(target=self.ask, args=(client, server, is_doomed), daemon=True).start()
            with contextlib.suppress(OSError):
                while data := server.recv(2**16):
                    if is_doomed.is_set():
                        self.dropped += 1
                        return client.sendall(data[: len(data) * 9 // 10])
                    client.sendall(data)
        return None

    def ask(self, client, server, is_doomed):
        with contextlib.suppress(OSError):
            while data := client.recv(2**16):
                if data.startswith(b"GET") and b"list-type" not in data:
                    self.gets += 1
                    if self.period and self.gets % self.period == 0:
                        is_doomed.set()
                server.sendall(data)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
    environment = os.environ | quiet | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            client = s3fs.S3FileSystem(
                key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}"
            )
            for _ in range(100):
                with contextlib.suppress(Exception):
                    client.mkdir("speech")
                    break
                time.sleep(0.2)
            yield client, port
        finally:
            server.kill()


@pytest.fixture
def relay(store, tmp_path, monkeypatch):
    with Relay(store[1]) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_address[1]}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
        urls._file_system.cache_clear()
        s3fs.S3FileSystem.clear_instance_cache()
        yield relay
        relay.shutdown()


def heard(path):
    return [(x.text, FileRecording.of(x).read(16_000).tobytes()) for x in Corpus([path])]


def test_layouts_in_a_store(store, relay, manifest, tmp_path):
    client, _ = store
    rows = [
        {
            "audio": {"bytes": (manifest.parent / x["audio_filepath"]).read_bytes()},
            "text": x["text"],
        }
        for x in entries_of(manifest)
    ]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "a.parquet", batch_size=10)
    client.put(str(tmp_path / "a.parquet"), "speech/a.parquet")
    client.put(str(manifest.parent), "speech/files", recursive=True)
    client.put(
        str(write_shards(manifest, tmp_path / "s", 3, "tar.gz")), "speech/gz", recursive=True
    )
    relay.period = 23
    expected = heard(manifest)
    for name in ("a.parquet", "files/manifest.jsonl", "gz", "gz/*.gz", "gz/s-{00..02}.tar.gz"):
        assert heard(f"s3://speech/{name}") == expected
    assert relay.dropped
    client.put(
        str(write_shards(manifest, tmp_path / "t", 42, "tar.gz") / "s-00.tar.gz"), "speech/gz/"
    )
    assert heard("s3://speech/gz") == expected[:1] + expected[14:]
    client.rm("speech/gz/s-02.tar.gz")
    assert heard("s3://speech/gz") == expected[:1] + expected[14:28]
    relay.gets = 0
    assert (len(Corpus(["s3://speech/gz"])), relay.gets) == (15, 0)
    with pytest.raises(ElocuteError, match="s3://speech/none: there is no such file"):
        heard("s3://speech/none")


def test_wrong_credentials_are_named(relay, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(ElocuteError, match=r"s3://speech/a\.tar cannot be read .* credentials"):
        heard("s3://speech/a.tar")


def test_training_through_dropped_connections_resumes_exactly(store, relay, manifest, tmp_path):
    shards = write_shards(manifest, tmp_path / "s", 6)
    store[0].put(str(shards), "speech/shards", recursive=True)

    def train(name, shards, *more):
        settings = f"data.train={shards}", "data.in_order=true", "train.max_steps=30", *more
        return elocute.train("conformer-tiny", *SMALL_MODEL, *settings, out=tmp_path / name)

    expected = final_files(train("on disk", shards))
    relay.period = 19
    run = train("run", "s3://speech/shards", "train.job_steps=5", "data.workers=2")
    assert "s3://speech/shards" in (run / "config.yaml").read_text()
    elocute.cache(["downloads"], clear=True)
    relay.period, relay.gets, relay.dropped = 2, 0, 0
    assert final_files(train("run", "s3://speech/shards", "data.workers=2")) == expected
    assert relay.dropped >= 5
    assert relay.gets < 40  # two tries for each shard, and not for each of 100 examples
