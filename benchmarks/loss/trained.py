"""Makes the `trained` shape: a trained model's outputs on AN4 test utterances joined end to end."""

import argparse
from pathlib import Path

import numpy as np
import torch

import elocute
from elocute.data.audio import read_audio
from elocute.data.corpus import Corpus
from elocute.data.padding import pad

UTTERANCES, JOINED = 8, 6


@torch.no_grad()
def export(run: Path, manifest: Path, out: Path) -> None:
    model, corpus = elocute.load(run), Corpus([manifest])
    groups = [[corpus[i * JOINED + j] for j in range(JOINED)] for i in range(UTTERANCES)]
    audio = [np.concatenate([read_audio(e.audio, model.sample_rate) for e in g]) for g in groups]
    texts = (" ".join(example.text for example in group) for group in groups)
    targets, lengths = pad([model.tokenizer.encode(text) for text in texts], torch.int64)
    encoded, frames = model(*pad(audio, torch.float32))
    arrays = {
        "enc": model.joiner.from_encoder(encoded),
        "pred": model.joiner.from_predictor(model.predictor(targets)),
        "weight": model.joiner.output.weight,
        "bias": model.joiner.output.bias,
        "targets": targets,
        "frames": frames,
        "lengths": lengths,
    }
    np.savez(out, **{name: x.detach().numpy() for name, x in arrays.items()})
    print(f"T={frames.tolist()} U={lengths.tolist()} V, H={list(arrays['weight'].shape)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("an4", type=Path, help="a folder with train.jsonl and test.jsonl")
    parser.add_argument("out", type=Path, help="a folder for the run and for trained.npz")
    options = parser.parse_args()
    settings = (
        "model.head.loss.topology=standard",
        "train.epochs=15",
        "model.head.joiner.width=128",
    )
    data = f"data.train={options.an4 / 'train.jsonl'}"
    run = elocute.train("conformer-tiny", data, *settings, out=options.out / "an4")
    export(run, options.an4 / "test.jsonl", options.out / "trained.npz")
