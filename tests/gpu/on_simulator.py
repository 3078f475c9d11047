"""A script that works on the simulator, and writes down what `test_simulated` looks at."""

import gc
import itertools
import json
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import elocute
from benchmarks.gpu import families, memory
from elocute.data.tokenizers.characters import Characters
from elocute.engine.step.memory import fit_in_memory
from elocute.nn import cuda_graphs
from elocute.run import starting
from elocute.speech.heads.autoregressive import state as decoder_state
from elocute.speech.heads.autoregressive.head import AttentionConfig
from elocute.speech.heads.autoregressive.search import Searcher
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.hot_words import HotWords
from elocute.speech.search.options import DecodeConfig
from tests.gpu.simulator import A100, GPU, HOPPER, T4, aten, simulate_gpu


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


def attention_on_hopper(recipes, whisper, folder):
    """In a step whose blocks are computed again, and in a search."""
    GPU.become(HOPPER)
    GPU.forget()
    settings = "model.head=ctc", "train.activation_checkpointing=true"
    recipe = *recipes["streaming Conformer"], *settings
    list(families.first_steps(families.train_step(*recipe, device="cuda", folder=folder), 1))
    seen = {"training": [*GPU.attentions]}
    GPU.forget()
    elocute.load(whisper, device="cuda").transcribe([folder / "0.wav"])
    return seen | {"search": [*GPU.attentions], "is_back": torch.backends.cuda.cudnn_sdp_enabled()}


def waits_in_searches(whisper, folder):
    """For each width of beam, the decoder's steps and the times that the host waited."""
    GPU.become(A100)
    model = elocute.load(whisper, device="cuda")
    steps = []
    model.head().decoder.norm.register_forward_hook(lambda *_: steps.append(len(GPU.reads)))
    seen = []
    for beam in (1, 2):
        steps.clear()
        GPU.forget()
        model.transcribe([folder / "0.wav", folder / "1.wav"], beam=beam, max_tokens=16)
        waits = len(set(steps)) + sum("autoregressive" in x for x in GPU.slow_uploads)
        seen.append({"steps": len(steps), "waits": waits})
    return seen


def searches_through_graphs():
    """What each device finds, while the cache grows and the utterances end at different times."""
    GPU.become(A100)
    torch.manual_seed(0)
    head = AttentionConfig(kind="attention", blocks=1, heads=2, positions=30)
    head = head.build(16, Characters("abcdef", has_unknown=False), 0.0).eval()
    head.prompt_format.suppressed = [head.prompt_format.end]
    frames, lengths = 3 * torch.randn(3, 9, 16), torch.tensor([9, 4, 6])
    prompts = [[0] * 20, [0], [0] * 10]  # which leave room for 10, 29 and 20 tokens
    seen, replays = {}, GPU.replays
    for device in ("cpu", "cuda"):
        head.to(device)
        found = seen[device] = []
        for beam in (1, 3):
            state = head.decoder.start(frames.to(device), lengths.to(device))
            config, place = DecodeConfig(beam=beam, guards=False), torch.empty(0).to(device).device
            searcher = Searcher(head.decoder, state, head.prompt_format, prompts, config, place)
            with torch.no_grad(), mock.patch.object(decoder_state, "_CACHED_TOKENS", 3):
                fusion = Fusion(HotWords([], 7, place))
                beams = searcher.beam(fusion) if beam > 1 else [searcher.greedy()]
            found += [x for candidates in beams for x in candidates]
    return seen | {"replays": GPU.replays - replays}


def captures():
    """Whether a first graph is used: a sound one, one that waits, and one that is wrong."""
    calls = itertools.count(1)
    functions = lambda x: 2 * x, lambda x: x * x.sum().item(), lambda x: x * next(calls)
    seen = []
    for function in functions:
        with mock.patch.object(cuda_graphs, "_recorders", cuda_graphs._Recorders()):
            seen.append(bool(cuda_graphs.captured(function, [torch.ones(2, device="cuda")])))
    return seen


def finetuning_on_t4(whisper, folder):
    """The log, and the memory in use when the model that is to be trained is built."""
    GPU.become(T4, 2**30)
    used = []

    def build_task(*arguments, build=starting.build_task, **options):
        used.append(GPU.used)
        return build(*arguments, **options)

    settings = f"model.init={whisper}", f"data.train={folder / 'speech.jsonl'}", "data.workers=0"
    settings += "train.max_steps=1", "data.batch_size=2", "decode.beam=2", "train.device=cuda"
    with mock.patch.object(starting, "build_task", build_task):
        run = elocute.train("finetune", *settings, "model.head.weight=30", out=folder / "t4")
    before = elocute.info(run)["untouched_validation"]
    return {"used": used, "before": before, "log": (run / "metrics.jsonl").read_text()}


def _peak_of(work):
    gc.collect()
    GPU.become(A100, 2**30)
    work()
    return GPU.peak


def scoring_in_little_memory(whisper, folder):
    """With plenty; with half of what that took; and with that much, where more seems free."""
    GPU.become(A100, 2**30)
    model = elocute.load(whisper, device="cuda")
    seen = []

    def score():
        result = elocute.evaluate(model, folder / "speech.jsonl")
        seen.append({"loss": result.metrics["loss"], "failures": GPU.failures})

    half = (_peak_of(score) + GPU.used) // 2
    for size in (half, 2**30):
        GPU.become(A100, size, hidden=size - half)
        score()
    return seen


def micro_batches_that_just_fit(recipe, folder):
    """How many the probe takes if it may split them, and if it may not."""
    GPU.become(A100, 2**30)
    step = families.train_step(*recipe, device="cuda", folder=folder)
    peak = _peak_of(lambda: fit_in_memory(step, may_split=False))
    counts = []
    for may_split in (False, True):
        GPU.become(A100, int(1.02 * peak))
        fit_in_memory(step, may_split)
        counts.append(step.micro_batches)
    return counts


def step_on_t4(recipe, folder):
    GPU.become(T4)
    seen = steps_of(recipe, folder, "optim.name=adafactor")
    seen["efficient"] = aten._efficient_attention_backward in GPU.operators
    seen["diagonals"] = aten.logaddexp in GPU.operators
    return seen


def steps_in_little_memory(recipe, folder):
    GPU.become(A100, 2**30)
    settings = "model.head=ctc", "data.batch_size=8", f"data.valid={folder / 'speech.jsonl'}"
    return memory.in_little_memory([*recipe, *settings], folder)


def other_cards(recipes, folder):
    lstms = families.lstm_gradient_errors("cuda")
    settings = *recipes["Whisper"], "train.max_steps=1", "train.device=cpu", "decode.max_tokens=2"
    whisper = elocute.train(*settings, "model.aux_heads.ctc=null", out=folder / "whisper")
    return {
        "lstm": {name: error for name, (_, error) in lstms.items()},
        "hopper": attention_on_hopper(recipes, whisper, folder),
        "searches": waits_in_searches(whisper, folder),
        "graphs": searches_through_graphs(),
        "captures": captures(),
        "t4": finetuning_on_t4(whisper, folder),
        "little memory": scoring_in_little_memory(whisper, folder),
        "runs out": steps_in_little_memory(recipes["Conformer transducer"], folder),
        "step on t4": step_on_t4(recipes["Conformer transducer"], folder),
        "just fits": micro_batches_that_just_fit(recipes["text classifier"], folder),
    }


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
    seen |= other_cards(recipes, folder)
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
