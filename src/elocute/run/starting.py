"""What comes before the first step: the config, the task, its weights, and a trainer."""

import contextlib
import functools
import shlex
import socket
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from elocute.config.changes import changes
from elocute.config.section import LARGEST
from elocute.data.cache.folder import cache_root
from elocute.data.cache.keys import digest
from elocute.data.corpus.index.building import shared_through
from elocute.engine.callbacks import Callback
from elocute.engine.config import EngineConfig
from elocute.engine.parallel.agreement import expect_agreement
from elocute.engine.parallel.mesh import AXES, Mesh
from elocute.engine.step.precision import choose_dtype
from elocute.engine.trainer import StepMaker, Trainer
from elocute.importers.source import Progress
from elocute.nn.static_shapes import chip_count
from elocute.run.building import build_task
from elocute.run.finetune.tuning import FineTuning
from elocute.run.provenance import provenance
from elocute.run.resolve.config import Config, stored_config
from elocute.run.resolve.resolving import read_sources, resolve
from elocute.run.warm_start import check_lr_factors, freeze, model_summary
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import counted, log, only_errors
from elocute.store.checkpoints import Checkpoint
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.selection import newest_whole_checkpoint
from elocute.task.training import Task

_HANDED_ON = ("inherited", "chosen", "started_from", "baseline", "source_license", "languages")
_TaskBuilder = Callable[..., Task[Any]]  # `build_task`, for this folder and this process


class _Start(NamedTuple):
    config: Config
    task: Task[Any]
    facts: dict[str, Any]  # that the run learnt as it began, and that each job hands on
    checkpoint: Checkpoint | None = None  # of this run, which resumes
    progress: Progress | None = None  # of another run, which this one takes over
    validation_seconds: float = 0.0  # that one is expected to take, if that is known


def _begin(
    request: Config, folder: RunFolder, device: torch.device, processes: int, build: _TaskBuilder
) -> _Start:
    sources = read_sources(request)
    tuning = FineTuning(sources, device, processes)
    config, inherited, chosen = resolve(request, sources, tuning.choose)
    config.warn_of_idle_settings()
    corpora, baseline = tuning.finish(config, folder)
    task = build(config, sources=sources, corpora=corpora)
    facts: dict[str, Any] = {"inherited": inherited, "chosen": chosen}
    if baseline:
        facts["baseline"] = baseline
    given = [part for source in sources.values() for part in source.parts or [source]]
    if pinned := [source.pinned for source in given if source.pinned]:
        log.info("To repeat this run, start from %s.", " and ".join(pinned))
        facts["started_from"] = pinned
    if licenses := dict.fromkeys(source.license for source in given if source.license):
        facts["source_license"] = ", ".join(licenses)
    if task.languages:
        facts["languages"] = task.languages
    continues = config.engine.train.continue_init and None in sources
    progress = sources[None].progress if continues else None
    progress = progress and progress.fitting(task.model)
    return _Start(config, task, facts, None, progress, tuning.validation_seconds)


def _resume(
    request: Config, folder: RunFolder, build: _TaskBuilder, checkpoint: Checkpoint
) -> _Start:
    if "config" not in checkpoint.state:
        raise ElocuteError(
            f"{folder} is a converted model; train a new run with model.init={folder}"
        )
    facts = {key: value for key, value in folder.last_job().items() if key in _HANDED_ON}
    config = request.merged_with(facts.get("inherited", {}) | facts.get("chosen", {}))
    config.warn_of_idle_settings()
    before = stored_config(checkpoint.state["config"], f"the last checkpoint of {folder}")
    _check_changes(before, config, folder)
    return _Start(config, build(config), facts, checkpoint)


def _start_on_every_rank(
    request: Config, folder: RunFolder, device: torch.device, mesh: Mesh
) -> _Start:
    """Rank 0 goes first. It resolves the config, and writes the files that the others read."""
    shard = mesh.across("dp", "fsdp")
    build = functools.partial(
        build_task, folder=folder, device=device, shard=shard, is_sharded=mesh.is_sharded
    )
    spans_machines = len(set(mesh.world.gather((socket.gethostname(), str(cache_root()))))) > 1
    checkpoint = newest_whole_checkpoint(folder, mesh.world)
    with shared_through(folder.index) if spans_machines else contextlib.nullcontext():
        if not mesh.is_rank_zero:
            no_news: Any = None
            settings, progress = mesh.from_rank_zero(no_news)
            config = stored_config(settings, "rank 0")
            return _Start(config, build(config), {}, checkpoint, progress)
        if checkpoint:
            start = _resume(request, folder, build, checkpoint)
        else:
            start = _begin(request, folder, device, mesh.world.count, build)
    mesh.from_rank_zero((start.config.settings(), start.progress))
    return start


def _as_built(start: _Start, device: torch.device) -> dict[str, Any]:
    """What a rank has made of its config and its files."""
    task = start.task
    shapes = [(name, x.shape) for name, x in task.model.named_parameters()]
    with only_errors():
        precision = choose_dtype(start.config.engine.train.precision, device)
    return {
        "the data (a digest of its transcripts and lengths)": digest(task.fingerprint)[:12],
        "the batches in an epoch": task.steps_per_epoch,
        "the parameters (a digest of their names and shapes)": digest(shapes)[:12],
        "the precision": str(precision),
    }


def start_trainer(
    request: Config,
    folder: RunFolder,
    device: torch.device,
    mesh: Mesh,
    make_step: StepMaker,
    callbacks: Sequence[Callback],
    started: float,
) -> Trainer:
    with contextlib.nullcontext() if mesh.is_rank_zero else only_errors():
        start = _start_on_every_rank(request, folder, device, mesh)
        engine = start.config.engine
        model = start.task.model
        if mesh.devices:
            expect_agreement(mesh.world.gather(_as_built(start, device)))
        freeze(model, engine.train.freeze)
        check_lr_factors(model, engine.optim.lr_factors)
        log.info("%s", model_summary(model))
        trainer = Trainer(
            start.task,
            engine,
            folder,
            device,
            settings=start.config.settings(),
            callbacks=callbacks,
            make_step=make_step,
            started=started,
        )
    trainer.validation.seconds = start.validation_seconds
    if start.checkpoint:
        trainer.restore(start.checkpoint)
    else:
        _set_first_step(trainer, start.progress)
    if mesh.is_rank_zero:
        facts = _job_facts(trainer)
        if start.checkpoint:
            _warn_of_other_arithmetic(folder.last_job(), facts)
        _name_awaited_evaluators(engine, folder)
        job = provenance(request.draft) | start.facts | facts
        folder.begin_job(start.config.to_yaml(), start.config.beginnings(), job)
    return trainer


def _set_first_step(trainer: Trainer, progress: Progress | None) -> None:
    position = trainer.position
    if progress and progress.epoch is not None:
        trainer.continue_from(progress.groups, progress.epoch * position.steps_per_epoch)
    elif progress:
        trainer.continue_from(progress.groups, progress.step)
    if trainer.config.train.first_step is not None:
        position.step = position.job_first_step = trainer.config.train.first_step
    # Another program's run may be taken over at its very end, with no step left.
    if position.total_steps - position.step < (0 if progress else 1):
        raise ElocuteError(
            f"the run would start after step {position.step:,} and end at step "
            f"{position.total_steps:,}; raise train.max_steps or train.epochs"
        )


def _job_facts(trainer: Trainer) -> dict[str, Any]:
    """Says how the job begins, and returns that for `run.json`."""
    position = trainer.position
    train_step = trainer.train_step
    precision = str(train_step.dtype).removeprefix("torch.")
    sizes = {axis: train_step.mesh.size(axis) for axis in AXES}
    layout = " ".join(f"{axis}={size}" for axis, size in sizes.items() if size > 1) or "one process"
    if (chips := chip_count(train_step.device)) > 1:
        layout = f"{chips} chips"
    start = f"Resuming after step {position.step:,} of" if position.step else "Training for"
    length = counted(position.total_steps, "steps")
    if position.total_steps == LARGEST:
        length = counted(trainer.config.train.minutes or 0, "minutes")
    log.info("%s %s on %s (%s) in %s.", start, length, train_step.device, layout, precision)
    return {
        "first_step": position.step,
        "device": train_step.device.type,
        "precision": precision,
        "threads": torch.get_num_threads(),
        "layout": layout,
        "best": {"objective": trainer.objective, "after_step": trainer.best_after_step},
    }


def _warn_of_other_arithmetic(before: dict[str, Any], now: dict[str, Any]) -> None:
    for key in ("device", "precision", "threads", "layout"):
        if before.get(key, now[key]) != now[key]:
            change = f"{key}: {before[key]} before, {now[key]} now"
            log.warning("%s; the result will not be an unbroken run's bit for bit", change)


def _name_awaited_evaluators(config: EngineConfig, folder: RunFolder) -> None:
    early = config.train.early_stop
    awaited = {"The best checkpoint and the target go": config.reporting_job}
    if early.window:
        awaited["Early stopping goes"] = early.job
    for what, job in awaited.items():
        if job != TRAINER_JOB:
            command = shlex.join(["elocute", "eval", str(folder), "--follow", "--job", job])
            log.info("%s by an evaluator's scores, and will wait for one: %s", what, command)


def _check_changes(old: Config, new: Config, folder: RunFolder) -> None:
    differences = changes(old.entries(), new.entries())
    if refused := [f"{change} ({change.obstacle})" for change in differences if change.obstacle]:
        raise ElocuteError(
            f"{folder} cannot continue under this config; undo these changes, or choose another "
            f"folder:{listing(refused)}"
        )
    if lines := list(map(str, differences)):
        log.info("The config has changed:%s", listing(lines, most=len(lines)))
