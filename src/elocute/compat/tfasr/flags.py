"""The flags of TensorFlowASR's `train_conformer.py`, and the training part of its YAML."""

import argparse
from pathlib import Path
from typing import NamedTuple

from elocute.compat.flags import explain_flags, new_parser, want_summaries
from elocute.compat.foreign_yaml import REQUIRED, Foreign
from elocute.compat.tfasr import model as tfasr_model
from elocute.config.draft import Draft
from elocute.io.paths import expand_home
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_RUNNING = {
    "num_epochs": ("train.epochs", REQUIRED),
    "log_interval_steps": ("train.log_every", REQUIRED),
    "eval_interval_steps": ("train.eval_every", REQUIRED),
    "save_interval_steps": ("checkpoint.every_steps", REQUIRED),
}
_FOR_KERAS = ("checkpoint", "states_dir", "tensorboard")
_MASKINGS = {
    "freq_masking": {
        "num_masks": ("augment.frequency_masks", 1),
        "mask_factor": ("augment.frequency_width", 27),
    },
    "time_masking": {
        "num_masks": ("augment.time_masks", 1),
        "mask_factor": ("augment.time_width", 100),
        "p_upperbound": ("augment.time_fraction", 1),
    },
}
_WAVEFORM_ENTRIES = "noise speed masking cropping loudness pitch shift vtlp".split()
_FIXED = {
    "augment": {"speeds": [1.0], "frequency_masks": 0, "time_masks": 0},
    "data": {"buckets": 1, "min_seconds": 0, "max_seconds": 1e9, "root": "."},
    "model": {"head": {"max_symbols_per_frame": 10}},
    "optim": {"schedule": "transformer", "weight_decay": 0, "clip_norm": None},
}
_DIFFERENCES = {
    "config": "It must have learning_config; other sections default to the stock ones",
    "max_ckpts": "The best is kept too",
    "tfrecords": "Once they exist, the TSV files are not needed",
    "ebs": "Its last, partial batch is kept",
    "devices": "One process runs on each",
    "mxp": "Without a GPU, training is in fp32",
    "cache": "They are unmasked, so the masks are drawn afresh each time",
}


class Folders(NamedTuple):
    out: Path
    tfrecords: Path | None


class _Config(Foreign):
    free_key = "additional_properties"


def parser() -> argparse.ArgumentParser:
    flags = new_parser(
        "tfasr", "Trains TensorFlowASR's Conformer, with train_conformer.py's flags."
    )
    add = flags.add_argument
    add("--config", default="config.yml", help="the YAML")
    add("--max_ckpts", type=int, default=10, help="how many of the newest checkpoints are kept")
    add("--tfrecords", action="store_true", help="read TFRecord shards, writing them if absent")
    add("--tfrecords_shards", type=int, default=16, help="how many are written")
    add("--bfs", type=int, help="no effect: every epoch is shuffled whole")
    add("--tbs", type=int, help="training batch for each device, if not the YAML's")
    add("--ebs", type=int, help="evaluation batch for each device, if not the training batch")
    add("--devices", type=int, nargs="*", default=[0], help="the GPUs to use, if there are any")
    add("--mxp", action="store_true", help="fp16, with a scaled loss")
    add("--cache", action="store_true", help="keep the features, on disk")
    return explain_flags(flags, {}, _DIFFERENCES)


def _augmentations(draft: Draft, augmentations: Foreign) -> None:
    augmentations.refuse_others(["before", "after"])
    before, after = (augmentations.section(key, None) for key in ("before", "after"))
    after.refuse_others(_MASKINGS)
    for name in after.values:
        after.section(name).copy(draft, _MASKINGS[name])
    before.refuse_others(_WAVEFORM_ENTRIES)
    for name in before.values:
        entry = before.section(name)
        if name == "noise" and entry.get("noises", None):
            draft.set("augment.noise", entry.get("noises"), entry.origin("noises"))
        elif name == "speed":
            factors = entry.get("factor", [0.5, 2])
            is_list = isinstance(factors, list)
            if not (is_list and all(isinstance(x, int | float) and x for x in factors)):
                raise entry.error("factor", "should be two speeds, as [0.9, 1.1]")
            draft.set("augment.stretch", sorted(1 / x for x in factors), entry.origin("factor"))
        else:
            before.without_effect(name, "of the waveform's, only speed and recorded noise are here")


def _optimizer(draft: Draft, optimizer: Foreign, width: float) -> None:
    keys = {"warmup_steps": ("optim.warmup_steps", REQUIRED), "epsilon": ("optim.eps", REQUIRED)}
    optimizer.copy(draft, keys, also="beta1 beta2")
    rates = {
        "lr": (width * optimizer.number("warmup_steps", positive=True)) ** -0.5,
        "max_lr": 0.05 / width**0.5,
        "betas": [optimizer.get("beta1"), optimizer.get("beta2")],
    }
    draft.set("optim", rates, optimizer.origin(""))


def translate(flags: argparse.Namespace, draft: Draft, gpus: list[int]) -> Folders:
    """`gpus` are those of `--devices` that will be used."""
    path = expand_home(flags.config)
    root = _Config.read(path)
    tfasr_model.refuse_other_models(root)
    root.refuse_others(["speech_config", "decoder_config", "model_config", "learning_config"])
    draft.update(_FIXED, "tfasr")
    draft.files.append(str(path.resolve()))
    tfasr_model.apply_speech(draft, root)
    tfasr_model.apply_text(draft, root)
    width = tfasr_model.apply_model(draft, root)

    learning = root.section("learning_config")
    learning.refuse_others(
        ["augmentations", "dataset_config", "optimizer_config", "running_config"]
    )
    _augmentations(draft, learning.section("augmentations", None))
    _optimizer(draft, learning.section("optimizer_config"), width)
    running = learning.section("running_config")
    dataset = learning.section("dataset_config")
    # The original ignores accumulation_steps, which would change BatchNorm's statistics.
    others = ["batch_size", "outdir", "accumulation_steps", *_FOR_KERAS]
    running.copy(draft, _RUNNING, also=" ".join(others))
    for key in _FOR_KERAS:
        if running.get(key, None):
            running.without_effect(key, "it is for the Keras script; everything goes in outdir")
    if flags.bfs is not None:
        log.warning("--bfs has no effect: every epoch is shuffled whole")
    if flags.tfrecords_shards < 1:
        raise ElocuteError("--tfrecords_shards must be 1 or more")
    want_summaries(draft, running.get("log_interval_steps"), running.origin("log_interval_steps"))
    paths = {"train_paths": ("data.train", REQUIRED), "eval_paths": ("data.valid", None)}
    dataset.copy(draft, paths, also="test_paths tfrecords_dir")
    if not dataset.get("eval_paths", None):
        draft.set("data.valid_fraction", 0, dataset.origin("eval_paths"))

    each = flags.tbs or running.number("batch_size", positive=True)
    for key, value, origin in (
        ("data.batch_size", each * max(len(gpus), 1), "--tbs"),
        ("data.chunk_size", each * max(len(gpus), 1), "--tbs"),
        ("data.valid_batch_size", flags.ebs or each, "--ebs"),
        ("train.gradient_accumulation_steps", 1, "--tbs"),  # BatchNorm needs the whole batch
        ("parallel.devices", gpus, "--devices"),
        ("data.cache", flags.cache, "--cache"),
        ("checkpoint.keep_last", flags.max_ckpts, "--max_ckpts"),
        ("train.precision", "amp" if flags.mxp else "fp32", "--mxp"),
    ):
        draft.set(key, value, origin)
    shards = dataset.get("tfrecords_dir", None)
    if flags.tfrecords and not shards:
        raise dataset.error("tfrecords_dir", "is needed with --tfrecords; give a folder")
    out = expand_home(str(running.get("outdir") or ""))
    if out == Path():
        raise running.error("outdir", "is empty; give a folder for the run")
    return Folders(out, expand_home(str(shards)).absolute() if flags.tfrecords else None)
