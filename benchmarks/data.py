"""Reading corpora: long videos, offsets into them, and tar shards.

python -m benchmarks.data MANIFEST [videos] [offsets] [shards]
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import av
import lhotse
import numpy as np
import psutil
import torch
from lhotse.dataset import AudioSamples, DynamicBucketingSampler

import elocute
from elocute.data.audio.recordings import FileRecording
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader import in_order
from elocute.data.loader.batching import Request, load_batch
from elocute.runtime import workers

RATE = 16_000
BATCH_SECONDS = 200
COPIES = 20  # of the corpus, in the shards


def peak_mib(*arguments: object) -> float:
    command = [sys.executable, "-m", "elocute", *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return usage.ru_maxrss / 1024


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def write_aac(path: Path, corpus: Corpus, minutes: int) -> Path:
    """The corpus's speech over and over, in stereo at 44.1 kHz, as a phone records it."""
    rate = 44_100
    speech = np.concatenate([FileRecording.of(x).read(rate) for x in corpus.sample(40)])
    minute = np.tile(np.resize(speech, 60 * rate), (2, 1))
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate, options={"aac_coder": "fast"})
        for number in range(minutes):
            frame = av.AudioFrame.from_ndarray(minute, "fltp", "stereo")
            frame.sample_rate, frame.pts = rate, number * minute.shape[1]
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_manifest(path: Path, entries: Iterable[dict[str, object]]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(entry) + "\n" for entry in entries)
    return path


def videos(manifest: Path, folder: Path) -> None:
    model = elocute.train("conformer-tiny", "train.max_steps=1", data=manifest, out=folder / "run")
    corpus = Corpus([manifest])
    short, long = (
        peak_mib("transcribe", model, write_aac(folder / f"{minutes}.mp4", corpus, minutes))
        for minutes in (10, 100)
    )
    print(f"transcribe: {short:.0f} MiB for 10 minutes, {long:.0f} for 100: {long / short:.2f}")


def offsets(manifest: Path, folder: Path) -> None:
    audio = write_aac(folder / "a.m4a", Corpus([manifest]), 10)

    def seconds(count: int) -> float:
        segment = {"audio": str(audio), "text": "a", "duration": 5}
        entries = (segment | {"offset": 10 + 14 * number} for number in range(count))
        segments = write_manifest(folder / f"{count}.jsonl", entries)
        audio.touch()  # so that nothing is known of it
        return timed(lambda: elocute.check(segments))

    _, one, forty = map(seconds, (2, 1, 40))
    print(f"check: {one:.2f} s for one offset, {forty:.2f} for forty: {forty / one:.2f}")


def _our_feed(shards: Path) -> float:
    corpus = Corpus([shards], AudioDataConfig(batch_seconds=BATCH_SECONDS))
    sampler = in_order.InOrderSampler(corpus, seed=0)
    epoch = itertools.islice(sampler.batches(0), sampler.steps_per_epoch)
    samples = 0
    for _, indices in in_order.read_ahead(corpus, epoch):
        batch = load_batch([Request(x, []) for x in corpus.select(indices)], RATE, False)
        samples += int(batch.audio_lengths.sum())
    return samples / RATE


def _lhotses_feed(shards: Path) -> float:
    cuts = lhotse.CutSet.from_shar(in_dir=shards, shuffle_shards=True)
    bins = [4.0, 8.0, 12.0, 14.0, 15.0, 16.0, 20.0]  # given, so that it need not estimate them
    sampler = DynamicBucketingSampler(
        cuts, max_duration=BATCH_SECONDS, duration_bins=bins, shuffle=True
    )
    return sum(int(AudioSamples()(batch)[1].sum()) for batch in sampler) / RATE


def shards(manifest: Path, folder: Path) -> None:
    """Both read the same Shar archives of FLAC, from the page cache, on one thread."""
    torch.set_num_threads(1)
    cuts = []
    for number, example in enumerate(Corpus([manifest])):
        cut = lhotse.Recording.from_file(example.audio).to_cut()
        span = {"start": 0, "duration": cut.duration}
        cut.supervisions = [
            lhotse.SupervisionSegment(str(number), cut.recording_id, **span, text=example.text)
        ]
        cuts.append(cut)
    (shar := folder / "shar").mkdir()
    lhotse.CutSet.from_cuts(cuts).repeat(COPIES).to_shar(
        shar, {"recording": "flac"}, shard_size=500
    )
    size = sum(path.stat().st_size for path in shar.iterdir())

    workers.usable_cores = lambda: 1  # so that this process does all the reading
    for name in ("first", "second"):
        before = psutil.Process().io_counters().read_chars
        Corpus([shar], AudioDataConfig(batch_seconds=BATCH_SECONDS))
        share = (psutil.Process().io_counters().read_chars - before) / size
        print(f"the {name} rank reads {share:.2%} of {size / 1e6:.0f} MB to index them")
    rates = {}
    for feed in (_our_feed, _lhotses_feed) * 2:
        started = time.perf_counter()
        rates[feed] = feed(shar) / (time.perf_counter() - started)
    ours, theirs = rates.values()
    print(f"audio seconds a second: {ours:,.0f}, and Lhotse {theirs:,.0f}: {ours / theirs:.2f}")


def main() -> None:
    manifest, *chosen = sys.argv[1:]
    for measure in (videos, offsets, shards):
        if not chosen or measure.__name__ in chosen:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["ELOCUTE_CACHE"] = f"{folder}/cache"
                measure(Path(manifest), Path(folder))


if __name__ == "__main__":
    main()
