"""Runs what an old program's flags translate to."""

import argparse
import contextlib
import glob
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import torch

from elocute.compat.ernie import flags as ernie
from elocute.compat.mlperf import flags as mlperf
from elocute.compat.mlperf.logs import Fb5Log, JsonLog, MlperfLog, is_our_mlperf_log
from elocute.compat.tfasr import flags as tfasr
from elocute.compat.tfasr.shards import write_tfrecords
from elocute.config.draft import Draft
from elocute.data.corpus.corpus import Corpus
from elocute.engine.parallel.environment import current_launch
from elocute.engine.trainer import Trainer
from elocute.io.outputs import Outputs, already_read
from elocute.run.claiming import training_files
from elocute.run.inputs import model_files
from elocute.run.launch import run_training
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.task import RecognitionTask
from elocute.store.folder import RunFolder


def _named_files(flags: argparse.Namespace) -> list[Path]:
    """The configs, vocabularies and plugins that the flags name."""
    values = (x for name, x in vars(flags).items() if name not in ("fb5logger", "log_file"))
    names = (x for value in values for x in (value if isinstance(value, list) else [value]))
    return [Path(name) for name in names if isinstance(name, str | Path)]


def _run(
    draft: Draft,
    flags: argparse.Namespace,
    folder: RunFolder,
    attach: Callable[[Trainer], None] | None = None,
) -> None:
    draft.override(flags.set)
    if flags.print_config:
        config = build_config(draft)
        config.warn_of_idle_settings()
        print(config.to_yaml(), end="")
    else:
        with already_read(_named_files(flags)):
            run_training(draft, folder, attach, overwrite=flags.overwrite)


def _inputs(draft: Draft, flags: argparse.Namespace, folder: RunFolder) -> Iterator[Path]:
    whole = draft.copy()
    whole.override(flags.set)
    yield from training_files(build_config(whole))
    yield from model_files(folder.path if folder.exists() else None)
    yield from _named_files(flags)


def run_mlperf(flags: argparse.Namespace) -> None:
    began = time.time()
    draft = draft_of("rnnt-mlperf")
    folder = RunFolder(flags.output_dir)
    if flags.local_rank is not None:  # as torch.distributed.launch gives it
        os.environ.setdefault("LOCAL_RANK", str(flags.local_rank))
    launch = current_launch()
    may_resume = flags.resume or flags.print_config or (launch and launch.attempt != "0")
    if folder.checkpoints.steps() and not may_resume:
        raise ElocuteError(f"{folder} holds a run; add --resume, or choose another --output_dir")
    if flags.resume and (theirs := list(folder.path.glob("RNN-T_epoch*_checkpoint.pt"))):
        flags.ckpt = str(max(theirs, key=lambda path: (len(path.name), path.name)))
    mlperf.translate(flags, draft, launch.processes if launch else 1)
    mlperf_log = folder.path / "RNNT.log"
    is_new_log = flags.mlperf and not is_our_mlperf_log(mlperf_log)
    wanted = [flags.fb5logger or None, mlperf_log if is_new_log else None]
    is_writer = not (flags.print_config or (launch and launch.rank))
    outputs = Outputs(wanted if is_writer else (), _inputs(draft, flags, folder), flags.overwrite)
    with outputs, contextlib.ExitStack() as logs:

        def attach(trainer: Trainer) -> None:
            if not isinstance(trainer.task, RecognitionTask):
                raise ElocuteError(
                    "mlperf-rnnt trains one recogniser; for other tasks use `elocute train`"
                )
            outputs.check()  # now that the corpus is open
            JsonLog(trainer, flags)
            if flags.mlperf:
                logs.callback(MlperfLog(trainer, mlperf_log, began).close)
            if flags.fb5logger:
                logs.callback(Fb5Log(trainer, flags, outputs).close)

        _run(draft, flags, folder, attach)


def _use_tfrecords(draft: Draft, flags: argparse.Namespace, folder: Path) -> None:
    data = cast(AsrConfig, build_config(draft).task).data
    for stage, key, tables in (("train", "train", data.train), ("eval", "valid", data.valid)):
        pattern = f"{stage}*.tfrecord"
        if tables and not flags.print_config and not any(folder.glob(pattern)):
            log.info("Writing the %s shards in %s.", stage, folder)
            write_tfrecords(list(Corpus(tables, data)), folder, stage, flags.tfrecords_shards)
        if any(folder.glob(pattern)):
            draft.set(f"data.{key}", f"{glob.escape(str(folder))}/{pattern}", "--tfrecords")


def run_tfasr(flags: argparse.Namespace) -> None:
    draft = Draft()
    gpus = flags.devices if torch.cuda.is_available() else []
    if len(flags.devices) > 1 and not gpus:
        log.warning("--devices has no effect: there is no GPU")
    folders = tfasr.translate(flags, draft, gpus)
    if folders.tfrecords:
        _use_tfrecords(draft, flags, folders.tfrecords)
    _run(draft, flags, RunFolder(folders.out))


def run_ernie(flags: argparse.Namespace) -> None:
    launch = current_launch()
    draft = Draft()
    if not flags.print_config and not (launch and launch.rank):
        print(ernie.arguments_text(flags), flush=True)
    ernie.translate(flags, draft, launch.processes if launch else 1)
    _run(draft, flags, RunFolder(flags.output_dir))
