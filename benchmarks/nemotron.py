"""A training step of a Nemotron with 13,088 outputs, by the fused loss and by a dense one.

Both steps have the same model, batch and optimizer. The dense one makes every logit, and gives them
to `elocute.loss.rnnt_loss`. The weights are random, so the fused loss can skip little. Times and
memory are measured as in `benchmarks.parakeet`.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.gpu.families import train_step
from benchmarks.parakeet import Contenders, compare
from elocute.data.corpus.corpus import Corpus
from elocute.data.targets import Targets
from elocute.data.tokenizers.training import TokenizerConfig, train_tokenizer
from elocute.loss import rnnt_loss
from elocute.speech.heads.base import HeadOutput

OUTPUTS = 13_088
_HEAD = "model.head.predictor.width=640", "model.head.joiner.width=640"


def write_tokenizer(corpus: Path, path: Path) -> None:
    """Word pieces of the corpus, filled up with Chinese characters as if for other languages."""
    texts = [example.text for example in Corpus([corpus])]
    letters = set("".join(texts))
    others = [chr(0x4E00 + index) for index in range(OUTPUTS - 512)]
    config = TokenizerConfig(kind="bpe", vocab_size=OUTPUTS)
    path.write_bytes(train_tokenizer(config, texts, letters | set(others)).to_bytes())


def steps(recipe: str, corpus: Path, batch_size: int, device: str, folder: Path) -> Contenders:
    write_tokenizer(corpus, tokenizer := folder / "tokenizer.model")
    settings = f"data.train={corpus}", f"tokenizer.path={tokenizer}", "data.cache=false", *_HEAD
    settings += f"data.batch_size={batch_size}", "data.buckets=1", "model.aux_heads.ctc=null"
    settings += "train.ema_decay=0", "train.gradient_accumulation_steps=1"
    step = train_step(recipe, *settings, device=device, folder=folder)
    model: Any = step.task.model.train()
    head = model.head()
    with contextlib.closing(step.batches(0)) as batches:
        batch = next(batches)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    print(
        f"{parameters / 1e6:.0f} M parameters, {len(model.tokenizer):,} outputs; "
        f"{step.task.work(batch):.0f} s of audio, {int(batch.token_lengths.sum())} tokens"
    )

    def dense_losses(frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        logits = head.lattice_logits(frames, targets.tokens)
        transcripts = (
            x.to(device, torch.int32) for x in (targets.tokens, lengths, targets.lengths)
        )
        return HeadOutput({head.kind: rnnt_loss(logits, *transcripts, blank=0, reduction="none")})

    def dense() -> object:
        with mock.patch.object(head, "losses", dense_losses):
            return step.run(batch)

    return {"fused loss": lambda: step.run(batch), "dense loss": dense}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nemotron", description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--recipe", default="nemotron-s", help="its head is made 640 wide")
    parser.add_argument("--batch", type=int, default=8, help="utterances")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        contenders = steps(options.recipe, options.corpus, options.batch, device, Path(folder))
        compare("step", contenders, device, options.rounds)


if __name__ == "__main__":
    main()
