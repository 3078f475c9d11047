"""Evaluations and comparisons, kept in a run's folder for its report page and its model card."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from elocute.data.cache import digest
from elocute.errors import ElocuteError
from elocute.files import read_json_object, shaped, write_atomically
from elocute.messages import json_text, log
from elocute.run.comparison import Comparison
from elocute.store.folder import RunFolder
from elocute.task.evaluation import Sample

FORMAT_VERSION = 1


class Scores(BaseModel):
    metrics: dict[str, float]
    interval: tuple[float, float] | None = None  # of the WER
    by: str | None = None
    groups: dict[str, dict[str, float]] = {}
    worst: list[Sample] = []


class Result(BaseModel):
    version: int = FORMAT_VERSION
    data: str
    options: str = ""
    task: str | None = None
    steps: tuple[int, ...] = ()  # of the checkpoints that were used
    scores: Scores | None = None
    comparison: Comparison | None = None


def corpus_names(paths: list[Path]) -> str:
    """Without the folders above, which say more of a machine than of the data."""
    return ", ".join("/".join(path.absolute().parts[1:][-2:]) for path in paths)


def describe_options(options: Mapping[str, Any]) -> str:
    """As `beam=8 lm=words.arpa`."""

    def brief(key: str, value: Any) -> Any:
        if key in ("lm", "rescore"):
            return Path(value).name if isinstance(value, str | Path) else "yes"
        return len(value) if key == "hot_words" and not isinstance(value, str) else value

    given = {
        key: x for key, x in options.items() if x is not None and (x is not False or key == "vad")
    }
    return " ".join(f"{key}={brief(key, value)}" for key, value in given.items())


def keep_result(result: Result, run: Path) -> None:
    """It replaces an earlier one of the same job. A model that is no run has nowhere to keep it."""
    folder = RunFolder(run)
    if not folder.exists():
        return
    detail = (result.comparison.names, result.comparison.by) if result.comparison else None
    by = result.scores.by if result.scores else None
    name = digest(result.data, result.options, result.task, result.steps, detail, by)
    with contextlib.suppress(OSError):  # a run may be someone else's, and its scores are printed
        write_atomically(folder.results / f"{name}.json", json_text(result.model_dump()))


def kept_results(folder: RunFolder) -> list[Result]:
    """The oldest first."""
    results = []
    for file in sorted(folder.results.glob("*.json"), key=lambda file: file.stat().st_mtime_ns):
        try:
            stored = read_json_object(file)
            if stored.get("version") != FORMAT_VERSION:
                raise ElocuteError(f"{file} was written by a newer elocute; upgrade to read it")
            results.append(shaped(stored, Result, file))
        except ElocuteError as error:
            log.warning("%s. It is left out.", error)
    return results
