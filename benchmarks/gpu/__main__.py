"""Checks training on this GPU and times it, in under ten minutes. It writes Markdown.

Each part has a process and a time limit of its own, so one that fails costs only itself. The
checks come first, and the timings get the time that is left.

- LSTM: that an LSTM keeps a small gradient under bf16, and what torch's own does.
- Kernels: the self-checks, the kernels in use, and Adafactor beside torch's.
- Whisper: a model of large-v3's size with random weights, through `finetune`, decoding, LoRA and
  Adafactor. It needs about 25 GB of disk.
- Agreement: three steps of a small model of each family, against the CPU's losses and gradients.
- Decoding: every search of each family. In fp32, nine in ten results must be the CPU's.
- Learning: 1,500 steps of `conformer-mini` on Mboshi. It passes at a CER under 35%.
- Memory: a step and a validation that run out must split their batches, with the same results.
- Peers: a Whisper of whisper-small's size, beside faster-whisper, `transformers` and
  `Seq2SeqTrainer` where they are installed.
- The loss, Whole steps and TDT: times beside torchaudio's and `transformers`'. The share of the
  peak counts the FLOPs of a step that skips nothing.

On a Mac it runs Agreement, Decoding and Learning.
"""

import argparse
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

import elocute
from benchmarks import parakeet
from benchmarks.gpu import (
    families,
    kernels,
    memory,
    peers,
    random_whisper,
    searches,
    steps,
    whisper,
)
from elocute.engine.step.precision import choose_dtype
from elocute.runtime.devices import choose_device, has_bfloat16
from elocute.runtime.messages import only_errors
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import read_records

_ALL_SECONDS = 570
_LEARNING_STEPS = 1500
_LEARNT_CER = 0.35
_SAME_SHARE = 0.9  # a near tie may fall either way
_TOLERANCES = {"fp32": 5e-3, "auto": 0.1}  # cuDNN uses TF32 even in fp32
# The same code on a model and on batches that a CPU can manage.
_REHEARSAL = ("model.encoder.blocks=2", "model.encoder.subsampling_channels=8")
_REHEARSAL += ("data.batch_seconds=20", "data.valid_max=16")


class Options(argparse.Namespace):
    mboshi: Path
    rehearse: bool
    folder: Path
    part: list[str] | None
    is_child: bool

    @property
    def device(self) -> str:
        return "cpu" if self.rehearse else choose_device("auto").type

    @property
    def recipe(self) -> tuple[str, ...]:
        return "conformer-s", "data.batch_seconds=400", *self._shared

    @property
    def learning_recipe(self) -> tuple[str, ...]:
        """One that learns from four hours of speech within minutes."""
        return "conformer-mini", f"train.device={self.device}", *self._shared

    @property
    def _shared(self) -> tuple[str, ...]:
        return f"data.train={self.mboshi / 'train.jsonl'}", *(_REHEARSAL if self.rehearse else ())


def machine(options: Options) -> bool:
    name = torch.cuda.get_device_name() if options.device == "cuda" else platform.platform()
    print(f"{name}; torch {torch.__version__}; elocute {elocute.__version__}")
    return True


def agreement(options: Options) -> bool:
    print("The greatest relative difference from the CPU, in three steps' losses and gradients.\n")
    print("| family | fp32 | auto |\n|---|--:|--:|")
    agrees = True

    def values(recipe: list[str], device: str, precision: str) -> list[dict[str, float]]:
        setting = f"train.precision={precision}"
        step = families.train_step(*recipe, setting, device=device, folder=options.folder)
        return [x for read in families.first_steps(step) for x in read]

    for name, recipe in families.recipes(families.write_inputs(options.folder)):
        expected = values(recipe, "cpu", "fp32")
        cells = []
        for precision, tolerance in _TOLERANCES.items():
            error = families.difference(values(recipe, options.device, precision), expected)
            agrees &= error < tolerance
            cells.append(f"{error:.0e}{'' if error < tolerance else ' (too much)'}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return agrees


def decoding(options: Options) -> bool:
    print("Greedy and beam searches with word times, hot words and a language model, in fp32.\n")
    print("| family | as on the CPU |\n|---|--:|")
    agrees = True
    for name, recipe in families.recipes(families.write_inputs(options.folder)):
        if name in families.RECOGNISERS:
            run = options.folder / "decoding" / name
            same, count = searches.agreeing(recipe, options.device, options.folder, run)
            agrees &= same >= _SAME_SHARE * count
            print(f"| {name} | {same} of {count} |", flush=True)
    return agrees


def recurrent(options: Options) -> bool:
    if not (options.rehearse or has_bfloat16(torch.device("cuda"))):
        print("This GPU has no bf16.")
        return True
    print("Under bf16. A gradient of 1e-8 is lost if the layer runs in fp16.\n")
    print("| LSTM | output | the gradient's error |\n|---|---|--:|")
    errors = families.lstm_gradient_errors(options.device)
    for name, (dtype, error) in errors.items():
        print(f"| {name} | {dtype} | {error:.0e} |")
    dtype, error = errors["elocute"]
    return dtype == torch.float32 and error < _TOLERANCES["auto"]


def checked_kernels(options: Options) -> bool:
    device = torch.device(options.device)
    all_passed = kernels.self_checks(device)
    sizes = random_whisper.SMALLEST if options.rehearse else random_whisper.SMALL
    print()
    return kernels.adafactor(device, sizes) and all_passed


def little_memory(options: Options) -> bool:
    if options.rehearse:
        print("A CPU's memory cannot be limited. The tests run this part on a simulated GPU.")
        return True
    print("| | failed allocations | difference |\n|---|--:|--:|")
    results = memory.in_little_memory((*options.recipe, "data.valid_fraction=0.1"), options.folder)
    for name, (failures, difference) in results.items():
        print(f"| {name} | {failures} | {difference:.0e} |")
    return all(x.failures and x.difference < _TOLERANCES["auto"] for x in results.values())


def beside_peers(options: Options) -> bool:
    sizes, count = (random_whisper.SMALLEST, 4) if options.rehearse else (random_whisper.SMALL, 64)
    print(f"A Whisper of width {sizes.width} with random weights, on {count} utterances.\n")
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch, only_errors():
        folder = Path(scratch)
        source = random_whisper.write_whisper(folder / "source", sizes, options.device)
        race = peers.Race(source, options.mboshi / "train.jsonl", count, options.device, folder)
        peers.report(race, options.device)
    return True


def large_whisper(options: Options) -> bool:
    sizes = random_whisper.SMALLEST if options.rehearse else random_whisper.LARGE_V3
    print(f"Random weights: {sizes.blocks} + {sizes.blocks} blocks of width {sizes.width:,}.\n")
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:  # over 20 GB
        folder = Path(scratch)
        source = random_whisper.write_whisper(folder / "source", sizes, options.device)
        return whisper.report(source, options.mboshi / "train.jsonl", options.device, folder)


def learning(options: Options) -> bool:
    length = f"train.max_steps={10 if options.rehearse else _LEARNING_STEPS}"
    with only_errors():
        run = elocute.train(*options.learning_recipe, length, out=options.folder / "run")
    records = read_records(RunFolder(run).metrics)
    rate = [x["audio_seconds_per_second"] for x in records if "lr" in x][-1]
    last = [x for x in records if "valid_cer" in x][-1]
    print(f"`conformer-mini` on Mboshi: {last['step']:,} steps, at last {rate:,.0f} audio seconds")
    print(f"a second with loading. Its CER on validation data is {last['valid_cer']:.1%}.")
    return options.rehearse or last["valid_cer"] < _LEARNT_CER


def loss(options: Options) -> bool:
    shape = "tiny" if options.rehearse else "gpu"
    names = "floor", "elocute", "torchaudio, by utterance", "pruned: elocute"
    command = [sys.executable, "-m", "benchmarks.loss", "--shapes", shape, "--rounds", "3"]
    return subprocess.run([*command, "--only", *names]).returncode == 0


def whole_steps(options: Options) -> bool:
    device = torch.device(options.device)
    peak = steps.peak_flops(device, choose_dtype("auto", device))
    print("Of `conformer-s` with random weights, for which the loss can skip the least.")
    print(f"The peak, a large matrix product's, is {peak / 1e12:.3g} TFLOP/s.\n")
    print("| | audio s/s | MiB | share of peak | warm-up s |\n|---|--:|--:|--:|--:|")
    for name in steps.CONTENDERS:
        count = 2 if options.rehearse else 20
        try:
            x = steps.measure(name, options.recipe, options.device, options.folder, count)
        except (ImportError, RuntimeError) as error:
            if name != steps.PLAIN:
                raise
            print(f"| {name} | failed: {str(error).splitlines()[0][:80]} | | | |")
            continue
        cells = f"{x.audio_seconds_per_second:,.0f}", f"{x.peak_bytes / 2**20:,.0f}"
        cells += f"{x.flops_per_second / peak:.1%}", f"{x.warm_up_seconds:.0f}"
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return True


def tdt(options: Options) -> bool:
    device, corpus = options.device, options.mboshi / "train.jsonl"
    sizes = (16, 64) if options.rehearse else ()
    parakeet.compare("The loss", parakeet.losses(device, *sizes), device, rounds=3)
    small = (*_REHEARSAL, "model.encoder.width=32") if options.rehearse else ()
    steps = parakeet.steps(corpus, device, options.folder, "data.batch_seconds=400", *small)
    parakeet.compare("A step of `fastconformer`", steps, device, rounds=3)
    if not RunFolder(source := options.folder / "run").checkpoints.steps():
        return True
    length = f"train.max_steps={2 if options.rehearse else 300}"
    settings = f"model.init={source}", "model.aux_heads.tdt.weight=1", length
    with only_errors():
        run = elocute.train(*options.learning_recipe, *settings, out=options.folder / "tdt")
    greedy = parakeet.searches(run, corpus, device, 2 if options.rehearse else 32, is_large=False)
    parakeet.compare("Greedy search", greedy, device, rounds=3)
    return True


class Part(NamedTuple):
    run: Callable[[Options], bool]
    seconds: int
    is_timing: bool = False  # it is no failure if time runs out
    suits_mac: bool = False


PARTS = {
    "Machine": Part(machine, 30, suits_mac=True),
    "LSTM": Part(recurrent, 30),
    "Kernels": Part(checked_kernels, 90),
    "Whisper": Part(large_whisper, 300),
    "Agreement": Part(agreement, 240, suits_mac=True),
    "Decoding": Part(decoding, 120, suits_mac=True),
    "Learning": Part(learning, 180, suits_mac=True),
    "Memory": Part(little_memory, 60),
    "Peers": Part(beside_peers, 150, is_timing=True),
    "The loss": Part(loss, 90, is_timing=True),
    "Whole steps": Part(whole_steps, 240, is_timing=True),
    "TDT": Part(tdt, 180, is_timing=True),
}


def _has_passed(name: str, options: Options, seconds_left: float) -> bool:
    print(f"\n## {name}\n", flush=True)
    command = [
        sys.executable,
        "-m",
        "benchmarks.gpu",
        str(options.mboshi),
        "--is-child",
        "--part",
        name,
    ]
    command += ["--rehearse"] if options.rehearse else []
    limit = None if options.rehearse or options.part else min(PARTS[name].seconds, seconds_left)
    try:
        return not subprocess.run([*command, "--folder", options.folder], timeout=limit).returncode
    except subprocess.TimeoutExpired:
        print(f"\nStopped after {limit:.0f} s. With --part '{name}' it has no time limit.")
        return PARTS[name].is_timing


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("mboshi", type=Path, help="a folder with train.jsonl")
    parser.add_argument("--rehearse", action="store_true", help="in small, on the CPU")
    parser.add_argument("--part", nargs="+", choices=list(PARTS), help="only these, with no limit")
    parser.add_argument("--is-child", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help="keep the run and other files here")
    options = parser.parse_args(namespace=Options())
    if options.device == "cpu" and not options.rehearse:
        sys.exit("There is no GPU here; `make gpu-rehearsal` runs the report on the CPU.")
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        options.folder.mkdir(parents=True, exist_ok=True)
        names = options.part or [x for x in PARTS if PARTS[x].suits_mac or options.device != "mps"]
        if options.is_child:
            sys.exit(not PARTS[names[0]].run(options))
        end = time.monotonic() + _ALL_SECONDS
        failed = [x for x in names if not _has_passed(x, options, max(end - time.monotonic(), 0))]
    sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
