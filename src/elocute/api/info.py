"""What a model is, from its files alone. No model is built, and no plugin is needed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from elocute.importers.base import read_source
from elocute.run.resolve.task_configs import task_names
from elocute.runtime.messages import printable
from elocute.store.checkpoints import DamagedCheckpoint, read_checkpoint
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import Record
from elocute.store.selection import ranked_steps, select_weights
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
    ranking = ranked_steps(folder, scores)
    return next(record for record in scores if record["step"] == ranking[0]) if ranking else None


def _of_run(folder: RunFolder) -> dict[str, Any]:
    draft = folder.draft()
    jobs = folder.jobs()
    steps = folder.checkpoints.steps()
    scores = folder.scores(folder.reporting_job())
    weights = select_weights(folder) if steps else {}
    is_complete = bool(steps) and _is_complete(folder.checkpoints.path(steps[-1]))
    return {
        "components": _components(draft.values()),
        "weights": _sizes(weights, depth=1 if task_names(draft) == [None] else 2),
        "files": [file.name for file in folder.task_files()],
        "checkpoints": steps,
        "complete": is_complete,
        "converted_from": jobs[0].get("converted_from"),
        "written_by": jobs[-1].get("versions", {}).get("elocute"),
        "started_from": jobs[-1].get("started_from"),
        "untouched_validation": folder.baseline(),
        "last_validation": scores[-1] if scores else None,
        "best_validation": _best(folder, scores),
    }


def _is_complete(checkpoint: Path) -> bool:
    try:
        return bool(read_checkpoint(checkpoint, first_of=()).state["complete"])
    except DamagedCheckpoint:
        return False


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
        "name": source.pinned or source.name,
        "components": _components(source.settings),
        "weights": _sizes(source.weights),
        "files": list(source.files),
        "settings": source.settings,
        "recipe": source.recipe,
    }


def _validation(record: Record) -> str:
    scores = {key: x for key, x in record.items() if key.startswith("valid_") and x is not None}
    return f"{format_scores(scores)}, at step {record['step']:,}"


def _rows(facts: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in (facts["components"] | facts.get("settings", {})).items():
        yield key.removesuffix(".kind"), value
    yield "weights", f"{sum(facts['weights'].values()):,}"
    for part, size in facts["weights"].items():
        yield f"  {part}", f"{size:,}"
    yield "files", ", ".join(facts["files"]) or "none"
    if "checkpoints" in facts:
        steps = ", ".join(map(str, facts["checkpoints"][-10:])) or "none yet"
        yield "checkpoints", f"{steps} ({'complete' if facts['complete'] else 'unfinished'})"
    if facts.get("started_from"):
        yield "started from", ", ".join(facts["started_from"])
    if facts.get("untouched_validation"):
        yield "before training", format_scores(facts["untouched_validation"])
    for key in ("last_validation", "best_validation"):
        if facts.get(key):
            yield key.replace("_", " "), _validation(facts[key])
    for key in ("converted_from", "recipe"):
        if facts.get(key):
            yield key.replace("_", " "), facts[key]
    if facts.get("written_by"):
        yield "written by", f"elocute {facts['written_by']}"


def describe(facts: dict[str, Any]) -> str:
    """`info`'s result, for people."""
    rows = list(_rows(facts))
    width = max(len(label) for label, _ in rows)
    lines = [facts["name"], *(f"  {label:<{width}}  {value}" for label, value in rows)]
    return "\n".join(map(printable, lines))
