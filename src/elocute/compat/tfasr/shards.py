"""Writes TFRecord shards as TensorFlowASR does."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from elocute.data.audio.contents import as_member
from elocute.data.example import Example
from elocute.data.formats.tfrecord import bytes_example, write_records


def _record(example: Example) -> bytes:
    path, audio = os.fsencode(example.audio), as_member(example.audio).read()
    return bytes_example({"path": path, "audio": audio, "transcript": example.text.encode()})


def write_tfrecords(examples: Sequence[Example], folder: Path, stage: str, count: int) -> None:
    """Any one of them counts as all, so they get their names last."""
    order = np.random.default_rng(0).permutation(len(examples))
    shards = list(enumerate(np.array_split(order, count), 1))
    for number, indices in shards:
        write_records(folder / f".{stage}_{number}", (_record(examples[i]) for i in indices))
    for number, _ in shards:
        (folder / f".{stage}_{number}").replace(folder / f"{stage}_{number}.tfrecord")
