"""One trial: a run that is stopped early if it falls behind the others."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elocute.config.draft import Draft
from elocute.engine.config import EngineConfig
from elocute.engine.stopping import Stop
from elocute.engine.trainer import Trainer
from elocute.run.children import start_child
from elocute.run.evaluating import Scoring
from elocute.run.following import follow_run
from elocute.run.launch import run_training
from elocute.run.resolve.config import build_config
from elocute.runtime.errors import ElocuteError
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.objective import Objective

_PRUNED = Stop("the trial is behind the median of the others", complete=True)


class Contradictory(ElocuteError):
    """The values that were drawn do not make a valid config."""


def trial_folder(out: Path, trial: Any) -> RunFolder:
    return RunFolder(out / f"trial-{trial.number:03d}")


def _score_checkpoints(folder: RunFolder, config: EngineConfig) -> None:
    for _ in follow_run(folder, Scoring([], {}), config.reporting_job, config.train.device, None):
        pass


@contextlib.contextmanager
def _evaluator(folder: RunFolder, config: EngineConfig) -> Iterator[None]:
    """Runs the reporting job beside the trainer, unless the trainer is that job."""
    if config.reporting_job == TRAINER_JOB:
        yield
        return
    with start_child(functools.partial(_score_checkpoints, folder, config)) as process:
        try:
            yield
            if process.wait():
                raise ElocuteError(f"the evaluator of {folder} failed; its error is above")
        finally:
            process.terminate()


def run_trial(trial: Any, draft: Draft, out: Path) -> float | None:
    """The best of the reporting job's scores, as a cost; None if the trial was pruned."""
    folder = trial_folder(out, trial)
    try:
        config = build_config(draft).engine
    except ElocuteError as error:
        raise Contradictory(str(error)) from None
    reported = set(trial.study.trials[trial.number].intermediate_values)

    def pruning(trainer: Trainer) -> None:
        trial.set_user_attr("objective", trainer.objective)

        def check() -> Stop | None:
            for step, cost in trainer.objective.costs(trainer.scores(config.reporting_job)).items():
                if step not in reported:
                    reported.add(step)
                    trial.report(cost, step)
                    if trial.should_prune():
                        trial.set_user_attr("pruned", True)
                        return _PRUNED
            return None

        trainer.stop_rules.append(check)

    if not trial.user_attrs.get("pruned"):
        with _evaluator(folder, config):
            stop = run_training(draft, folder, pruning)
            if not stop.complete:
                raise ElocuteError(f"{stop.reason}; the same command continues the search")
    if trial.user_attrs.get("pruned"):
        return None
    costs = Objective(*trial.user_attrs["objective"]).costs(folder.scores(config.reporting_job))
    if not costs:
        raise ElocuteError(f"{folder} was never scored; give data.valid or data.valid_fraction")
    return min(costs.values())
