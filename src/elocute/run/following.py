"""An evaluator beside a trainer, which scores a run's checkpoints as they appear."""

import re
import time
from collections.abc import Callable, Iterator

from torch import Tensor

from elocute.config.registry import NAME_PATTERN
from elocute.run.evaluating import Scoring
from elocute.run.loading import build_stored_model, load_weights, model_config
from elocute.run.resolve.task_configs import task_names
from elocute.runtime.devices import choose_device
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.scoring.evaluation import combine
from elocute.store.checkpoints import (
    INFERENCE_GROUPS,
    DamagedCheckpoint,
    merge_adapters,
    read_checkpoint,
)
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.locks import locked
from elocute.store.metrics_log import Record, append_record, drop_records_after

_POLL_SECONDS = 0.5


def _weights_scorer(
    folder: RunFolder, scoring: Scoring, device: str, task: str | None
) -> Callable[[dict[str, Tensor]], dict[str, float]]:
    """Weights -> scores, named as the trainer names them. Without `task`, all tasks count."""
    names = [task] if task else task_names(folder.draft())
    models = {
        name: build_stored_model(folder, name, model_config(folder, name)).to(choose_device(device))
        for name in names
    }
    scorers = {name: scoring.scorer(model) for name, model in models.items()}

    def scores(weights: dict[str, Tensor]) -> dict[str, float]:
        weights = merge_adapters(weights)
        results = {}
        for name, model in models.items():
            load_weights(model, weights, folder, name)
            results[name or ""] = scorers[name]()
        metrics = (results.get("") or combine(results)).metrics
        return {f"valid_{key}": value for key, value in metrics.items()}

    return scores


def follow_run(
    folder: RunFolder, scoring: Scoring, job: str, device: str, task: str | None
) -> Iterator[Record]:
    if job == TRAINER_JOB or not re.fullmatch(NAME_PATTERN, job):
        raise ElocuteError(f"{job!r} cannot name an evaluator; use a name such as evaler_dev")
    if not folder.config_file.exists():
        log.info("Waiting for a run to start in %s.", folder)
    while not folder.config_file.exists() or not folder.jobs():
        time.sleep(_POLL_SECONDS)
    folder.evaluations.mkdir(exist_ok=True)
    scores_file = folder.scores_file(job)
    store = folder.checkpoints
    refusal = f"{job} is following {folder} already; use another --job"
    with locked(folder.evaluator_lock(job), refusal):
        if done := folder.scored_up_to(job):
            log.info("%s has scored up to step %d already; another --job starts afresh.", job, done)
        drop_records_after(scores_file, done)
        scores = _weights_scorer(folder, scoring, device, task)
        damaged = set()
        while True:
            steps = store.steps()
            done = folder.scored_up_to(job)  # a trainer that goes back drops scores
            # With nothing to score, the last checkpoint still says whether the run is complete.
            due = [step for step in steps if step > done] or steps[-1:]
            for step in due:
                try:
                    wanted = INFERENCE_GROUPS if step > done else ()
                    state, groups = read_checkpoint(store.path(step), wanted)
                except DamagedCheckpoint as error:
                    if step not in damaged:
                        log.warning("%s; that checkpoint is passed over", error)
                    damaged.add(step)
                    continue
                for weights in groups.values():
                    record = {"step": step, **scores(weights)}
                    append_record(scores_file, record)
                    yield record
                if state["complete"] and not folder.is_training() and step == store.steps()[-1]:
                    return
            time.sleep(_POLL_SECONDS)
