"""Which task each step trains: a function of the seed, the step and the scores before it."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from elocute.engine.config import ADAPTIVE_SCHEDULES, EngineConfig
from elocute.store.metrics_log import Record
from elocute.store.objective import Objective

_BLOCK = 4096  # steps drawn at a time


def _draws(config: EngineConfig, block: int) -> np.ndarray:
    seeds = np.random.SeedSequence(config.train.seed, spawn_key=(3, block))
    return np.random.default_rng(seeds).random((_BLOCK, 1))


def _draw_task(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    edges = weights.cumsum(-1)
    return (draws * edges[..., -1:] >= edges[..., :-1]).sum(-1)


def task_choices(config: EngineConfig, block: int) -> np.ndarray:
    """The index of the task that each step of a block trains, unless scores decide."""
    tasks = list(config.tasks.values())
    schedule = config.multitask.schedule
    steps = np.arange(block * _BLOCK, (block + 1) * _BLOCK)
    if schedule == "round_robin":
        return steps % len(tasks)
    if schedule == "sequential":
        return np.cumsum([task.steps or 0 for task in tasks[:-1]]).searchsorted(steps, "right")
    first = np.array([task.weight for task in tasks])
    if schedule == "piecewise":
        stages = config.multitask.stages
        table = np.array(
            [[stage.weights.get(name, 0) for name in config.tasks] for stage in stages]
        )
        places = np.cumsum([stage.steps for stage in stages[:-1]]).searchsorted(steps, "right")
        return _draw_task(_draws(config, block), table[places])
    final = np.array([t.weight if t.final_weight is None else t.final_weight for t in tasks])
    decay = np.exp(-np.minimum(config.multitask.alpha * steps, 600))[:, None]
    weights = {
        "constant": np.tile(first, (_BLOCK, 1)),
        "exponential": final + (first - final) * decay,
        "sigmoid": final + (2 * first - final) * decay,
    }[schedule]
    return _draw_task(_draws(config, block), weights)


def _attained(score: float | None, expected: float, lower_is_better: bool) -> float:
    """How much of its expected score a task has reached, from 0 to 1."""
    if score is None or np.isnan(score):
        return 0.0
    share = expected / max(score, 1e-30) if lower_is_better else score / expected
    return min(max(share, 0), 1)


def adaptive_weights(
    config: EngineConfig, objectives: Mapping[str, Objective], scores: Record
) -> np.ndarray:
    attained = np.array(
        [
            _attained(scores.get(key), config.tasks[name].expected or 1, lower_is_better)
            for name, (key, lower_is_better) in objectives.items()
        ]
    )
    multitask = config.multitask
    attained **= multitask.power
    if multitask.schedule == "adaptive":
        return 1 + multitask.epsilon - attained
    return 1 / (attained + multitask.epsilon)


def choices(
    config: EngineConfig, objectives: Mapping[str, Objective], history: Sequence[Record]
) -> Iterator[int]:
    """From the first step on. `history` holds the validations, and grows as the run goes."""
    for block in itertools.count():
        if config.multitask.schedule not in ADAPTIVE_SCHEDULES:
            yield from task_choices(config, block).tolist()
            continue
        for step, draw in enumerate(_draws(config, block), block * _BLOCK):
            known = bisect.bisect_right(history, step, key=lambda record: record["step"])
            scores = history[known - 1] if known else {}
            yield int(_draw_task(draw, adaptive_weights(config, objectives, scores)))
