"""Pins a release: stores tiny runs that it wrote, and records what it makes of them.

To pin a new release, check out its commit, and leave the older releases' folders as they are:

1. Rewrite `RUNS` below, with a run for whatever the release has added to run folders or changed.
2. `python -m tests.released.pin runs vX.Y.Z` writes `data/`, `runs/` and `expected/` in the new
   folder `tests/released/vX.Y.Z/`.
3. Write a `program.py` there that uses all that the release has made public.
4. `python -m tests.released.pin program vX.Y.Z` writes what it prints to `program.txt`.
5. Look through the new files for traces of your machine, and commit them. The tests need no
   change: they take every `v*` folder.

Each run is stopped after four of its few steps: over many more, the rounding of two CPUs would
drift apart. So those that need to have learnt something start from a longer run, which is not kept.
"""

import argparse
import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch

from tests.released import material, stored

SHORT = "train.eval_every=4 train.log_every=1 checkpoint.keep_last=1 train.precision=fp32"
STEPS = "train.max_steps=8"
TIMED = "train.minutes=30 train.max_epochs=2"  # the epochs end it, on any machine
SPEECH = "data.train=data/train.jsonl data.valid=data/valid.jsonl data.batch_size=4"
SPELT = "data.train=data/spelt-train.jsonl data.valid=data/spelt-valid.jsonl data.batch_size=4"
CONFORMER = (
    "model.encoder.blocks=1 model.encoder.width=16 model.encoder.heads=2 model.encoder.expansion=2 "
    "model.encoder.subsampling_channels=4 model.encoder.kernel_size=5 train.ema_decay=0 "
    "features.mel_bins=16 augment.frequency_width=2"
)
JOINER = "model.head.predictor.width=8 model.head.joiner.width=8"
# torch draws the dropout masks of attention and of LSTMs in another way on another kind of CPU.
NO_DROPOUT = "model.dropout=0"
TEXT = "data.batch_size=8 data.max_length=24 optim.lr=1e-2 model.bert.attention_dropout=0"
LESSONS = (
    "train.max_steps=500 train.eval_every=0 train.log_every=100 train.ema_decay=0 optim.name=adamw "
    "optim.lr=1e-2 optim.schedule=cosine optim.warmup_steps=30 train.precision=fp32 "
    "augment.frequency_masks=0 augment.time_masks=0 model.dropout=0 train.device=cpu"
)
NO_WINDOWS = " ".join(f"model.head.windows.{x}=0" for x in ("padded", "joined"))

# The commands that make what the runs start from.
SOURCES = (
    f"train conformer-tiny model.head=ctc {SPEECH} {CONFORMER} {LESSONS} --out sources/ctc",
    f"train conformer-tiny {SPEECH} {CONFORMER} {JOINER} {LESSONS} --out sources/transducer",
    f"train conformer-tiny model.head=attention model.head.blocks=1 model.head.heads=2 {SPEECH} "
    f"{CONFORMER} {LESSONS} --out sources/attention",
    f"train fastconformer-tiny {SPEECH} {CONFORMER} {JOINER} {LESSONS} --out sources/tdt",
    "export sources/tdt --format nemo --out sources/parakeet",
    f"train finetune model.init=sources/random-whisper {SPELT} {LESSONS} {NO_WINDOWS} "
    "decode.language=en train.freeze=[] optim.lr_factors=[] train.max_steps=1000 "
    "data.batch_size=8 optim.lr=5e-3 --out sources/whisper",
)


class Run(NamedTuple):
    kind: str  # a key of `stored.PROBES`
    command: str
    length: str = STEPS
    tasks: tuple = (None,)


RUNS = {
    "whisper": Run(
        "whisper",
        f"train finetune model.init=sources/whisper {SPELT} optim.lr=1e-4 "
        "model.head.windows.padded=0.1 model.head.windows.joined=0.1",
    ),
    "whisper-lora": Run(
        "whisper",
        f"train finetune model.init=sources/whisper {SPELT} train.lora.rank=2 optim.lr=1e-3 "
        "decode.guards=false",
    ),
    "parakeet": Run(
        "recogniser",
        f"train finetune model.init=sources/parakeet/model.nemo {SPEECH} {NO_DROPOUT}",
    ),
    "wav2vec2": Run(
        "recogniser", f"train finetune model.init=sources/wav2vec2 {SPEECH} {NO_DROPOUT}"
    ),
    "timed-ctc": Run(
        "recogniser",
        f"train conformer-tiny model.head=ctc model.init=sources/ctc {SPEECH} {CONFORMER}",
        length=TIMED,
    ),
    "transducer": Run(
        "recogniser", f"train conformer-tiny model.init=sources/transducer {SPEECH} {CONFORMER}"
    ),
    "attention": Run(
        "recogniser",
        f"train conformer-tiny model.head=attention model.init=sources/attention {SPEECH} "
        f"{CONFORMER} {NO_DROPOUT}",
    ),
    "sounds": Run(
        "audio classifier",
        "train audio-classifier model.init=sources/random-whisper data.train=data/sounds "
        "data.valid_fraction=0.25 data.batch_size=4",
    ),
    "bert": Run(
        "language model",
        "train bert-tiny model.init=sources/bert data.train=data/stories.txt "
        f"data.valid=data/held-out.txt {TEXT}",
    ),
    "several-labels": Run(
        "classifier of several labels",
        "train text-classifier data.train=data/lists.csv data.valid_fraction=0.2 "
        "data.batch_size=8 optim.lr=2e-2",
    ),
    "pairs-lora": Run(
        "scorer of pairs",
        "train text-classifier model.init=sources/xlm-roberta data.train=data/pairs.csv "
        f"data.valid_fraction=0.2 {TEXT} train.lora.rank=2",
    ),
    "tagger": Run(
        "tagger",
        "train text-tagger model.init=sources/roberta data.train=data/animals.conll "
        f"data.valid=data/animals.conll {TEXT}",
    ),
    "punctuator": Run(
        "punctuator",
        "train punctuation model.init=sources/mobilebert data.train=data/prose.txt "
        f"data.valid=data/prose.txt {TEXT}",
    ),
    "answerer": Run(
        "answerer",
        "train question-answering model.init=sources/distilbert data.train=data/questions.jsonl "
        f"data.valid=data/questions.jsonl {TEXT}",
    ),
    "exported": Run("recogniser", "export runs/timed-ctc --format elocute"),
}

# The commands that leave results in a run, and a label journal beside its manifest.
AFTERWARDS = (
    "eval runs/timed-ctc --data data/scored.jsonl --by speaker --details data/details.jsonl",
    "compare runs/timed-ctc runs/parakeet --data data/scored.jsonl --by speaker",
    "label runs/timed-ctc data/sounds/do data/sounds/re --no-vad --out data/labels.jsonl",
    "lm data/train.jsonl --model runs/timed-ctc --order 2 --out data/tones.arpa",
)


def write_run(name, run):
    """Gives the command that goes on to its end, if there is one."""
    out = ["--out", f"runs/{name}"]
    if not run.command.startswith("train"):
        stored.run_command(*run.command.split(), *out)
        return None
    command = f"{run.command} {run.length} {SHORT} train.device=cpu".split()
    stored.run_command(*command, "train.job_steps=4", *out)
    assert len(list(Path(out[1]).glob("checkpoints/step-*"))) == 1
    return [*command, *out]


def without_timings(record):
    return {key: 1.0 if stored.is_timing(key) else value for key, value in record.items()}


def forget_the_machine(run):
    record = json.loads((run / "run.json").read_text())
    for job in record["jobs"]:
        job["command"] = ["elocute"]
        job["config_files"] = [Path(file).name for file in job["config_files"]]
        job["git"] = None
        job["platform"] = "Linux"
    (run / "run.json").write_text(json.dumps(record, indent=2) + "\n")
    log = run / "metrics.jsonl"
    lines = map(without_timings, stored.read_lines(log))
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (path,) = run.glob("checkpoints/*/state.json")
    state = json.loads(path.read_text())
    state["position"] = without_timings(state["position"])
    state["saver"]["saved_at"] = [[step, 1.0] for step, _ in state["saver"]["saved_at"]]
    path.write_text(json.dumps(state))


def nudge_weights(root):
    """By more than another CPU's rounding would."""
    generator = torch.Generator().manual_seed(0)
    for path in sorted(root.glob("runs/*/checkpoints/*/*.safetensors")):
        tensors = safetensors.torch.load(path.read_bytes())
        for name in sorted(tensors):
            if tensors[name].is_floating_point() and not path.name.startswith("optimizer"):
                noise = torch.randn(tensors[name].shape, generator=generator)
                tensors[name] = tensors[name] * (1 + 3e-6 * noise)
        path.write_bytes(safetensors.torch.save(tensors))
    stored.renew_checksums(root)


@contextlib.contextmanager
def work_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["ELOCUTE_CACHE"] = str(Path.cwd() / "cache")
        yield Path.cwd()


def observe(release, name, command, nudged=False):
    with work_folder() as root:
        stored.unpack(release, root)
        if nudged:
            nudge_weights(root)
        run = Path("runs", name)
        models = [
            {
                "task": task,
                "kind": RUNS[name].kind,
                "names": stored.names_in(run, task),
                "outputs": stored.infer(run, RUNS[name].kind, task),
            }
            for task in RUNS[name].tasks
        ]
        if not command:
            return {"models": models}
        return {"command": command, "metrics": stored.resume(run, command), "models": models}


def to_json(value, indent=""):
    """With six digits to a number, and a line for each row of numbers."""
    inner = indent + " "
    if isinstance(value, dict):
        items = (f"{inner}{json.dumps(key)}: {to_json(x, inner)}" for key, x in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and all(isinstance(x, int | float) for x in value):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + to_json(x, inner) for x in value) + f"\n{indent}]"
    return json.dumps(float(f"{value:.6g}") if isinstance(value, float) else value)


def pin_runs(release):
    if (release / "runs").exists():
        raise SystemExit(f"{release} is pinned already, and a pin is never renewed")
    with work_folder() as root:
        material.write_data(root / "data")
        stored.set_times(root / "data")
        material.write_random_models(root / "sources")
        for command in SOURCES:
            stored.run_command(*command.split())
        commands = {name: write_run(name, run) for name, run in RUNS.items()}
        for command in AFTERWARDS:
            stored.run_command(*command.split())
        for lock in root.rglob("*.lock"):
            lock.unlink()
        for name in filter(commands.get, RUNS):  # an export names no machine
            forget_the_machine(root / "runs" / name)
        for part in ("data", "runs"):
            stored.replace_text(root / part, str(root), stored.ROOT)
            stored.renew_checksums(root / part)
            shutil.copytree(root / part, release / part)
    (release / "expected").mkdir()
    fragile = []
    for name, command in commands.items():
        expected = observe(release, name, command)
        (release / "expected" / f"{name}.json").write_text(to_json(expected) + "\n")
        fragile += stored.differences(expected, observe(release, name, command, nudged=True), name)
    if fragile:
        raise SystemExit("\n".join(["These rest on a near-tie; alter their runs:", *fragile]))


def pin_program(release):
    with work_folder() as root:
        stored.unpack(release, root)
        (release / "program.txt").write_text(stored.run_program(release, root))


if __name__ == "__main__":
    steps = {"runs": pin_runs, "program": pin_program}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", help="such as v0.2.0")
    arguments = parser.parse_args()
    steps[arguments.step](Path(__file__).resolve().parent / arguments.folder)
