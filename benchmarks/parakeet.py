"""TDT's loss, a whole step of a 115 M FastConformer, and greedy search, each beside a peer.

Contenders take turns, and a time is the median of the rounds. Memory is the peak beyond what a
step starts with. transformers is left out where it is not installed.
"""

import argparse
import contextlib
import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import elocute
from benchmarks.gpu.families import train_step
from benchmarks.loss.shapes import random_inputs
from benchmarks.memory import peak_gpu_bytes, with_peak_bytes
from elocute.data.audio.recordings import FileRecording
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader.padding import pad
from elocute.data.tokenizers.characters import Characters
from elocute.loss import tdt_loss, transducer_loss

Contenders = Mapping[str, Callable[[], object]]
DURATIONS = [0, 1, 2, 3, 4]
HAS_PEER = bool(importlib.util.find_spec("transformers"))
# Utterances of 10 to 16 s, as in LibriSpeech: frames of 80 ms, and word pieces.
_FRAMES = [200, 195, 188, 180, 172, 160, 148, 125]
_LABELS = [52, 44, 49, 40, 46, 38, 41, 30]


def _peak_bytes(work: Callable[[], object], device: str) -> int:
    return with_peak_bytes(work)[1] if device == "cpu" else peak_gpu_bytes(work)


def _seconds(work: Callable[[], object], device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - began


def compare(title: str, contenders: Contenders, device: str, rounds: int) -> None:
    """Prints a table, with ratios to the first."""
    for work in contenders.values():
        work()
    peaks = [_peak_bytes(work, device) for work in contenders.values()]
    times = [[_seconds(work, device) for work in contenders.values()] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    print(f"\n| {title} | ms | ratio | MiB | ratio |\n|---|--:|--:|--:|--:|")
    for name, seconds, peak in zip(contenders, medians, peaks, strict=True):
        cells = f"{1e3 * seconds:,.1f}", f"{seconds / medians[0]:.2f}"
        cells += f"{peak / 2**20:,.0f}", f"{peak / max(peaks[0], 1):.1f}"
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def losses(device: str, width: int = 640, classes: int = 8193) -> Contenders:
    """On random inputs, where nothing can be skipped in the forward pass."""
    torch.manual_seed(0)
    x = random_inputs(_FRAMES, _LABELS, width, classes + len(DURATIONS))
    x = replace(x, targets=x.targets.clamp_max(classes - 1))
    x = x.to(device, torch.float32 if device == "cpu" else torch.bfloat16)
    transcripts = [tensor.cpu() for tensor in x.arguments[4:]]

    def with_gradients(loss: Callable[[], torch.Tensor]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(loss(), x.parameters)

    def theirs() -> torch.Tensor:
        from transformers.loss.loss_tdt import tdt_loss

        logits = functional.linear((x.enc[:, :, None] + x.pred[:, None]).relu(), x.weight, x.bias)
        parts = logits.tensor_split([classes], 3)
        return tdt_loss(*parts, x.targets.long(), x.frames, x.lengths, 0, DURATIONS)

    of_tokens = x.weight[:classes].detach().requires_grad_(), x.bias[:classes].detach()
    contenders = {
        "`tdt_loss`": with_gradients(
            lambda: tdt_loss(*x.parameters, *transcripts, durations=DURATIONS)
        ),
        "`transducer_loss`": lambda: torch.autograd.grad(
            transducer_loss(x.enc, x.pred, *of_tokens, *transcripts), (x.enc, x.pred, of_tokens[0])
        ),
    }
    return contenders | ({"transformers": with_gradients(theirs)} if HAS_PEER else {})


def _their_step(model: Any, batch: Any, device: str, dtype: torch.dtype) -> Callable[[], object]:
    """With no layer drop, and with its features made beforehand."""
    import transformers

    encoder, classes = model.encoder.config, len(model.tokenizer)
    sizes = {
        "hidden_size": encoder.width,
        "num_hidden_layers": encoder.blocks,
        "intermediate_size": encoder.feed_forward_width,
        "subsampling_conv_channels": encoder.subsampling_channels,
    }
    config = transformers.ParakeetTDTConfig(
        encoder_config=sizes | {"layerdrop": 0.0},
        num_decoder_layers=1,
        vocab_size=classes,
        blank_token_id=0,
        pad_token_id=0,
    )
    theirs = transformers.ParakeetForTDT(config).to(device).train()
    optimizer = torch.optim.AdamW(theirs.parameters(), 1e-5, fused=True)
    features, counts = model.features(batch.audio, batch.audio_lengths)
    mask = torch.arange(features.shape[1], device=device) < counts[:, None]
    labels = batch.tokens.to(device)

    def step() -> None:
        history = functional.pad(labels, (1, 0))
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = theirs(features, mask, decoder_input_ids=history, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()

    return step


def steps(corpus: Path, device: str, folder: Path, *settings: str) -> Contenders:
    """Of one batch, with random weights."""
    settings += f"data.train={corpus}", "data.cache=false", "model.aux_heads.ctc=null"
    settings += "data.buckets=1", "train.ema_decay=0", "train.gradient_accumulation_steps=1"
    step = train_step("fastconformer", *settings, device=device, folder=folder)
    step.task.model.train()
    with contextlib.closing(step.batches(0)) as batches:
        batch = next(batches)
    ours = {"elocute": lambda: step.run(batch)}
    if not HAS_PEER:
        return ours
    return ours | {"transformers": _their_step(step.task.model, batch, device, step.dtype)}


def _at_parakeets_size(head: Any, classes: int = 8193, width: int = 640) -> Any:
    """Padded with zeros, so it decides as it was trained to, and costs what Parakeet's does."""
    parts = {
        x: getattr(head.config, x).model_copy(update={"width": width})
        for x in ("predictor", "joiner")
    }
    tokenizer = Characters(map(chr, range(0x4E00, 0x4E00 + classes - 2)))
    frame_width = head.joiner.from_encoder.in_features
    large = head.config.model_copy(update=parts).build(frame_width, tokenizer, 0.0).eval()
    jumps = len(head.durations)
    for (name, small), padded in zip(head.named_parameters(), large.parameters(), strict=True):
        padded.fill_(-1e4 if name == "joiner.output.bias" else 0)
        if ".lstm." in name:  # gate by gate
            small, padded = small.unflatten(0, (4, -1)), padded.unflatten(0, (4, -1))
        elif name.startswith("joiner.output") and jumps:
            padded[-jumps:][tuple(map(slice, small[-jumps:].shape))] = small[-jumps:]
            small = small[:-jumps]
        padded[tuple(map(slice, small.shape))] = small
    return large.to(head.joiner.output.weight.device)


@torch.no_grad()
def searches(
    run: Path, corpus: Path, device: str, batch: int = 16, is_large: bool = True
) -> Contenders:
    """The run has both heads. To be made large, they must have LSTM predictors."""
    model = elocute.load(run, device=device)
    examples = Corpus([corpus]).sample(8 * batch)
    clips = sorted((FileRecording.of(x).read(model.sample_rate) for x in examples), key=len)
    groups = (clips[start : start + batch] for start in range(0, len(clips), batch))
    encoded = [model(*pad(group, torch.float32)) for group in groups]

    heads = {
        kind: _at_parakeets_size(x) if is_large else x
        for kind, x in model.heads.items()
        if kind != "ctc"
    }

    def search(head: str) -> object:
        with model.autocast():
            return [heads[head].greedy_search(*frames, model.decode) for frames in encoded]

    return {"TDT": lambda: search("tdt"), "transducer": lambda: search("transducer")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parakeet", description=__doc__)
    parser.add_argument("part", choices=["loss", "step", "search"])
    parser.add_argument("corpus", type=Path, nargs="?", help="for a step or a search")
    parser.add_argument("--run", type=Path, help="for a search: one with TDT and transducer heads")
    parser.add_argument("--as-trained", action="store_true", help="and not at Parakeet's size")
    parser.add_argument("--batch", type=int, default=16, help="for a search")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        if options.part == "loss":
            contenders = losses(device)
        elif options.part == "step":
            contenders = steps(options.corpus, device, Path(folder), "data.batch_size=8")
        else:
            contenders = searches(
                options.run, options.corpus, device, options.batch, not options.as_trained
            )
        compare(options.part, contenders, device, options.rounds)


if __name__ == "__main__":
    main()
