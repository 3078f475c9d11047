"""Scores a run: once, or as an evaluator job that takes its checkpoints as they appear."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from torch import Tensor

from elocute.config.engine import NAME_PATTERN, TRAINER_JOB
from elocute.config.task import DataConfig
from elocute.data.corpus import Corpus
from elocute.engine.checkpoints import DamagedCheckpoint, read_checkpoint
from elocute.engine.devices import choose_device
from elocute.engine.locks import locked
from elocute.engine.metrics_log import Record, append_record, drop_records_after, read_records
from elocute.engine.multitask import combine
from elocute.engine.run_folder import RunFolder
from elocute.errors import ElocuteError
from elocute.jobs.loading import blank_model, fill, load
from elocute.messages import log
from elocute.tasks.asr.evaluation import evaluate
from elocute.tasks.asr.preparation import read_corpora

_POLL_SECONDS = 0.5


def _corpus(config: DataConfig, paths: list[Path] | None) -> Corpus:
    corpus = Corpus(paths or config.valid) if paths or config.valid else read_corpora(config)[1]
    if not len(corpus):
        raise ElocuteError("the run has no validation data; give --data")
    return corpus


def score_run(
    folder: RunFolder,
    data: list[Path] | None,
    device: str = "auto",
    checkpoint: str | int = "last",
    average: int = 1,
    task: str | None = None,
) -> tuple[dict[str, float], Corpus]:
    model = load(folder.path, device=device, checkpoint=checkpoint, average=average, task=task)
    corpus = _corpus(model.config.data, data)
    return evaluate(model, corpus).metrics, corpus


def _scorer(
    folder: RunFolder, data: list[Path] | None, device: str, task: str | None
) -> Callable[[dict[str, Tensor]], dict[str, float]]:
    """Weights -> metrics, named as the trainer names them. Without `task`, all tasks count."""
    names: list[str | None] = [task] if task else [*folder.config().tasks] or [None]
    models = {name: blank_model(folder, name).to(choose_device(device)) for name in names}
    corpora = {name: _corpus(model.config.data, data) for name, model in models.items()}

    def score(weights: dict[str, Tensor]) -> dict[str, float]:
        results = {}
        for name, model in models.items():
            fill(model, weights, folder, name)
            results[name or ""] = evaluate(model, corpora[name])
        return (results.get("") or combine(results)).metrics

    return score


def follow(
    folder: RunFolder,
    data: list[Path] | None,
    job: str,
    device: str = "auto",
    task: str | None = None,
) -> Iterator[Record]:
    """Yields each checkpoint's scores, oldest first, until the run is complete.

    While this holds its lock, the trainer deletes no checkpoint that it has yet to score.
    """
    if job == TRAINER_JOB or not re.fullmatch(NAME_PATTERN, job):
        raise ElocuteError(f"{job!r} cannot name an evaluator; use a name such as evaler_dev")
    if not folder.config_file.exists():
        log.info("Waiting for a run to start in %s.", folder)
    while not folder.config_file.exists() or not folder.jobs():
        time.sleep(_POLL_SECONDS)
    folder.evaluations.mkdir(exist_ok=True)
    scores_file, store = folder.scores_file(job), folder.checkpoints

    def scored_up_to() -> int:  # read afresh, since a trainer that goes back drops scores
        return max((record["step"] for record in read_records(scores_file)), default=0)

    with locked(
        folder.evaluator_lock(job), f"{job} is following {folder} already; use another --job"
    ):
        if done := scored_up_to():
            log.info("%s has scored up to step %d already; another --job starts afresh.", job, done)
        drop_records_after(scores_file, done)
        score, damaged = _scorer(folder, data, device, task), set()
        while True:
            steps, done = store.steps(), scored_up_to()
            for step in [step for step in steps if step > done] or steps[-1:]:
                try:
                    wanted = ("ema", "model") if step > done else ()
                    state, groups = read_checkpoint(store.path(step), wanted)
                except DamagedCheckpoint as error:
                    if step not in damaged:
                        log.warning("%s; that checkpoint is passed over", error)
                    damaged.add(step)
                    continue
                for weights in groups.values():
                    record = {"step": step, **{f"valid_{k}": x for k, x in score(weights).items()}}
                    append_record(scores_file, record)
                    yield record
                if state["complete"] and not folder.is_training() and step == store.steps()[-1]:
                    return
            time.sleep(_POLL_SECONDS)
