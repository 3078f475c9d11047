"""The flags of the MLPerf RNN-T reference's `train.py`."""

import argparse
import math
from pathlib import Path
from typing import Any

from elocute.compat.flags import copy_flags, explain_flags, new_parser, want_summaries
from elocute.compat.mlperf.model import apply_model_yaml, set_lstm_init
from elocute.config.draft import Draft
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

# Each flag's type, default, config key and meaning.
_COPIED: dict[str, tuple[type, Any, str, str]] = {
    "epochs": (int, 100, "train.epochs", "the last epoch"),
    "warmup_epochs": (int, 6, "optim.warmup_epochs", "epochs of linear warm-up"),
    "hold_epochs": (int, 40, "optim.hold_epochs", "epochs at the peak rate"),
    "target": (float, 0.058, "train.target", "stop at this WER, a fraction"),
    "grad_accumulation_steps": (
        int,
        8,
        "train.gradient_accumulation_steps",
        "micro-batches that a batch is cut into",
    ),
    "val_batch_size": (int, 2, "data.valid_batch_size", "utterances scored at a time"),
    "lr": (float, 4e-3, "optim.lr", "the peak rate"),
    "min_lr": (float, 1e-5, "optim.min_lr", "the lowest rate"),
    "lr_exp_gamma": (float, 0.935, "optim.epoch_decay", "the decay for each epoch"),
    "weight_decay": (float, 1e-3, "optim.weight_decay", "on every tensor"),
    "ema": (float, 0.999, "train.ema_decay", "decay of the moving average; 0 keeps none"),
    "save_frequency": (int, None, "checkpoint.every_epochs", "epochs between checkpoints"),
    "save_best_from": (int, 200, "checkpoint.best_from_epoch", "the first epoch that can be best"),
    "val_frequency": (int, 1, "train.eval_epochs", "epochs between validations"),
    "log_frequency": (int, 25, "train.log_every", "steps between log lines"),
    "num_buckets": (int, 6, "data.buckets", "groups of similar length"),
    "max_symbol_per_sample": (int, None, "decode.max_tokens", "the longest output"),
    "ckpt": (str, None, "model.init", "go on from this checkpoint of the reference's, or this run"),
}
_OTHERS: dict[str, tuple[type, Any, str]] = {
    "epochs_this_job": (int, 0, "save and leave after this many epochs"),
    "seed": (int, None, "drawn if not given"),
    "weights_init_scale": (float, 0.5, "scales the LSTMs' first weights"),
    "hidden_hidden_bias_scale": (float, None, "overrides the YAML's"),
    "batch_size": (int, 128, "utterances for each process and optimizer step"),
    "beta1": (float, 0.9, "LAMB's first decay"),
    "beta2": (float, 0.999, "LAMB's second decay"),
    "clip_norm": (float, 1, "limit on the gradient's norm"),
    "prediction_frequency": (int, None, "steps between decodings of training data"),
    "max_duration": (float, None, "overrides the YAML's"),
    "log_file": (str, None, "the JSON log, if not OUTPUT_DIR/nvlog.json"),
    "fb5logger": (str, None, "write an FB5 log here"),
    "fb5config": (str, "small", "a label for that log"),
    "num-workers": (int, None, "processes that load batches"),
    "prefetch_factor": (int, None, "no effect: how far the workers load ahead is fixed"),
}
_SWITCHES = {
    "cudnn_benchmark": "no effect: it tunes convolutions, and the model has none",
    "log_norm": "put the gradient's norm in the JSON log",
    "resume": "go on from the newest checkpoint in OUTPUT_DIR, if there is one",
    "save_at_the_end": "no effect: the end is always saved",
    "mlperf": "write MLPerf's log lines",
    "nodali": "FAMBench's other input pipeline, with its own features",
}
_KEYS = {name: key for name, (_, _, key, _) in _COPIED.items()}
_DIFFERENCES = {
    "train_manifests": (
        "One is looked for under --dataset_dir, then in the working directory. A file that is "
        "listed twice is used twice"
    ),
    "grad_accumulation_steps": "A NaN skips the whole step, and not just its micro-batch",
    "val_frequency": "The loss is a mean over utterances. The end is validated once",
    "num_buckets": (
        "A resumed run goes on in the data's order, and does not replay the first epoch's"
    ),
    "max_duration": "The original fails if it is given",
    "amp": "It uses torch's autocast, with no cap on the scale. Without a GPU, training is in fp32",
    "seed": "The run keeps it",
    "max_symbol_per_sample": "The limit is exact",
    "resume": "Without it, a folder that holds a run is refused, and not overwritten",
    "save_frequency": "One is also saved every ten minutes, and at the end",
    "log_file": "It has no metadata lines, and its loss is the whole batch's, undivided",
    "mlperf": (
        "They go to OUTPUT_DIR/RNNT.log, for the open division, with a cache_clear event whose "
        "value is false. mlperf-logging passes it under rules 3.1.0"
    ),
    "fb5logger": "It counts optimizer steps, so its score is not multiplied by the accumulation",
    "nodali": (
        "They are torchaudio's mel spectrogram in decibels, with a range of 20 and no "
        "normalisation. Silence is not trimmed, speed is not perturbed, and only --max_duration "
        "leaves long utterances out. Transcripts lose their capitals and punctuation, but numbers "
        "are not spelt out"
    ),
}
# FAMBench's other loader takes only the bins and the FFT's size from the YAML.
_WITHOUT_DALI = {
    "features.kind": "fambench",
    "features.sample_rate": 16_000,
    "features.trim_silence": False,
    "model.encoder.normalize": "none",
    "augment.stretch": None,
    "data.min_seconds": 0.1,
    "data.max_seconds": 1e9,
    "data.lowercase": True,
    "data.strip_punctuation": True,
}


def parser() -> argparse.ArgumentParser:
    flags = new_parser("mlperf-rnnt", "Trains the MLPerf RNN-T, with the reference's flags.")
    add = flags.add_argument
    add("--model_config", required=True, help="the model's YAML")
    add("--dataset_dir", required=True, help="where manifests and audio paths start")
    add("--output_dir", required=True, help="the run's folder")
    add("--train_manifests", required=True, nargs="+", help="JSON manifests")
    add("--val_manifests", required=True, nargs="+", help="JSON manifests")
    for name, (kind, default, *_, meaning) in (*_COPIED.items(), *_OTHERS.items()):
        add(f"--{name}", type=kind, default=default, help=str(meaning))
    for name, meaning in _SWITCHES.items():
        add(f"--{name}", action="store_true", help=meaning)
    add("--amp", "--fp16", action="store_true", help="fp16, with a scaled loss")
    add("--keep_milestones", type=int, nargs="+", default=[], help="epochs to save and keep")
    add("--dali_device", choices=["cpu", "gpu"], default="cpu", help="where features are computed")
    add("--device", choices=["cpu", "gpu"], default="gpu", help="gpu: a GPU if there is one")
    add("--local_rank", "--local-rank", type=int, help="this process's GPU; else LOCAL_RANK, or 0")
    return explain_flags(flags, _KEYS, _DIFFERENCES)


def _batches(draft: Draft, flags: argparse.Namespace, processes: int) -> None:
    micro_batches = flags.grad_accumulation_steps
    if micro_batches < 1 or flags.batch_size % micro_batches:
        raise ElocuteError(
            f"--grad_accumulation_steps ({micro_batches}) must divide --batch_size "
            f"({flags.batch_size})"
        )
    draft.set("data.batch_size", flags.batch_size * processes, "--batch_size")
    draft.set("data.chunk_size", flags.batch_size // micro_batches * processes, "--batch_size")


def _manifests(root: Path, names: list[str]) -> list[str]:
    """The reference opens them from the working directory, and its scripts put `root` in them."""
    paths = []
    for name in names:
        is_elsewhere = Path(name).exists() and not (root / name).exists()
        paths.append(name if is_elsewhere else str(root / name))
    return paths


def translate(flags: argparse.Namespace, draft: Draft, processes: int) -> None:
    """`draft` holds the recipe rnnt-mlperf."""
    if flags.model_config.endswith(".toml"):
        raise ElocuteError("--model_config takes the reference's YAML, and not TOML")
    if (flags.prediction_frequency or 0) % max(flags.log_frequency, 1):
        raise ElocuteError("--prediction_frequency must be a multiple of --log_frequency")
    apply_model_yaml(draft, Path(flags.model_config))
    copy_flags(draft, flags, _KEYS)
    _batches(draft, flags, processes)
    root = Path(flags.dataset_dir)
    clip_norm = None if flags.clip_norm in (0, math.inf) else flags.clip_norm
    settings = {
        "--dataset_dir": ("data.root", str(root)),
        "--train_manifests": ("data.train", _manifests(root, flags.train_manifests)),
        "--val_manifests": ("data.valid", _manifests(root, flags.val_manifests)),
        "--epochs_this_job": ("train.job_epochs", max(flags.epochs_this_job, 0) or None),
        "--seed": ("train.seed", -1 if flags.seed is None else flags.seed),
        "--beta1, --beta2": ("optim.betas", [flags.beta1, flags.beta2]),
        "--clip_norm": ("optim.clip_norm", clip_norm),
        "--amp": ("train.precision", "amp" if flags.amp else "fp32"),
        "--keep_milestones": ("checkpoint.milestones", flags.keep_milestones),
        "--dali_device": ("features.on_cpu", flags.dali_device == "cpu"),
        "--device": ("train.device", "cpu" if flags.device == "cpu" else "auto"),
        "--ckpt": ("train.continue_init", bool(flags.ckpt)),
        "--num-workers": ("data.workers", flags.num_workers),
    }
    for flag, (key, value) in settings.items():
        draft.set(key, value, flag)
    if flags.nodali:
        draft.update(_WITHOUT_DALI, "--nodali")
    if flags.prefetch_factor is not None:
        log.warning("--prefetch_factor has no effect: how far the workers load ahead is fixed")
    if flags.max_duration is not None:
        draft.set("data.max_seconds", flags.max_duration, "--max_duration")
    set_lstm_init(draft, "scale", flags.weights_init_scale, "--weights_init_scale")
    if (scale := flags.hidden_hidden_bias_scale) is not None:
        set_lstm_init(draft, "hidden_bias_scale", scale, "--hidden_hidden_bias_scale")
    if flags.local_rank and processes == 1:
        draft.set("parallel.devices", flags.local_rank, "--local_rank")
    want_summaries(draft, flags.log_frequency, "--log_frequency")
