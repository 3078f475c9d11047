"""The server: its throughput beside faster-whisper's, and how it bears a mixed load.

throughput. The `openai` client sends a corpus's files as they are, from one thread or from eight,
each of which sends its next file when it has its answer. The peer is the same model, converted,
in int8 behind a plain FastAPI route. It is run with a worker for each core and with one worker on
all cores, and the quicker counts. All have the language given, the same beam, and no timestamps.
They take turns, so that drift in the machine's speed falls on all of them. The peer pads each file
to 30 s, so it is given fewer, and each counts as a file of the corpus's mean length.

load. Bursts of good requests, in every format and with their own hot words, arrive together with
broken uploads, oversized ones and connections that are dropped. Each good one must get the answer
that it got when it was alone, or one that is nearer to it than to any other's: in int8, a batch's
size changes the rounding. The bursts are paced to use a given share of one core.
"""

import argparse
import base64
import contextlib
import dataclasses
import difflib
import functools
import io
import itertools
import operator
import random
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import psutil
import soundfile

CLIENTS = 8
FILES_A_ROUND = 48
FORMATS = ("json", "text", "srt", "vtt", "verbose_json", "stream")
FORM_START = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
FORM_END = b"\r\n--edge--\r\n"


class Server:
    """A process that prints its URL last on a line that starts with `Serving`."""

    def __init__(self, *command: object) -> None:
        arguments = [sys.executable, "-m", *map(str, command)]
        self.process = psutil.Popen(arguments, stderr=subprocess.PIPE, text=True)

    @functools.cached_property
    def client(self) -> openai.OpenAI:
        for line in self.process.stderr:
            if line.startswith("Serving"):
                return openai.OpenAI(base_url=line.split()[-1], api_key="none", max_retries=0)
            print(line, end="", file=sys.stderr)
        raise SystemExit("the server did not start")

    def transcribe(self, data: bytes, **fields):
        return self.client.audio.transcriptions.create(file=data, model="whisper-1", **fields)

    def close(self) -> None:
        self.process.terminate()
        print(self.process.communicate()[1], end="", file=sys.stderr)


def utterances(manifest: Path, count: int) -> list[tuple[bytes, float, str]]:
    """Each one's file, seconds and text."""
    from elocute.data.corpus.corpus import Corpus

    examples = Corpus([manifest]).sample(count)
    return [
        (Path(x.audio).read_bytes(), soundfile.info(x.audio).duration, x.text) for x in examples
    ]


def run_peer(folder: str, workers: int, threads: int, beam: int) -> None:
    import fastapi
    import faster_whisper

    from elocute.runtime.http import listen, run_app, url_of

    model = faster_whisper.WhisperModel(
        folder, "cpu", compute_type="int8", cpu_threads=threads, num_workers=workers
    )
    options = {"beam_size": beam, "temperature": 0, "without_timestamps": True, "language": "en"}
    app = fastapi.FastAPI()

    @app.post("/v1/audio/transcriptions")
    def transcribe(file: fastapi.UploadFile) -> dict[str, str]:
        return {"text": "".join(x.text for x in model.transcribe(file.file, **options)[0])}

    listener = listen("127.0.0.1", 0)
    print(f"Serving at {url_of(listener)}/v1", file=sys.stderr, flush=True)
    run_app(app, listener)


@dataclasses.dataclass
class Contender:
    name: str
    server: Server
    clients: int
    files: int  # in a round
    seconds: float = 0.0
    texts: list[str] = dataclasses.field(default_factory=list)

    def send(self, files: list[bytes]) -> list[str]:
        with ThreadPoolExecutor(self.clients) as pool:
            return [reply.text for reply in pool.map(self.server.transcribe, files)]

    def take_turn(self, files: list[bytes]) -> None:
        began = time.perf_counter()
        self.texts += self.send(files[: self.files])
        self.seconds += time.perf_counter() - began
        done = f"{len(self.texts)} files in {self.seconds:.1f} s"
        print(f"{self.name}, {self.clients} client(s): {done}", file=sys.stderr, flush=True)


def throughput(model: str, manifest: Path, converted: Path | None, beam: int, rounds: int) -> None:
    from elocute.runtime.machine import usable_cores

    files, durations, _ = zip(*utterances(manifest, rounds * FILES_A_ROUND), strict=True)
    cores = usable_cores()
    layouts = {(cores, 1), (1, cores)} if converted else ()
    with contextlib.ExitStack() as stack:

        def start(*command: object) -> Server:
            return stack.enter_context(contextlib.closing(Server(*command)))

        ours = start("elocute", "serve", model, "--port", 0, "--beam", beam, "--language", "en")
        contenders = [Contender("elocute", ours, count, FILES_A_ROUND) for count in (1, CLIENTS)]
        for workers, threads in layouts:
            peer = start("benchmarks.serving", "peer", converted, workers, threads, beam)
            name = f"faster-whisper, {workers} worker(s) of {threads} thread(s)"
            contenders.append(Contender(name, peer, CLIENTS, CLIENTS))
        for contender in contenders:  # to warm up
            contender.server.transcribe(files[0])
            contender.send(files[: contender.files // 4])
        for first, contender in itertools.product(range(rounds), contenders):
            contender.take_turn(files[first::rounds])
    rates = [len(x.texts) * statistics.mean(durations) / x.seconds for x in contenders]
    for contender, rate in zip(contenders, rates, strict=True):
        print(f"{contender.name}, {contender.clients} client(s): {rate:.1f} audio s/s")
    one, many, *peers = rates
    print(f"{CLIENTS} clients: {many / one:.2f} times one client")
    if peers:
        print(f"{CLIENTS} clients: {many / max(peers):.1f} times faster-whisper")
    same = sum(map(operator.eq, contenders[0].texts, contenders[1].texts))
    print(f"{same} of {len(files)} texts are the same for {CLIENTS} clients as for one")


def file_of(samples: np.ndarray, kind: str = "WAV") -> bytes:
    soundfile.write(file := io.BytesIO(), samples, 16_000, format=kind)
    return file.getvalue()


def answer(server: Server, data: bytes, kind: str, keywords: list[str]) -> str:
    if kind == "stream":
        *deltas, done = server.transcribe(data, stream=True, keywords=keywords)
        assert "".join(x.delta for x in deltas) == done.text
        return done.text
    reply = server.transcribe(data, response_format=kind, keywords=keywords)
    return reply if isinstance(reply, str) else reply.text


def live_answer(server: Server, samples: np.ndarray, leaves: bool = False) -> str:
    with server.client.realtime.connect(model="any") as live:
        settings = {"format": {"type": "audio/pcm", "rate": 16_000}}
        live.session.update(session={"type": "transcription", "audio": {"input": settings}})
        for block in np.array_split((samples * 32767).astype("<i2"), 20):
            live.input_audio_buffer.append(audio=base64.b64encode(block.tobytes()).decode())
        if leaves:
            live._connection.socket.shutdown(socket.SHUT_RDWR)
            return ""
        live.input_audio_buffer.commit()
        return next(x.transcript for x in live if x.type.endswith(".completed"))


def check_answer(request: Callable[[], str], alone: dict[Callable[[], str], str]) -> str:
    if (text := request()) == alone[request]:
        return "with the same answer as alone"
    nearest = difflib.get_close_matches(text, alone.values(), n=1, cutoff=0)
    assert nearest == [alone[request]], (text, alone[request])
    return "with nearly the same answer"


def faults(server: Server, samples: np.ndarray, long: bytes) -> dict[str, Callable[[], object]]:
    """Each raises unless it gets the status that it should."""
    url = httpx.URL(f"{server.client.base_url}audio/transcriptions")
    form_type = {"Content-Type": "multipart/form-data; boundary=edge"}
    http = httpx.Client(timeout=600, trust_env=False)

    def post(status: int, *parts: bytes, is_chunked: bool = False) -> None:
        content = iter(parts) if is_chunked else b"".join(parts)
        assert http.post(url, content=content, headers=form_type).status_code == status

    def drop(data: bytes, share: float, seconds: float) -> None:
        body = FORM_START + data + FORM_END
        head = f"POST {url.path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        head += f"Content-Type: {form_type['Content-Type']}\r\n\r\n"
        with socket.create_connection((url.host, url.port)) as connection:
            connection.sendall(head.encode() + body[: round(share * len(body))])
            time.sleep(seconds)

    def upload(status: int, data: bytes, **options: bool) -> Callable[[], None]:
        return functools.partial(post, status, FORM_START, data, FORM_END, **options)

    return {
        "not audio": upload(400, b"not audio " * 50_000),
        "a file cut short": upload(400, file_of(samples, "FLAC")[:5000]),
        "a form cut short": functools.partial(post, 400, FORM_START, long),
        "too large": upload(413, bytes(8 * 10**6)),
        "too large, chunked": upload(413, bytes(8 * 10**6), is_chunked=True),
        "too long": upload(413, file_of(np.zeros(600 * 16_000, np.int16), "FLAC")),
        "dropped while uploading": functools.partial(drop, long, 0.5, 0.05),
        "dropped while waiting": functools.partial(drop, file_of(samples), 1, 0.01),
        "dropped while decoding": functools.partial(drop, long, 1, 0.3),
        "a live session dropped": functools.partial(live_answer, server, samples, leaves=True),
    }


def bursts(server: Server, minutes: float, share: float) -> Iterator[int]:
    """Yields the minute before each burst. It waits so that both processes keep to their share."""
    processes = server.process, psutil.Process()

    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    began, used_before = time.monotonic(), used()
    while (seconds := time.monotonic() - began) < 60 * minutes:
        yield int(seconds // 60)
        time.sleep(max((used() - used_before) / share - (time.monotonic() - began), 0))


def load(model: str, manifest: Path, minutes: float, share: float) -> None:
    from elocute.data.audio.recordings import BytesRecording

    corpus, draw = utterances(manifest, 20), random.Random(0)
    samples = [BytesRecording("", data, None).read(16_000) for data, *_ in corpus]
    long = file_of(np.resize(np.concatenate(samples), 45 * 16_000))
    limits = "--max-upload-mb", 5, "--max-seconds", 300
    command = "elocute", "serve", model, "--port", 0, "--beam", 1, *limits
    with contextlib.closing(Server(*command)) as server, ThreadPoolExecutor(16) as pool:
        good = [functools.partial(answer, server, long, "stream", [])]
        good += [functools.partial(live_answer, server, x) for x in samples[-2:]]
        for number, (data, _, text) in enumerate(corpus[:-2]):
            keywords = text.split()[-2:] if number % 4 == 0 else []
            good.append(functools.partial(answer, server, data, FORMATS[number % 6], keywords))
        alone = {request: request() for request in good}
        bad = faults(server, samples[0], long)
        counts, memory = Counter(), defaultdict(list)
        for minute in bursts(server, minutes, share):
            sent = {pool.submit(bad[name]): name for name in draw.sample(sorted(bad), 4)}
            for request in draw.sample(good, 6):
                sent[pool.submit(check_answer, request, alone)] = "good"
            for result, name in sent.items():
                if error := result.exception():
                    name += f", FAILED with {error!r}"
                elif name == "good":
                    name += f", {result.result()}"
                counts[name] += 1
            memory[minute].append(server.process.memory_info().rss / 2**20)
        time.sleep(3)
        metrics = httpx.get(str(server.client.base_url.join("/metrics"))).text.splitlines()
    for name, count in sorted(counts.items()):
        print(f"{count:6,} {name}")
    print("MiB in each minute:", *(round(statistics.median(x)) for x in memory.values()))
    shown = "elocute_active_requests", "elocute_requests_total", "process_open_fds"
    print(*(line for line in metrics if line.startswith(shown)), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function in (throughput, load, run_peer):
        command = commands.add_parser(function.__name__.removeprefix("run_"))
        command.set_defaults(function=function)
        if function is run_peer:
            command.add_argument("folder")
            for name in ("workers", "threads", "beam"):
                command.add_argument(name, type=int)
            continue
        command.add_argument("model", help="a Whisper, tuned or as published")
        command.add_argument("manifest", type=Path, help="of short English utterances")
        if function is throughput:
            command.add_argument(
                "--converted", type=Path, help="its ctranslate2 export, for the peer"
            )
            command.add_argument("--beam", type=int, default=1)
            command.add_argument("--rounds", type=int, default=2)
        else:
            command.add_argument("--minutes", type=float, default=10)
            command.add_argument("--share", type=float, default=0.4, help="of one core")
    flags = vars(parser.parse_args())
    flags.pop("function")(**flags)
