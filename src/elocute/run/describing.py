"""What a model is, from its files alone. No model is built, and no plugin is needed."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from elocute.config.keys import entries
from elocute.errors import ElocuteError
from elocute.importers.base import read_source
from elocute.messages import printable
from elocute.run.loading import model_config
from elocute.run.task_configs import prefix_of, task_names
from elocute.store.checkpoints import DamagedCheckpoint, read_checkpoint
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import Record
from elocute.store.objective import Objective
from elocute.store.selection import select_weights
from elocute.task.evaluation import format_scores

_KIND_ENDINGS = ("task", ".kind", "optim.name")


def _sizes(weights: Mapping[str, Tensor], depth: int = 1) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for name, tensor in weights.items():
        sizes[".".join(name.split(".")[:depth])] += tensor.numel()
    return dict(sorted(sizes.items()))


def _components(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.endswith(_KIND_ENDINGS)}


def _best(folder: RunFolder, scores: list[Record]) -> Record | None:
    best = folder.jobs()[-1].get("best")
    ranking = Objective(*best["objective"]).ranking(scores, best["after_step"]) if best else []
    return next(record for record in scores if record["step"] == ranking[0]) if ranking else None


def _of_run(folder: RunFolder) -> dict[str, Any]:
    draft = folder.draft()
    jobs = folder.jobs()
    steps = folder.checkpoints.steps()
    scores = folder.scores(folder.reporting_job())
    weights = select_weights(folder) if steps else {}
    is_complete = bool(steps) and _is_complete(folder.checkpoints.path(steps[-1]))
    return {
        "components": _components(_settings_in_use(folder)),
        "weights": _sizes(weights, depth=1 if task_names(draft) == [None] else 2),
        "files": [file.name for file in folder.task_files()],
        "checkpoints": steps,
        "complete": is_complete,
        "converted_from": jobs[0].get("converted_from"),
        "written_by": jobs[-1].get("versions", {}).get("elocute"),
        "last_validation": scores[-1] if scores else None,
        "best_validation": _best(folder, scores),
    }


def _is_complete(checkpoint: Path) -> bool:
    try:
        return bool(read_checkpoint(checkpoint, first_of=()).state["complete"])
    except DamagedCheckpoint:
        return False


def _settings_in_use(folder: RunFolder) -> dict[str, Any]:
    """The first release stored every task's keys, and not just those in use."""
    draft = folder.draft()
    try:
        tasks = {name: model_config(folder, name) for name in task_names(draft)}
    except ElocuteError:  # a plugin is missing, and that release had none
        return draft.values()
    in_use = {
        x.key: x.value for name, task in tasks.items() for x in entries(task, prefix_of(name))
    }
    engine = {
        key: x for key, x in draft.values().items() if key == "optim.name" or "loss_terms" in key
    }
    return in_use | engine


def info(model: str | Path) -> dict[str, Any]:
    """What `elocute info --json` prints of a run, another program's checkpoint or a hub name.

    That has its `components`, and the number of `weights` in each part. For a run it also has its
    `checkpoints`, and its `last_validation` and `best_validation`.
    """
    folder = RunFolder(model)
    if folder.exists():
        return {"name": str(model)} | _of_run(folder)
    source = read_source(str(model))
    return {
        "name": source.name,
        "components": _components(source.settings),
        "weights": _sizes(source.weights),
        "files": list(source.files),
        "settings": source.settings,
        "recipe": source.recipe,
    }


def _validation(record: Record) -> str:
    scores = {key: x for key, x in record.items() if key.startswith("valid_") and x is not None}
    return f"{format_scores(scores)}, at step {record['step']:,}"


def describe(facts: dict[str, Any]) -> str:
    """`info`'s result, for people."""
    rows = {key.removesuffix(".kind"): x for key, x in facts["components"].items()}
    rows |= {
        key: x for key, x in facts.get("settings", {}).items() if key not in facts["components"]
    }
    rows["weights"] = f"{sum(facts['weights'].values()):,}"
    rows |= {f"  {part}": f"{size:,}" for part, size in facts["weights"].items()}
    rows["files"] = ", ".join(facts["files"]) or "none"
    if "checkpoints" in facts:
        steps = ", ".join(map(str, facts["checkpoints"][-10:])) or "none yet"
        rows["checkpoints"] = f"{steps} ({'complete' if facts['complete'] else 'unfinished'})"
    for key in ("last_validation", "best_validation"):
        if facts.get(key):
            rows[key.replace("_", " ")] = _validation(facts[key])
    rows |= {k.replace("_", " "): facts[k] for k in ("converted_from", "recipe") if facts.get(k)}
    if facts.get("written_by"):
        rows["written by"] = f"elocute {facts['written_by']}"
    width = max(map(len, rows))
    lines = [facts["name"], *(f"  {key:<{width}}  {value}" for key, value in rows.items())]
    return "\n".join(map(printable, lines))
