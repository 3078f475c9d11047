"""Starts a run, or resumes it."""

import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from elocute.config.changes import changes
from elocute.config.engine import TRAINER_JOB
from elocute.config.schema import Config
from elocute.engine.devices import choose_device, deterministic_algorithms, seed_generators
from elocute.engine.multitask import MultiTask
from elocute.engine.run_folder import RunFolder
from elocute.engine.selection import newest_whole_checkpoint
from elocute.engine.stopping import Stop
from elocute.engine.summary import model_summary, warm_start_summary
from elocute.engine.task import Task
from elocute.engine.trainer import Trainer
from elocute.engine.warm_start import check_lr_factors, freeze, warm_start
from elocute.errors import ElocuteError, listing
from elocute.jobs.configs import Source, resolve
from elocute.jobs.inheriting import inheriting, read_sources, settings_to_inherit, task_configs
from elocute.messages import log
from elocute.tasks.asr import reuse
from elocute.tasks.kinds import kind_of
from elocute.tasks.setting import Setting
from elocute.weights import source as weights


def train(recipe_or_config: Source, *overrides: str, out: str | Path) -> Path:
    """Trains into the folder `out`, resuming the run that is there, and returns the folder.

    Args:
        recipe_or_config: a recipe's name, a YAML file, or a mapping with the same keys.
        overrides: settings such as "data.train=train.jsonl".

    Raises:
        ElocuteError: for a fault in the config, the data or the folder.
    """
    folder = RunFolder(out)
    run_training(*resolve(recipe_or_config, overrides), folder)
    return folder.path


def run_training(
    config: Config,
    provenance: dict[str, Any],
    folder: RunFolder,
    attach: Callable[[Trainer], None] | None = None,
) -> Stop:
    """`attach` may give the trainer more observers and stop rules."""
    device = choose_device(config.train.device)
    with folder.claim(), deterministic_algorithms(config.train.deterministic):
        trainer = _prepare(config, provenance, folder, device)
        if attach:
            attach(trainer)
        stop = trainer.run()
    outcome = "is complete" if stop.complete else "is saved; the same command continues it"
    log.info(
        "Stopped at step %s: %s. %s %s.", f"{trainer.position.step:,}", stop.reason, folder, outcome
    )
    if stop.signal_number:
        signal.raise_signal(stop.signal_number)  # now that the run is safe, it has its usual effect
    return stop


def build_task(
    config: Config,
    folder: RunFolder,
    device: torch.device,
    is_new: bool,
    sources: dict[str | None, weights.Source] | None = None,
) -> Task[Any]:
    seed, tasks = config.train.seed, {}
    seed_generators(seed, 0, device)
    for name, own in task_configs(config).items():
        if name:
            log.info("Task %s:", name)
        source = (sources or {}).get(name)
        setting = Setting(
            own,
            seed,
            folder.task_folder(name),
            device,
            is_new,
            source,
            class_weights=config.train.class_weights,
        )
        tasks[name or ""] = kind_of(own)(setting)
    if not config.tasks:
        return tasks[""]
    reuse.check_shared({name: task.model for name, task in tasks.items()}, config.multitask.share)
    return MultiTask(tasks, config)


def _prepare(
    config: Config, provenance: dict[str, Any], folder: RunFolder, device: torch.device
) -> Trainer:
    checkpoint = newest_whole_checkpoint(folder)
    if checkpoint and "config" not in checkpoint.state:
        raise ElocuteError(
            f"{folder} is a converted model; train a new run with model.init={folder}"
        )
    sources = {} if checkpoint else read_sources(config)
    inherited = (
        folder.jobs()[-1].get("inherited", {})
        if checkpoint
        else settings_to_inherit(config, sources)
    )
    config = inheriting(config, inherited)
    if checkpoint:
        _check_changes(Config.model_validate(checkpoint.state["config"]), config, folder)
    task = build_task(config, folder, device, checkpoint is None, sources)
    if checkpoint is None and config.train.init_from_checkpoint_rules:
        origins = warm_start(task.model, config.train.init_from_checkpoint_rules)
        for source in config.train.init_from_checkpoint_rules:
            loaded = [
                name for name, origin in origins.items() if f"{origin}".startswith(f"{source}: ")
            ]
            reuse.check_vocabulary(task.model, source, loaded)
        log.info("%s", warm_start_summary(origins))
    freeze(task.model, config.train.freeze)
    check_lr_factors(task.model, config.optim.lr_factors)
    trainer = Trainer(task, config, folder, device, checkpoint)
    if config.train.continue_init and None in sources:
        progress = sources[None].progress or weights.Progress({"model": {}})
        step = progress.step if progress.epoch is None else progress.epoch * task.steps_per_epoch
        trainer.continue_from(progress.groups, step)
    if not checkpoint and config.train.first_step is not None:
        trainer.position.step = trainer.position.job_first_step = config.train.first_step

    at, precision = trainer.position, str(trainer.learner.dtype).removeprefix("torch.")
    log.info("%s", model_summary(task.model))
    start = f"Resuming after step {at.step:,} of" if at.step else "Training for"
    log.info("%s %s steps on %s in %s.", start, f"{at.total_steps:,}", device, precision)
    facts = {
        "first_step": at.step,
        "inherited": inherited,
        "device": str(device),
        "precision": precision,
        "threads": torch.get_num_threads(),
        "best": {"objective": trainer.objective, "after_step": trainer.best_after_step},
    }
    for earlier in folder.jobs()[-1:] if checkpoint else ():
        for key in ("device", "precision", "threads"):
            if earlier[key] != facts[key]:
                log.warning(
                    "%s: %s before, %s now; the result will differ by rounding from an unbroken "
                    "run's",
                    *(key, earlier[key], facts[key]),
                )
    _name_awaited_evaluators(config, folder)
    folder.begin_job(config, provenance | facts)
    return trainer


def _name_awaited_evaluators(config: Config, folder: RunFolder) -> None:
    early = config.train.early_stop
    awaited = {"The best checkpoint and the target go": config.reporting_job}
    awaited |= {"Early stopping goes": early.job} if early.window else {}
    for what, job in awaited.items():
        if job != TRAINER_JOB:
            command = shlex.join(["elocute", "eval", str(folder), "--follow", "--job", job])
            log.info("%s by an evaluator's scores, and will wait for one: %s", what, command)


def _check_changes(old: Config, new: Config, folder: RunFolder) -> None:
    found = changes(old, new)
    if refused := [f"{change} ({change.obstacle})" for change in found if change.obstacle]:
        raise ElocuteError(
            f"{folder} cannot continue under this config; undo these changes, or choose another "
            f"folder:{listing(refused)}"
        )
    if found:
        log.info("The config has changed:%s", listing(list(map(str, found)), most=len(found)))
