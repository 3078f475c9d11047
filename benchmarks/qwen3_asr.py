"""A training step of a Qwen3-ASR with random weights, beside that of transformers.

It has the widths and the vocabulary of the 0.6B model, and a share of its blocks. Both steps take
the same utterances, of mixed lengths, with AdamW and in the same precision. The peer's features are
made beforehand, and it is told to make only the last logits, which is its quickest way.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional

from benchmarks.gpu.families import train_step
from benchmarks.parakeet import compare
from tests.llm.models import PUBLISHED_AUDIO, PUBLISHED_TEXT, QUESTION, qwen3_asr_folder

_IGNORED = -100


def their_step(folder: Path, batch: Any, device: str, dtype: torch.dtype) -> Callable[[], None]:
    model = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(folder).to(device).train()
    processor = transformers.AutoProcessor.from_pretrained(folder)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    clips = [x[:length].numpy() for x, length in zip(batch.audio, batch.audio_lengths, strict=True)]
    answers = [f"language English<asr_text>{x.text}<|im_end|>" for x in batch.examples]
    texts = [QUESTION.format("") + answer for answer in answers]
    inputs = processor(text=texts, audio=clips, padding=True, padding_side="left").to(device)
    counts = torch.tensor([len(processor.tokenizer.encode(x)) for x in answers], device=device)
    most = int(counts.max())
    is_prompt = torch.arange(most, 0, -1, device=device) > counts[:, None]
    labels = inputs.input_ids[:, -most:].masked_fill(is_prompt, _IGNORED)

    def step() -> None:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            logits = model(**inputs, use_cache=False, logits_to_keep=most + 1).logits[:, :-1]
        functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.qwen3_asr", description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--share", type=float, default=1 / 7, help="of the published blocks")
    parser.add_argument("--batch", type=int, default=6, help="utterances")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    blocks = round(options.share * PUBLISHED_AUDIO["encoder_layers"])
    audio = PUBLISHED_AUDIO | {"encoder_layers": blocks}
    text = PUBLISHED_TEXT | {
        "num_hidden_layers": round(options.share * PUBLISHED_TEXT["num_hidden_layers"])
    }
    with tempfile.TemporaryDirectory() as scratch:
        source = qwen3_asr_folder(Path(scratch, "source"), audio=audio, text=text, deviation=0.005)
        settings = f"model.init={source}", f"data.train={options.corpus}", "data.languages=en"
        settings += f"data.batch_size={options.batch}", "data.buckets=1", "augment.speeds=[1.0]"
        settings += "data.valid_fraction=0", "train.freeze=[]", "keep.knowledge=false"
        settings += ("train.gradient_accumulation_steps=1",)
        step = train_step("finetune", *settings, device=device, folder=Path(scratch))
        step.task.model.train()
        with contextlib.closing(step.batches(0)) as batches:
            batch = next(batches)
        print("Seconds:", *(f"{length / 16_000:.1f}" for length in batch.audio_lengths.tolist()))
        theirs = their_step(source, batch, device, step.dtype)
        contenders = {"elocute": lambda: step.run(batch), "transformers": theirs}
        compare(f"step, in {step.dtype}", contenders, device, options.rounds)


if __name__ == "__main__":
    main()
