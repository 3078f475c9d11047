"""A whole task from a model and a loss, with the rest supplied."""

import functools
import hashlib
import json
import statistics
from collections import defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.data.corpus.splitting import expect_some, split_ungrouped
from elocute.data.loader.sampler import plain_batches, plain_sampler
from elocute.importers.source import Source
from elocute.io.paths import expand_pattern
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import WHOLE, Shard
from elocute.scoring.evaluation import Evaluation, Metrics
from elocute.task.config import Scorer, TaskConfig
from elocute.task.training import Context, Task, Term, split_round_robin


class SimpleTaskConfig(TaskConfig):
    """A task whose examples fit in a list. Define `build_model` and `loss`.

    It shuffles, holds out validation data, splits batches over processes and resumes exactly.
    """

    metrics: ClassVar[Metrics] = {"loss": "min"}
    """What `scores` gives, the main one first, each with "min" or "max"."""

    def read(self, path: Path) -> Sequence[Any]:
        """The examples in one of the data's files. By default, each line is read as JSON."""
        return [_parse(line, path, number) for number, line in read_lines(path) if line.strip()]

    def prepare(self, examples: list[Any], folder: Path) -> None:
        """Writes what `build_model` needs to know of the training data, such as a vocabulary."""

    def loss(self, model: Any, examples: list[Any]) -> Tensor:
        """The loss of each example, as a tensor of the shape [len(examples)]."""
        raise NotImplementedError

    def scores(self, model: Any, examples: list[Any]) -> dict[str, Tensor]:
        """Each metric's value for each example. Validation reports their means."""
        return {"loss": self.loss(model, examples)}

    def build_task(self, context: Context) -> Task[Any]:
        return _SimpleTask(self, context)

    def scorer(self, model: Any, paths: list[Path]) -> Scorer:
        paths = self.data.scored_paths(paths)
        examples = _read(self, paths) if paths else expect_some(_train_and_valid(self)[1])
        return functools.partial(_evaluate, self, model, examples, WHOLE)


class _Named(NamedTuple):
    name: str
    example: Any


def _parse(line: str, path: Path, number: int) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise ElocuteError(f"{path}:{number}: not JSON; write one example to a line") from None


def _read(config: SimpleTaskConfig, patterns: list[Path]) -> list[_Named]:
    examples = [
        _Named(f"{path}: example {number}", example)
        for pattern in patterns
        for path in expand_pattern(pattern)
        for number, example in enumerate(config.read(path), 1)
    ]
    if not examples:
        raise ElocuteError(f"{', '.join(map(str, patterns))}: there are no examples")
    return examples


def _train_and_valid(config: SimpleTaskConfig) -> tuple[list[_Named], list[_Named]]:
    examples = _read(config, config.data.training_paths())
    if config.data.valid:
        return examples, _read(config, config.data.valid)
    return split_ungrouped(examples, config.data.valid_fraction, config.data.valid_max)


def _content(value: Any) -> Any:
    """Stands for what JSON cannot hold. A path counts by its name, so that data may move."""
    if isinstance(value, Path):
        return value.name
    if hasattr(value, "tolist"):
        return value.tolist()
    return getattr(value, "__dict__", type(value).__name__)


def _fingerprint(examples: list[_Named]) -> str:
    digest = hashlib.sha256()
    for _, example in examples:
        digest.update(json.dumps(example, default=_content, skipkeys=True).encode())
    return digest.hexdigest()


def _one_for_each(values: Tensor, count: int, what: str) -> Tensor:
    """A mean in their place would be weighted wrongly, in silence."""
    if values.shape != (count,):
        raise ElocuteError(
            f"{what} has the shape {list(values.shape)} for {count} example(s); give one value "
            'for each, as reduction="none" does'
        )
    return values


@torch.no_grad()
def _evaluate(
    config: SimpleTaskConfig, model: Any, examples: list[_Named], shard: Shard
) -> Evaluation:
    rows: dict[int, dict[str, Any]] = defaultdict(dict)
    for indices in shard.of(plain_batches(len(examples), config.data.valid_batch_size)):
        scores = config.scores(model, [examples[index].example for index in indices])
        if scores.keys() != config.metrics.keys():
            raise ElocuteError(
                f"the task {config.task} scores {', '.join(scores)}, but its `metrics` names "
                f"{', '.join(config.metrics)}; make them agree"
            )
        for metric, values in scores.items():
            values = _one_for_each(values, len(indices), f"the score {metric}")
            for index, value in zip(indices.tolist(), values.tolist(), strict=True):
                rows[index][metric] = float(value)
    for others in shard.gather(dict(rows)):
        rows.update(others)
    ordered = [{"origin": name} | rows[index] for index, (name, _) in enumerate(examples)]
    means = {
        metric: statistics.fmean(rows[i][metric] for i in sorted(rows)) for metric in config.metrics
    }
    return Evaluation(means, details={"examples": len(examples)}, rows=ordered)


class _SimpleTask(Task[list[_Named]]):
    def __init__(self, config: SimpleTaskConfig, context: Context) -> None:
        self._config = config
        self._context = context
        self._train, self._valid = _train_and_valid(config)
        self._sampler = plain_sampler(config.data, np.ones(len(self._train)), context.seed)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self.metrics = config.metrics
        self.can_validate = bool(self._valid)
        self.fingerprint = _fingerprint(self._train) + _fingerprint(self._valid)

    def prepare(self, source: Source | None) -> None:
        folder = self._context.folder
        if not source:
            self._config.prepare([example for _, example in self._train], folder)
            return
        for name, data in source.files.items():  # the weights were made for these
            (folder / name).write_bytes(data)

    def batches(self, first_step: int) -> Generator[list[_Named], None, None]:
        for _, indices in self._sampler.batches(first_step):
            yield [self._train[index] for index in self._context.shard.of(indices)]

    def hardest_batches(self) -> list[list[_Named]]:
        fullest = self._sampler.heaviest(np.ones(len(self._train)))
        return [[self._train[index] for index in fullest[:: self._context.shard.count]]]

    def terms(self, batch: list[_Named]) -> dict[str, Term]:
        return {self._config.task: Term(1.0, len(batch))}

    def split(self, batch: list[_Named], count: int) -> list[list[_Named]]:
        return split_round_robin(batch, count)

    def loss_sums(self, micro_batch: list[_Named]) -> dict[str, Tensor]:
        losses = self._config.loss(self.model, [example for _, example in micro_batch])
        return {self._config.task: _one_for_each(losses, len(micro_batch), "the loss").sum()}

    def names(self, batch: list[_Named]) -> list[str]:
        return [name for name, _ in batch]

    def validate(self, model: Any, shard: Shard) -> Evaluation:
        return _evaluate(self._config, model, self._valid, shard)
