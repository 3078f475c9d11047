"""What comes before the first step: the task, its first weights or its checkpoint, a trainer."""

import contextlib
import shlex
from typing import Any

import torch

from elocute.config.changes import changes
from elocute.config.engine import TRAINER_JOB
from elocute.config.schema import Config
from elocute.engine.checkpoints import Checkpoint, read_checkpoint
from elocute.engine.devices import seed_generators
from elocute.engine.multitask import MultiTask
from elocute.engine.run_folder import RunFolder
from elocute.engine.selection import newest_whole_checkpoint
from elocute.engine.summary import model_summary, warm_start_summary
from elocute.engine.task import Task
from elocute.engine.trainer import LearnerMaker, Trainer
from elocute.engine.warm_start import check_lr_factors, freeze, warm_start
from elocute.errors import ElocuteError, listing
from elocute.jobs.inheriting import inheriting, read_sources, settings_to_inherit, task_configs
from elocute.messages import log, only_errors
from elocute.parallel.share import WHOLE, Share
from elocute.parallel.team import AXES, Team
from elocute.tasks import reuse
from elocute.tasks.kinds import kind_of
from elocute.tasks.setting import Setting
from elocute.weights.source import Progress, Source


def build_task(
    config: Config,
    folder: RunFolder,
    device: torch.device,
    is_new: bool,
    sources: dict[str | None, Source] | None = None,
    share: Share = WHOLE,
) -> Task[Any]:
    train = config.train
    tasks = {}
    seed_generators(train.seed, 0, device)
    for name, own in task_configs(config).items():
        if name:
            log.info("Task %s:", name)
        where = folder.task_folder(name)
        source = (sources or {}).get(name)
        setting = Setting(
            own, train.seed, where, device, is_new, source, share, train.class_weights
        )
        tasks[name or ""] = kind_of(own)(setting)
    if not config.tasks:
        return tasks[""]
    reuse.check_shared({name: task.model for name, task in tasks.items()}, config.multitask.share)
    return MultiTask(tasks, config)


def _new_task(
    config: Config, folder: RunFolder, device: torch.device, share: Share
) -> tuple[Task[Any], dict[str, Any], Progress | None]:
    """With the settings that it inherits, and what it goes on from."""
    sources = read_sources(config)
    inherited = settings_to_inherit(config, sources)
    task = build_task(inheriting(config, inherited), folder, device, True, sources, share)
    if rules := config.train.init_from_checkpoint_rules:
        origins = warm_start(task.model, rules)
        for path in rules:
            loaded = [
                name for name, origin in origins.items() if f"{origin}".startswith(f"{path}: ")
            ]
            reuse.check_vocabulary(task.model, path, loaded)
        log.info("%s", warm_start_summary(origins))
    progress = sources[None].progress if config.train.continue_init and None in sources else None
    return task, inherited, progress and progress.fitting(task.model)


def _leaders_start(
    config: Config, folder: RunFolder, device: torch.device, share: Share
) -> tuple[Task[Any], dict[str, Any], Checkpoint | Progress | None]:
    if not (checkpoint := newest_whole_checkpoint(folder)):
        return _new_task(config, folder, device, share)
    if "config" not in checkpoint.state:
        raise ElocuteError(
            f"{folder} is a converted model; train a new run with model.init={folder}"
        )
    jobs = folder.jobs()
    inherited = jobs[-1].get("inherited", {}) if jobs else {}
    config = inheriting(config, inherited)
    _check_changes(Config.model_validate(checkpoint.state["config"]), config, folder)
    return build_task(config, folder, device, False, share=share), inherited, checkpoint


def prepare(
    config: Config,
    provenance: dict[str, Any],
    folder: RunFolder,
    device: torch.device,
    team: Team,
    make_learner: LearnerMaker,
) -> Trainer:
    """The leader goes first, and writes what the others read."""
    share = team.across("dp", "shard")
    start = None
    if team.is_leader:
        task, inherited, start = _leaders_start(config, folder, device, share)
        step = start.state["position"]["step"] if isinstance(start, Checkpoint) else None
        team.from_leader((inherited, start if step is None else step))
    else:
        inherited, told = team.from_leader(({}, None))
        start = read_checkpoint(folder.checkpoints.path(told)) if isinstance(told, int) else told
    config = inheriting(config, inherited)
    checkpoint = start if isinstance(start, Checkpoint) else None
    with contextlib.nullcontext() if team.is_leader else only_errors():
        if not team.is_leader:
            task = build_task(config, folder, device, False, share=share)
        team.copy_leaders(task.model)
        freeze(task.model, config.train.freeze)
        check_lr_factors(task.model, config.optim.lr_factors)
        log.info("%s", model_summary(task.model))
        trainer = Trainer(task, config, folder, device, checkpoint, make_learner=make_learner)
    if isinstance(start, Progress):
        epochs = start.epoch
        trainer.continue_from(
            start.groups, start.step if epochs is None else epochs * task.steps_per_epoch
        )
    if not checkpoint and config.train.first_step is not None:
        trainer.position.step = trainer.position.job_first_step = config.train.first_step
    # Another program's run may be taken over at its very end, with no step left.
    fewest_steps = 0 if isinstance(start, Progress) else 1
    if not checkpoint and trainer.position.total_steps - trainer.position.step < fewest_steps:
        raise ElocuteError(
            f"the run would start after step {trainer.position.step:,} and end at step "
            f"{trainer.position.total_steps:,}; raise train.max_steps or train.epochs"
        )
    if team.is_leader:
        _begin_job(trainer, folder, provenance | {"inherited": inherited}, bool(checkpoint))
    return trainer


def _begin_job(
    trainer: Trainer, folder: RunFolder, provenance: dict[str, Any], resumes: bool
) -> None:
    at = trainer.position
    learner = trainer.learner
    precision = str(learner.dtype).removeprefix("torch.")
    team = learner.team
    layout = (
        " ".join(f"{axis}={n}" for axis in AXES if (n := team.degree(axis)) > 1) or "one process"
    )
    start = f"Resuming after step {at.step:,} of" if at.step else "Training for"
    log.info(
        "%s %s steps on %s (%s) in %s.",
        start,
        f"{at.total_steps:,}",
        learner.device,
        layout,
        precision,
    )
    facts = {
        "first_step": at.step,
        "device": learner.device.type,
        "precision": precision,
        "threads": torch.get_num_threads(),
        "layout": layout,
        "best": {"objective": trainer.objective, "after_step": trainer.best_after_step},
    }
    jobs = folder.jobs()
    earlier = jobs[-1] if resumes and jobs else {}
    for key in ("device", "precision", "threads", "layout"):
        if earlier.get(key, facts[key]) != facts[key]:
            log.warning(
                "%s: %s before, %s now; the result will not be an unbroken run's bit for bit",
                *(key, earlier[key], facts[key]),
            )
    _name_awaited_evaluators(trainer.config, folder)
    folder.begin_job(trainer.config, provenance | facts)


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
