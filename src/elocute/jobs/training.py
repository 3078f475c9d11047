"""Starts a run, or resumes it, in as many processes as its strategy has."""

import contextlib
import datetime
import functools
import json
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from elocute.config.schema import Config
from elocute.engine.asynchronous import ServerLearner, WorkerLearner
from elocute.engine.devices import deterministic_algorithms
from elocute.engine.learner import Learner
from elocute.engine.position import Position
from elocute.engine.run_folder import RunFolder
from elocute.engine.stopping import Stop
from elocute.engine.trainer import LearnerMaker, Trainer
from elocute.engine.warm_start import freeze
from elocute.engine.xla import XlaLearner
from elocute.errors import ElocuteError, is_lost_contact
from elocute.jobs import strategies
from elocute.jobs.configs import Source, resolve
from elocute.jobs.preparing import build_task, prepare
from elocute.messages import log, only_errors
from elocute.parallel.environment import Launch, current_launch
from elocute.parallel.local import local_processes
from elocute.parallel.stores import connect
from elocute.parallel.team import SOLO, joined, replicas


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


@contextlib.contextmanager
def _launched(config: Config, folder: RunFolder) -> Iterator[Launch | None]:
    launch = current_launch()
    count = strategies.processes_to_start(config)
    is_async = config.parallel.strategy == "parameter_server"
    try:
        if launch or count == 1:
            if launch:
                strategies.check_launch(config, launch)
            yield launch
            return
        if not is_async:
            replicas(config.parallel, count)  # a mismatch should not wait for the processes
        brief = json.dumps({"config": config.model_dump(mode="json"), "folder": str(folder)})
        with local_processes(count, "elocute.jobs.follower", brief, not is_async) as launch:
            yield launch
    except RuntimeError as error:
        if not launch or not is_lost_contact(error):
            raise
        raise ElocuteError(
            f"process {launch.rank} has lost contact with another, whose error says why; the same "
            "command resumes from the last checkpoint"
        ) from None


def _work_for_server(launch: Launch, store: Any, folder: RunFolder, device: torch.device) -> None:
    config = Config.model_validate_json(store.get("config"))
    worker = launch.rank - 1
    # A seed of its own gives each worker its own order of the data.
    own = config.train.model_copy(update={"seed": config.train.seed + worker})
    with only_errors():
        task = build_task(config.model_copy(update={"train": own}), folder, device, is_new=False)
    freeze(task.model, config.train.freeze)
    WorkerLearner(task, config, Position(1, 1), device).work_for(store, worker)


def run_training(
    config: Config,
    provenance: dict[str, Any],
    folder: RunFolder,
    attach: Callable[[Trainer], None] | None = None,
) -> Stop:
    """`attach` may give the leader's trainer more observers and stop rules."""
    with contextlib.ExitStack() as stack:
        if not ((outer := current_launch()) and outer.rank):
            stack.enter_context(folder.claim())
        launch = stack.enter_context(_launched(config, folder))
        stack.enter_context(deterministic_algorithms(config.train.deterministic))
        device = strategies.device_for(config, launch)
        team = SOLO
        store = None
        make_learner: LearnerMaker = XlaLearner if device.type == "xla" else Learner
        if launch and config.parallel.strategy == "parameter_server":
            store = connect(launch, datetime.timedelta(seconds=config.parallel.timeout_seconds))
            if launch.rank:
                _work_for_server(launch, store, folder, device)
                return Stop("the server has stopped", complete=False)
            make_learner = functools.partial(
                ServerLearner, store=store, workers=launch.processes - 1
            )
        elif launch:
            team = stack.enter_context(joined(config.parallel, launch, device))
            make_learner = functools.partial(Learner, team=team)
        trainer = prepare(config, provenance, folder, device, team, make_learner)
        if store:
            store.set("config", trainer.config.model_dump_json())
        if attach and team.is_leader:
            attach(trainer)
        stop = trainer.run()
    if team.is_leader:
        outcome = "is complete" if stop.complete else "is saved; the same command continues it"
        log.info(
            "Stopped at step %s: %s. %s %s.",
            f"{trainer.position.step:,}",
            stop.reason,
            folder,
            outcome,
        )
    if stop.signal_number:
        signal.raise_signal(stop.signal_number)  # now that the run is safe, it has its usual effect
    return stop
