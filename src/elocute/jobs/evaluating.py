"""Scores a run: once, or as an evaluator job that takes its checkpoints as they appear."""

import functools
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from elocute.config.engine import NAME_PATTERN, TRAINER_JOB
from elocute.config.section import revised
from elocute.engine.checkpoints import DamagedCheckpoint, read_checkpoint
from elocute.engine.devices import choose_device
from elocute.engine.locks import locked
from elocute.engine.metrics_log import Record, append_record, drop_records_after, read_records
from elocute.engine.multitask import combine
from elocute.engine.run_folder import RunFolder
from elocute.engine.task import Evaluation
from elocute.errors import ElocuteError
from elocute.jobs.loading import blank_model, fill
from elocute.jobs.rescoring import with_rescoring
from elocute.messages import log
from elocute.tasks.asr.decoder import Decoder
from elocute.tasks.asr.evaluation import evaluate
from elocute.tasks.kinds import kind_of

_POLL_SECONDS = 0.5


class Scoring(NamedTuple):
    """What to score on, and how that differs from the run's own validation."""

    data: list[Path]
    root: Path | None = None
    allow_commands: bool = False
    normalize: bool = False
    beam: int | None = None
    hot_words: list[str] | None = None
    batch_size: int | None = None

    def scorer(self, model: Any) -> Callable[[], Evaluation]:
        """Reads the data now, and scores whatever weights the model has when called."""
        return functools.partial(kind_of(model.config).score, model, self._read(model))

    def rescored(
        self, model: Any, run: Path, language: Path | None, weight: float | None
    ) -> Evaluation:
        corpus = self._read(model)
        decoder = Decoder(model, *with_rescoring(model, run, model.config.decode, language, weight))
        return evaluate(decoder, corpus)

    def _read(self, model: Any) -> Any:
        config = model.config
        normalize = self.normalize or None
        if config.task != "asr" and (self.beam or self.hot_words or normalize):
            raise ElocuteError("--beam, --hot-word and --normalize are for recognisers")
        # A stored config is a file like any other, so it cannot allow commands.
        reading = {
            "root": self.root,
            "allow_commands": self.allow_commands,
            "valid_batch_size": self.batch_size,
        }
        data = revised(config.data, **reading, lowercase=normalize, strip_punctuation=normalize)
        decode = revised(config.decode, beam=self.beam, hot_words=self.hot_words)
        model.config = config.model_copy(update={"data": data, "decode": decode})
        return kind_of(config).scored_data(model, self.data)


def _scorer(
    folder: RunFolder, scoring: Scoring, device: str, task: str | None
) -> Callable[[dict[str, Tensor]], dict[str, float]]:
    """Weights -> metrics, named as the trainer names them. Without `task`, all tasks count."""
    names: list[str | None] = [task] if task else [*folder.config().tasks] or [None]
    models = {name: blank_model(folder, name).to(choose_device(device)) for name in names}
    scorers = {name: scoring.scorer(model) for name, model in models.items()}

    def metrics(weights: dict[str, Tensor]) -> dict[str, float]:
        results = {}
        for name, model in models.items():
            fill(model, weights, folder, name)
            results[name or ""] = scorers[name]()
        return (results.get("") or combine(results)).metrics

    return metrics


def follow(
    folder: RunFolder,
    scoring: Scoring,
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
    scores_file = folder.scores_file(job)
    store = folder.checkpoints

    def scored_up_to() -> int:  # read afresh, since a trainer that goes back drops scores
        return max((record["step"] for record in read_records(scores_file)), default=0)

    with locked(
        folder.evaluator_lock(job), f"{job} is following {folder} already; use another --job"
    ):
        if done := scored_up_to():
            log.info("%s has scored up to step %d already; another --job starts afresh.", job, done)
        drop_records_after(scores_file, done)
        metrics = _scorer(folder, scoring, device, task)
        damaged = set()
        while True:
            steps = store.steps()
            done = scored_up_to()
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
                    record = {
                        "step": step,
                        **{f"valid_{k}": x for k, x in metrics(weights).items()},
                    }
                    append_record(scores_file, record)
                    yield record
                if state["complete"] and not folder.is_training() and step == store.steps()[-1]:
                    return
            time.sleep(_POLL_SECONDS)
