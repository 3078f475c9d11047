"""How a fine-tuned model compares, on validation data, with the one that it started from."""

import math

from elocute.messages import log
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.metrics_log import Record
from elocute.store.objective import Objective
from elocute.store.selection import ranked_steps
from elocute.task.evaluation import format_scores


def _as_text(record: Record, baseline: Record) -> str:
    return format_scores(
        {key: math.nan if record[key] is None else record[key] for key in baseline}
    )


def _objective(folder: RunFolder, baseline: Record) -> Objective:
    """The run's own, unless the two models' scores cannot be compared by it, as by their losses."""
    objective = Objective(*folder.jobs()[-1]["best"]["objective"])
    return objective if objective.key in baseline else Objective(next(iter(baseline)), True)


def report(folder: RunFolder) -> None:
    """Says what a complete run has gained."""
    baseline = folder.baseline()
    scores = folder.scores(TRAINER_JOB)
    if baseline and scores:
        before, after = _as_text(baseline, baseline), _as_text(scores[-1], baseline)
        log.info("On the validation data:\n  before  %s\n  after   %s", before, after)
        warn_if_worse(folder, "last")


def warn_if_worse(folder: RunFolder, checkpoint: str | int) -> None:
    """Goes by the newest validation up to that checkpoint."""
    baseline = folder.baseline()
    scores = folder.scores(TRAINER_JOB) if baseline else []
    if not (baseline and scores):
        return
    by_step = {record["step"]: record for record in scores}
    kept = folder.checkpoints.steps()
    best = next((step for step in ranked_steps(folder, scores) if step in kept), None)
    chosen = {"last": kept[-1], "best": best or 0}.get(str(checkpoint))
    step = max(
        (x for x in by_step if x <= (int(checkpoint) if chosen is None else chosen)), default=None
    )
    objective = _objective(folder, baseline)

    def is_worse(record: Record) -> bool:
        return objective.cost(record[objective.key]) > objective.cost(baseline[objective.key])

    if step is not None and is_worse(by_step[step]):
        cure = "Keep that one, or train anew with more data or a lower optim.lr."
        if best is not None and not is_worse(by_step[best]):
            cure = f"Step {best:,} is not worse: use --checkpoint best."
        log.warning(
            "%s is worse on validation than the model that it started from: %s at step %s, "
            "against %s. %s",
            *(folder, _as_text(by_step[step], baseline), f"{step:,}"),
            *(_as_text(baseline, baseline), cure),
        )
