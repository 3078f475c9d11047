"""A config -> the task that the engine trains, stage by stage."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from elocute.config.keys import settings_of
from elocute.data.corpus.corpus import Corpus
from elocute.engine.multitask.task import MultiTask
from elocute.importers.source import BLOCKS
from elocute.io.writing import sync_files
from elocute.nn.lora import add_adapters
from elocute.nn.meta_device import build_without_weights
from elocute.run.loading import load
from elocute.run.resolve.config import Config
from elocute.run.resolve.resolving import Sources
from elocute.run.warm_start import warm_start, warm_start_summary
from elocute.runtime.devices import seed_generators
from elocute.runtime.errors import ElocuteError, memory_advice
from elocute.runtime.messages import log
from elocute.runtime.shard import WHOLE, Shard
from elocute.store.folder import RunFolder
from elocute.task.origin import Origin, set_origin
from elocute.task.training import Context, Task


def build_task(
    config: Config,
    folder: RunFolder,
    device: torch.device,
    sources: Sources | None = None,
    shard: Shard = WHOLE,
    seed_offset: int = 0,
    is_sharded: bool = False,
    corpora: Mapping[str | None, tuple[Corpus, Corpus]] | None = None,
) -> Task[Any]:
    """`sources` is given for a new run, whose files and first weights are then made too.

    Without them, a model that is to be sharded is built on the meta device. `corpora` are those
    that fine-tuning has opened.
    """
    seed = config.engine.train.seed + seed_offset
    seed_generators(seed, 0, device)
    tasks = {}
    for name, task_config in config.tasks.items():
        if name:
            log.info("Task %s:", name)
        keys = frozenset(config.users_keys(name))
        opened = corpora.get(name) if corpora else None
        context = Context(seed, folder.task_folder(name), device, shard, is_sharded, keys, opened)
        source = sources.get(name) if sources else None
        if source and source.useful_blocks:
            source = source.lowest_blocks(settings_of(task_config)[BLOCKS])
        with memory_advice("reading the data", "train on a part of it"):
            task = tasks[name or ""] = task_config.build_task(context)
            if sources is not None:
                context.folder.mkdir(parents=True, exist_ok=True)
                task.prepare(source)
                sync_files(context.folder)
        build = functools.partial(task_config.build_model, context.folder)
        is_filled_later = is_sharded and sources is None
        with memory_advice("building the model", "make it narrower, or give it fewer layers"):
            model = build_without_weights(build, device) if is_filled_later else build()
            model = model.to(device)
        set_origin(model, Origin(folder.path, task_config, load))
        with memory_advice("laying out the batches", "train on a part of the data"):
            task.setup(model)
        if sources is not None:
            task.initialize(source)
    if None not in config.tasks:
        _check_shared(config, tasks)
    whole = tasks[""] if None in config.tasks else MultiTask(tasks, config.engine)
    if sources is not None and config.engine.train.init_from_checkpoint_rules:
        _borrow_weights(config, whole)
    if config.engine.train.lora.rank:
        add_adapters(whole, config.engine.train.lora)
    return whole


def _check_shared(config: Config, tasks: dict[str, Task[Any]]) -> None:
    """Each task's model is rebuilt from its own config for inference, so those must agree."""
    for path in config.engine.multitask.share:
        part = path.partition(".")[0]
        first, *others = (
            config.tasks[name].meaning_of(task.model, part) for name, task in tasks.items()
        )
        for meaning in others:
            if differing := [key for key in first.keys() & meaning if first[key] != meaning[key]]:
                raise ElocuteError(
                    f"multitask.share: tasks that share {path} need the same "
                    f"{' and the same '.join(sorted(differing))}"
                )


def _borrow_weights(config: Config, task: Task[Any]) -> None:
    rules = config.engine.train.init_from_checkpoint_rules
    origins = warm_start(task.model, rules)
    for path in rules:
        borrowed = [name for name, origin in origins.items() if origin and origin.path == path]
        if run := _run_around(path):
            for name, task_config in config.tasks.items():
                prefix = f"{name}." if name else ""
                names = [x.removeprefix(prefix) for x in borrowed if x.startswith(prefix)]
                task_config.check_borrowed(task.model.get_submodule(name or ""), run, names, prefix)
    log.info("%s", warm_start_summary(origins))


def _run_around(path: Path) -> Path | None:
    return next((x for x in (path, *path.parents[:3]) if RunFolder(x).exists()), None)
