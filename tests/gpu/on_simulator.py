"""A script that works on the simulator, and writes down what `test_simulated` looks at."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import elocute
from benchmarks.gpu import families
from tests.gpu.simulator import GPU, aten, simulate_gpu


def steps_of(recipe, folder, *settings):
    """The last step is watched, since the first checks kernels and fills caches."""
    on_cpu, on_gpu = (
        families.train_step(*recipe, *settings, device=device, folder=folder)
        for device in ("cpu", "cuda")
    )
    steps = families.first_steps(on_gpu, 2)
    next(steps)
    GPU.forget()
    next(steps)
    seen = {"reads": [*GPU.reads], "slow_uploads": [*GPU.slow_uploads]}
    seen["flash"] = aten._flash_attention_backward in GPU.operators
    expected = [values for read in families.first_steps(on_cpu, 2) for values in read]
    return seen | {"difference": families.difference(next(steps), expected)}


def decoding(run, folder):
    """Transcripts on each device, and what the GPU's greedy search of them waited for."""
    audio = sorted(folder.glob("*.wav"))[:3]
    on_cpu, on_gpu = (elocute.load(run, device=device) for device in ("cpu", "cuda"))
    GPU.forget()
    seen = {"greedy": on_gpu.transcribe(audio), "reads": [*GPU.reads]}
    seen["beam"] = on_gpu.transcribe(audio, beam=2)
    seen["ctc"] = on_gpu.transcribe(audio, head="ctc", beam=2)
    return seen | {"expected": on_cpu.transcribe(audio)}


def whole_run(recipe, folder):
    """With validation, a save, a resume and a stream."""
    settings = (*recipe, "train.device=cuda", "data.valid_fraction=0.2", "train.max_steps=2")
    for _ in range(2):
        run = elocute.train(*settings, "train.job_steps=1", "data.cache=true", out=folder / "run")
    stream = elocute.load(run, device="cuda").stream()
    stream.accept(np.zeros(16_000, np.float32))
    return {"streamed": stream.finish(), "log": (run / "metrics.jsonl").read_text()}


def main(folder, tone_run, tones):
    warnings.filterwarnings("ignore", module="triton")
    warnings.filterwarnings("error", "elocute's loss kernels")
    torch.manual_seed(0)
    recipes = dict(families.recipes(families.write_inputs(folder)))
    simulate_gpu()
    seen = {name: steps_of(recipe, folder) for name, recipe in recipes.items()}
    halves = "train.gradient_accumulation_steps=2", "data.cache=true"
    seen["in halves"] = steps_of(recipes["Conformer transducer"], folder, *halves)
    seen["run"] = whole_run([*recipes["streaming Conformer"], "model.head=ctc"], folder)
    seen["decoding"] = decoding(tone_run, tones)
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
