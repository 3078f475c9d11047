"""Scores a run: once, or as an evaluator job that takes its checkpoints as they appear."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from elocute.config.engine import NAME_PATTERN, TRAINER_JOB
from elocute.config.task import DataConfig
from elocute.data.corpus import Corpus
from elocute.engine.checkpoints import DamagedCheckpoint, read_checkpoint
from elocute.engine.devices import choose_device
from elocute.engine.locks import locked
from elocute.engine.metrics_log import Record, append_record, drop_records_after, read_records
from elocute.engine.run_folder import RunFolder
from elocute.errors import ElocuteError
from elocute.jobs.loading import blank_model, fill, load
from elocute.messages import log
from elocute.tasks.asr.evaluation import evaluate
from elocute.tasks.asr.preparation import read_corpora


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


def follow(
    folder: RunFolder,
    data: list[Path] | None,
    job: str,
    device: str = "auto",
    task: str | None = None,
    wait: Callable[[], None] = lambda: time.sleep(0.5),
) -> Iterator[Record]:
    """Yields each checkpoint's scores, oldest first, until the run is complete.

    While this holds its lock, the trainer deletes no checkpoint that it has yet to score.
    """
    if job == TRAINER_JOB or not re.fullmatch(NAME_PATTERN, job):
        raise ElocuteError(f"{job!r} cannot name an evaluator; use a name such as evaler_dev")
    chosen_device = choose_device(device)
    if not folder.config_file.exists():
        log.info("Waiting for a run to start in %s.", folder)
    while not folder.config_file.exists() or not folder.jobs():
        wait()
    corpus = _corpus(blank_model(folder, task).config.data, data)
    folder.evaluations.mkdir(exist_ok=True)
    scores_file, store = folder.scores_file(job), folder.checkpoints
    with locked(
        folder.evaluator_lock(job), f"{job} is following {folder} already; use another --job"
    ):
        done = max((record["step"] for record in read_records(scores_file)), default=0)
        drop_records_after(scores_file, done)
        damaged: set[int] = set()
        while True:
            steps = store.steps()
            for step in (step for step in steps if step > done or step == steps[-1]):
                try:
                    state, groups = read_checkpoint(
                        store.path(step), ("ema", "model") if step > done else ()
                    )
                except DamagedCheckpoint as error:
                    if step not in damaged:
                        log.warning("%s; that checkpoint is passed over", error)
                    damaged.add(step)
                    continue
                for weights in groups.values():
                    model = blank_model(folder, task)
                    fill(model, weights, folder, task)
                    metrics = evaluate(model.to(chosen_device), corpus).metrics
                    prefix = f"valid_{task}/" if task else "valid_"
                    record = {"step": step, **{prefix + name: x for name, x in metrics.items()}}
                    append_record(scores_file, record)
                    done = step
                    yield record
                if state["complete"] and step == store.steps()[-1] and not folder.is_training():
                    return
            wait()
