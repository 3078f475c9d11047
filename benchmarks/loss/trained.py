"""Makes the trained shapes: a model's lattices at three stages of its training on Mboshi.

They are as training meets them, with SpecAugment and dropout. Utterances are joined end to end to
make them as long as LibriSpeech's. Two cores can train to the end only on a part of the corpus.
"""

import argparse
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import elocute
from benchmarks.loss.shapes import TRAINED_SHAPES
from elocute.data.audio.augment import Augmenter
from elocute.data.config import AugmentConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader.batching import Request, load_batch
from elocute.data.loader.padding import pad
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.train.encoding import encode

_EVERY = 5  # utterances, of which one is taken
_LEAST_FRAMES = range(340, 180, -20)  # about 12 s on average, as in LibriSpeech
STEPS = dict(zip(TRAINED_SHAPES, (300, 1500, 3000), strict=True))
AUGMENT = AugmentConfig(frequency_masks=2, frequency_width=8, time_masks=2, time_fraction=0.05)
SETTINGS = (
    "tokenizer.vocab_size=1024",
    "model.head.joiner.width=512",
    "model.head.loss.topology=standard",
    "data.valid_fraction=0",
    "data.max_seconds=5",
    "optim.name=muon",
    "optim.lr=4e-3",
    "optim.weight_decay=0.05",
    "train.ema_decay=0",
    "train.eval_every=0",
    "checkpoint.keep_last=0",
    f"checkpoint.every_steps={min(STEPS.values())}",
    f"train.max_steps={max(STEPS.values())}",
    f"augment.time_masks={AUGMENT.time_masks}",
)


def _utterances(model: Recognizer, corpus: Corpus) -> Iterator[tuple[Tensor, list[int]]]:
    """Frames and tokens, in a fixed random order."""
    augmenter = Augmenter(AUGMENT, seed=0)
    for index in np.random.default_rng(0).permutation(len(corpus)).tolist():
        tokens = model.tokenizer.encode(corpus[index].text)
        request = Request(corpus[index], tokens, augmenter.draw(0, index))
        batch = load_batch([request], model.sample_rate, trim_silence=False)
        yield encode(model, batch, AUGMENT)[0][0], tokens


@torch.no_grad()
def export(model: Recognizer, corpus: Corpus, out: Path) -> None:
    torch.manual_seed(0)
    utterances = _utterances(model.train(), corpus)
    joined_frames, joined_tokens = [], []
    for least_frames in _LEAST_FRAMES:
        parts = [next(utterances)]
        while sum(len(frames) for frames, _ in parts) < least_frames:
            parts.append(next(utterances))
        joined_frames.append(torch.cat([frames for frames, _ in parts]))
        joined_tokens.append([*itertools.chain(*(tokens for _, tokens in parts))])
    targets, lengths = pad(joined_tokens, torch.int64)
    joiner = model.joiner
    arrays = {
        "enc": joiner.from_encoder(pad_sequence(joined_frames, batch_first=True)),
        "pred": joiner.from_predictor(model.head().predict(targets)),
        "weight": joiner.output.weight,
        "bias": joiner.output.bias,
        "targets": targets,
        "frames": torch.tensor([len(frames) for frames in joined_frames]),
        "lengths": lengths,
    }
    np.savez(out, **{name: x.detach().numpy() for name, x in arrays.items()})
    print(f"{out}: T={arrays['frames'].tolist()} U={lengths.tolist()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mboshi", type=Path, help="a folder with train.jsonl")
    parser.add_argument("out", type=Path, help="a folder for the run and for the lattices")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    manifest = options.out / "part.jsonl"
    whole = Corpus([options.mboshi / "train.jsonl"])
    part = (whole[index] for index in range(0, len(whole), _EVERY))
    lines = (json.dumps({"audio_filepath": str(x.audio), "text": x.text}) + "\n" for x in part)
    manifest.write_text("".join(lines))
    run = elocute.train(
        "conformer-tiny", f"data.train={manifest}", *SETTINGS, out=options.out / "mboshi"
    )
    for name, step in STEPS.items():
        export(elocute.load(run, checkpoint=step), Corpus([manifest]), options.out / f"{name}.npz")


if __name__ == "__main__":
    main()
