"""Fine-tuning and decoding a Whisper with random weights. Each check prints a row of a table."""

import contextlib
import gc
import json
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

import elocute
from benchmarks.gpu.families import lower_loss_scale, train_step
from elocute.data.audio.recordings import recordings_of
from elocute.data.corpus.corpus import Corpus
from elocute.runtime.messages import only_errors
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import read_records

_RATE = 16_000
_UTTERANCES = 48
_TOKENS = 24  # random weights would never end a transcript
_STEPS = 6
_TOLERANCE = 0.03
_LIMITS = f"decode.max_tokens={_TOKENS}", "decode.guards=false", "optim.warmup_steps=0"
_ONE_BATCH = "train.activation_checkpointing=true", "data.valid_fraction=0", "data.batch_size=8"
# The rates are gentle, since there is no warm-up.
WAYS = {
    "LoRA, checkpointing": ("train.lora.rank=16", "optim.lr=1e-4"),
    "Adafactor, checkpointing": ("train.lora.rank=0", "optim.name=adafactor", "optim.lr=1e-3"),
}
Outcome = tuple[bool, str]  # whether it has passed, and what was seen


def first_utterances(corpus: Path, count: int, folder: Path) -> Path:
    """A manifest of them, in `folder`."""
    entries = [json.loads(x) for x in corpus.read_text("utf-8").splitlines()[:count]]
    for entry in entries:
        entry["audio_filepath"] = str(corpus.parent.resolve() / entry["audio_filepath"])
    manifest = folder / "few.jsonl"
    manifest.write_text("\n".join(map(json.dumps, entries)))
    return manifest


class Checks:
    def __init__(self, source: Path, corpus: Path, device: str, folder: Path) -> None:
        self._source = source
        self._device = device
        self._folder = folder
        self._run = folder / "tuned"
        manifest = first_utterances(corpus, _UTTERANCES, folder)
        self._audio = [example.audio for example in Corpus([manifest])]
        self._settings = f"model.init={source}", f"data.train={manifest}", *_LIMITS
        self._valid = f"data.valid={manifest}"
        self._first_losses: list[float] = []
        self._needs_lora = False

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Outcome]]]:
        yield "The encoder, against the CPU's", self.encoder
        yield "`finetune`, as it chooses", self.finetune
        yield "Decoding the tuned model", self.decode
        for way in WAYS:
            yield way, lambda way=way: self.learn_one_batch(way)

    def _samples(self, count: int) -> np.ndarray:
        return np.concatenate([x.read(_RATE) for x in recordings_of(self._audio[:count], _RATE)])

    @torch.no_grad()
    def encoder(self) -> Outcome:
        audio = torch.from_numpy(self._samples(1))[None]
        lengths = torch.tensor([audio.shape[1]])
        expected, actual = (
            elocute.load(self._source, device=device)(audio, lengths)[0].float().cpu()
            for device in ("cpu", self._device)
        )
        error = float((actual - expected).norm() / expected.norm())
        return error < _TOLERANCE, f"off by {error:.0e}"

    def finetune(self) -> Outcome:
        """The whole command: the baseline, the memory probe, some steps, validation and a save."""
        length = f"train.max_steps={_STEPS}", "train.log_every=1", f"train.device={self._device}"
        elocute.train("finetune", *self._settings, self._valid, *length, out=self._run)
        folder = RunFolder(self._run)
        records = read_records(folder.metrics)
        losses = [x["loss"] for x in records if x.get("loss") is not None]
        valid = [x["valid_loss"] for x in records if x.get("valid_loss") is not None]
        chosen = folder.jobs()[-1]["chosen"]
        self._needs_lora = "train.lora.rank" in chosen
        keys = "optim.name", "train.lora.rank", "train.activation_checkpointing"
        way = ", ".join(f"{key}={chosen[key]}" for key in keys if key in chosen) or "AdamW"
        seen = f"{way}; {len(losses)} of {_STEPS} steps taken; {len(valid)} validation(s)"
        return bool(folder.baseline() and losses and valid), seen

    def decode(self) -> Outcome:
        """Short clips and a long recording, with a beam and word times."""
        model = elocute.load(self._run, device=self._device)
        long = self._samples(_UTTERANCES)
        began = time.perf_counter()
        transcripts = elocute.transcribe(model, [*self._audio, long], vad=False)
        speed = 2 * len(long) / _RATE / (time.perf_counter() - began)
        scores = [score for x in transcripts[:-1] for _, score in x.alternatives]
        words = sum(len(x.words) for x in transcripts)
        has_passed = bool(scores and all(map(math.isfinite, scores)))
        return has_passed, f"{words:,} words; {speed:,.0f} audio s/s, at {_TOKENS} tokens a window"

    def learn_one_batch(self, way: str) -> Outcome:
        """Its loss must fall, and must start where it did for the other ways."""
        if self._needs_lora and "train.lora.rank=0" in WAYS[way]:
            return True, "left out, since only LoRA fits this GPU"
        settings = *self._settings, *_ONE_BATCH, *WAYS[way]
        step = train_step("finetune", *settings, device=self._device, folder=self._folder)
        lower_loss_scale(step)
        step.task.model.train()
        with contextlib.closing(step.batches(0)) as batches:
            batch = next(batches)
        values = [*step.run(batch).read, *step.read()]
        began = time.perf_counter()
        for _ in range(_STEPS):
            values += step.run(batch).read
        values += step.read()
        seconds = (time.perf_counter() - began) / _STEPS
        first, *later = (x.get("loss", math.nan) for x in values)
        self._first_losses.append(first)
        agrees = abs(first / self._first_losses[0] - 1) < _TOLERANCE
        seen = f"loss from {first:.4g} to {later[-1]:.4g}; {seconds:.2f} s a step"
        return agrees and later[-1] < first, seen


def report(source: Path, corpus: Path, device: str, folder: Path) -> bool:
    """A check that fails costs only itself."""
    print("| | | s | GiB |\n|---|---|--:|--:|")
    is_gpu = device == "cuda"
    all_passed = True
    for name, check in Checks(source, corpus, device, folder):
        gc.collect()
        if is_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        began = time.perf_counter()
        try:
            with only_errors():
                has_passed, seen = check()
        except (elocute.ElocuteError, RuntimeError) as error:
            has_passed, seen = False, str(error).splitlines()[0][:200]
        all_passed &= has_passed
        peak = torch.cuda.max_memory_allocated() if is_gpu else 0
        cells = name, seen if has_passed else f"FAILED: {seen}"
        cells += f"{time.perf_counter() - began:.0f}", f"{peak / 2**30:.1f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    return all_passed
