"""The reference's three logs: MLPerf's, dllogger's and FB5's."""

import argparse
import contextlib
import datetime
import functools
import itertools
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch

from elocute.engine.loggers.base import Logger
from elocute.engine.observers import Timing
from elocute.engine.step.step import StepReport
from elocute.engine.trainer import Trainer
from elocute.io.outputs import Outputs
from elocute.runtime.messages import log
from elocute.scoring.error_rates import ErrorCounts
from elocute.scoring.evaluation import Sample
from elocute.speech.asr.task import RecognitionTask
from elocute.speech.train.encoding import encode
from elocute.store.metrics_log import Record

_INITIALISED = "pre_rnn post_rnn pred_embed dec_rnn joint_pred joint_enc joint_net".split()


def _fresh(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("")
    return path


def _append(path: Path, line: str) -> None:
    try:
        with path.open("a") as file:
            file.write(f"{line}\n")
    except OSError as error:
        _warn_once(path, error.strerror)


@functools.cache
def _warn_once(path: Path, reason: str | None) -> None:
    log.warning("%s: %s; it will lack some lines", path, reason)


def _task(trainer: Trainer) -> RecognitionTask:
    return cast(RecognitionTask, trainer.task)


def _hyperparameters(trainer: Trainer) -> dict[str, Any]:
    task = _task(trainer)
    config = task.config
    augment = config.augment
    optim = trainer.config.optim
    settings = trainer.settings  # for the keys that another encoder or optimizer may lack
    beta1, beta2 = settings.get("optim.betas", (None, None))
    min_stretch, max_stretch = augment.stretch or (1.0, 1.0)
    return {
        "data_train_max_duration": config.data.max_seconds,
        "data_speed_perturbaton_max": max_stretch,  # the checker's own spelling
        "data_speed_perturbaton_min": min_stretch,
        "data_spec_augment_freq_n": augment.frequency_masks,
        "data_spec_augment_freq_min": augment.min_frequency_width,
        "data_spec_augment_freq_max": augment.frequency_width,
        "data_spec_augment_time_n": augment.time_masks_per_frame or augment.time_masks,
        "data_spec_augment_time_min": augment.min_time_width,
        "data_spec_augment_time_max": augment.time_width or augment.time_fraction,
        "global_batch_size": config.data.batch_size,
        "data_train_num_buckets": config.data.buckets,
        "train_samples": len(task.feed.corpus),
        "eval_samples": len(task.valid_corpus),
        "model_weights_initialization_scale": settings.get("model.encoder.init.scale"),
        "eval_max_prediction_symbols": config.decode.max_tokens,
        "opt_name": optim.name,
        "opt_base_learning_rate": optim.lr,
        "opt_lamb_epsilon": settings.get("optim.eps"),
        "opt_lamb_learning_rate_decay_poly_power": optim.epoch_decay,
        "opt_learning_rate_warmup_epochs": optim.warmup_epochs,
        "opt_lamb_learning_rate_hold_epochs": optim.hold_epochs,
        "opt_lamb_beta_1": beta1,
        "opt_lamb_beta_2": beta2,
        "opt_gradient_clip_norm": optim.clip_norm or math.inf,
        "opt_learning_rate_alt_decay_func": True,
        "opt_learning_rate_alt_warmup_func": True,
        "opt_lamb_learning_rate_min": optim.min_lr,
        "opt_weight_decay": optim.weight_decay,
        "model_eval_ema_factor": trainer.config.train.ema_decay,
    }


def is_our_mlperf_log(path: Path) -> bool:
    """It is the run's, as its metrics are, though a kill may have cut it anywhere."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"metadata": {"file": "elocute"' in file.readline(1000)


class MlperfLog(Logger):
    """For the open division. Each job writes a log of its own."""

    def __init__(self, trainer: Trainer, path: Path, began: float) -> None:
        self._path = _fresh(path)
        self._at = trainer.position
        config = trainer.config
        self._target = config.train.target
        self._reached = False
        self._epoch = 0
        self._event("cache_clear", False, began)  # the rules want the event; no cache is dropped
        self._event("init_start", None, began)
        self._event("seed", config.train.seed)
        self._event("gradient_accumulation_steps", trainer.train_step.micro_batches)
        submission = {"benchmark": "rnnt", "org": "my-organization", "division": "open"}
        for key, value in (submission | {"status": "onprem", "platform": "my platform"}).items():
            self._event(f"submission_{key}", value)
        self._event("init_stop")
        self._event("run_start")
        for key, value in _hyperparameters(trainer).items():
            self._event(key, value)
        for tensor in _INITIALISED:
            self._event("weights_initialization", tensor=tensor)
        trainer.observers.insert(0, self)
        validation = trainer.validation
        validation.on_start.append(lambda: self._event("eval_start", epoch_num=self._at.epoch))
        validation.loggers.append(self)

    def _event(self, key: str, value: Any = None, at: float | None = None, **metadata: Any) -> None:
        kinds = {"start": "INTERVAL_START", "stop": "INTERVAL_END"}
        record = {
            "namespace": "",
            "time_ms": int(1000 * (at or time.time())),
            "event_type": kinds.get(key.rpartition("_")[2], "POINT_IN_TIME"),
            "key": key,
            "value": value,
            "metadata": {"file": "elocute", "lineno": 0, **metadata},
        }
        line = f":::MLLOG {json.dumps(record)}"
        print(line, flush=True)
        _append(self._path, line)

    def after_step(self, report: StepReport, timing: Timing) -> None:
        if self._at.epoch != self._epoch:
            start = time.time() - timing.data_seconds - timing.compute_seconds
            self._end_block(start)
            self._epoch = self._at.epoch
            self._event("block_start", None, start, first_epoch_num=self._epoch, epoch_count=1)
            self._event("epoch_start", None, start, epoch_num=self._epoch)
        if self._at.at_multiple(self._at.steps_per_epoch):
            self._event("epoch_stop", epoch_num=self._epoch)

    def _end_block(self, at: float | None = None) -> None:
        if self._epoch:
            self._event("block_stop", None, at, first_epoch_num=self._epoch)

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        self._reached |= self._target is not None and record["valid_wer"] <= self._target
        self._event("eval_accuracy", record["valid_wer"], epoch_num=record["epoch"])
        self._event("eval_stop", epoch_num=record["epoch"])

    def finish(self) -> None:
        """A job that leaves the run unfinished ends its log too, so `close` does the work."""

    def close(self) -> None:
        self._end_block()
        self._event("run_stop", status="success" if self._reached else "aborted")


class JsonLog(Logger):
    """dllogger's stream."""

    def __init__(self, trainer: Trainer, flags: argparse.Namespace) -> None:
        first = Path(flags.log_file or Path(flags.output_dir) / "nvlog.json")
        names = (Path(f"{first}.{number}") if number else first for number in itertools.count())
        self._path = _fresh(next(name for name in names if not name.exists()))
        self._trainer = trainer
        self._flags = flags
        self._began = time.time()
        self._epoch_seconds = 0.0
        self._epoch_steps = 0
        for name, value in vars(flags).items():
            self._write("PARAMETER", {name: value})
        trainer.read_intervals.append(flags.log_frequency)
        trainer.observers.insert(0, self)
        trainer.validation.loggers.append(self)

    def _write(self, step: Any, data: dict[str, Any]) -> None:
        now = datetime.datetime.now()
        times = {"timestamp": str(now.timestamp()), "datetime": str(now)}
        elapsed = str(time.time() - self._began)
        record = {**times, "elapsedtime": elapsed, "type": "LOG", "step": step, "data": data}
        _append(self._path, f"DLLL {json.dumps(record)}")

    @torch.no_grad()
    def _training_wer(self, batch: Any) -> float:
        state = self._trainer.train_step.state
        micro_batch = batch.split(self._flags.grad_accumulation_steps)[-1]
        counts = ErrorCounts()
        with state.in_eval_mode() as model:
            frames = encode(model, micro_batch, _task(self._trainer).config.augment)
            transcripts = model.decoder(model.decode).from_frames(*frames)
        for example, transcript in zip(micro_batch.examples, transcripts, strict=True):
            counts.add(example.text, transcript.text)
        return counts.total().wer

    def after_step(self, report: StepReport, timing: Timing) -> None:
        at = self._trainer.position
        flags = self._flags
        size = _task(self._trainer).config.data.batch_size or 0
        took = timing.data_seconds + timing.compute_seconds
        self._epoch_seconds += took
        self._epoch_steps += 1
        has_examples = report.batch and report.batch.examples
        if at.at_multiple(flags.log_frequency) and report.values and has_examples:
            model = self._trainer.task.model
            frames = model.frontend.frame_counts(report.batch.audio_lengths)
            spliced = -(-frames // self._trainer.settings.get("model.encoder.splice_stride", 1))
            data = {"loss": report.values["loss"], "throughput": size / took, "took": took}
            data["grad-norm"] = report.values["grad_norm"] if flags.log_norm else 0.0
            data |= {"seq-len-min": int(spliced.min()), "seq-len-max": int(spliced.max())}
            is_whole = self._trainer.train_step.state.strategy.is_whole  # so rank 0 can decode
            if at.at_multiple(flags.prediction_frequency or 1) and is_whole:
                data["wer"] = 100 * self._training_wer(report.batch)
            step = [at.epoch, (at.step - 1) % at.steps_per_epoch + 1, at.steps_per_epoch]
            self._write(step, {f"train_{k}": x for k, x in (data | {"lrate": report.lr}).items()})
        if at.at_multiple(at.steps_per_epoch):
            speed = self._epoch_steps * size / self._epoch_seconds
            means = {"train_avg_throughput": speed, "train_avg_took": self._epoch_seconds}
            self._write([at.epoch], means)
            self._epoch_seconds = 0.0
            self._epoch_steps = 0

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        data = {"loss": record.get("valid_loss"), "wer": 100 * record["valid_wer"]}
        data["took"] = self._trainer.validation.seconds
        self._write([record["epoch"]], {f"dev_ema_{key}": x for key, x in data.items()})

    def finish(self) -> None:
        """Every line is written as it comes."""


class Fb5Log:
    """Counts optimizer steps and global batches, so that its score is the true rate."""

    def __init__(self, trainer: Trainer, flags: argparse.Namespace, outputs: Outputs) -> None:
        self._path = _fresh(Path(flags.fb5logger))
        self._outputs = outputs
        self._trainer = trainer
        header = {"benchmark": "RNN-T", "implementation": "OOTB", "mode": "train"}
        self._write("header", **header, config=flags.fb5config, score_metric="exps")
        self._write("run_start", time_ms=1000 * time.time())

    def _write(self, key: str, **values: Any) -> None:
        _append(self._path, json.dumps({**values, "key": key}))
        with contextlib.suppress(OSError):  # `_append` has warned of it
            self._outputs.record(self._path)

    def close(self) -> None:
        at = self._trainer.position
        size = _task(self._trainer).config.data.batch_size
        steps = at.step - at.job_first_step
        self._write("run_stop", time_ms=1000 * time.time(), num_batches=steps, batch_size=size)
