"""Each task's advice -> the settings of a run, which has one optimizer and one schedule."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from elocute.config.trees import first_name
from elocute.engine.config import EngineConfig
from elocute.run.resolve.task_configs import ENGINE_KEYS, prefix_of
from elocute.speech.advice import (
    FACTORS,
    FREEZE,
    LORA_PARTS,
    LORA_RANK,
    MAX_EPOCHS,
    PLENTY_HOURS,
    RATE,
    Advice,
    Choice,
    for_amount,
    round_for_display,
)

_TYPICAL_WEIGHT = 0.02  # Adafactor's rate is relative to the weights' size
_EPOCHS = {1: 10, 10: 5, PLENTY_HOURS: 3, math.inf: 2}  # for less than so many hours
_VALIDATIONS = 3
ByTask = Mapping[str | None, Advice]  # in the tasks' order; empty for one that chooses nothing


class _Rates(NamedTuple):
    """A task's own."""

    peak: float
    factors: list[tuple[str, float]]

    def of(self, module: str) -> float:
        matching = (x for pattern, x in self.factors if re.match(pattern, f"{module}."))
        return self.peak * next(matching, 1)


def adamw_rate(engine: EngineConfig) -> float:
    """The config's rate, in the units that advice is given in."""
    optim = engine.optim
    return optim.lr * _TYPICAL_WEIGHT if optim.name == "adafactor" else optim.lr


def _most_epochs(by_task: ByTask) -> Choice | None:
    """If every task asks for a limit."""
    if all(MAX_EPOCHS in x for x in by_task.values()):
        return max((x[MAX_EPOCHS] for x in by_task.values()), key=lambda x: x.value)
    return None


def advise_on_length(
    by_task: ByTask, hours: float, epochs: int | None, is_timed: bool, has_steps: bool
) -> Advice:
    """For the whole run. The user may have given its `epochs`, its time or its steps."""
    advice = Advice()
    most = None if epochs else _most_epochs(by_task)
    usual = next(count for limit, count in _EPOCHS.items() if hours < limit)
    epochs = most.value if most else epochs or usual
    between = Choice(math.ceil(epochs / _VALIDATIONS), "a few times in the run")
    if is_timed and not has_steps:
        advice[MAX_EPOCHS] = most or Choice(2 * epochs, f"at most, {for_amount(hours)}")
        between = Choice(epochs, "seldom, to leave the time for steps")
    elif not has_steps:
        advice["train.epochs"] = most or Choice(epochs, for_amount(hours))
    if hours < PLENTY_HOURS:
        advice["train.eval_epochs"] = between
    else:
        advice.add("train.eval_every", 2000, "an epoch is long")
    return advice


def _listed(advice: Advice, key: str) -> list[Any]:
    return advice[key].value if key in advice else []


def _reasons(by_task: ByTask, key: str) -> str:
    reasons = (x[key].reason.split("; ") for x in by_task.values() if key in x)
    return "; ".join(dict.fromkeys(itertools.chain.from_iterable(reasons)))


def _within(task: str | None, pattern: str) -> str:
    """With several tasks, a parameter's name starts with its task's."""
    return rf"{re.escape(task)}\.{pattern}" if task else pattern


def _advise_on_rates(run: Advice, by_task: ByTask, shared: Sequence[str], other: float) -> None:
    """The run's rate is the lowest, and factors give each task its own. `other` is the config's."""
    lowest = min((x[RATE] for x in by_task.values() if RATE in x), key=lambda x: x.value)
    run[RATE] = lowest
    rates = {
        name: _Rates(x[RATE].value if RATE in x else other or lowest.value, _listed(x, FACTORS))
        for name, x in by_task.items()
    }
    factors = []
    owner = next(iter(rates))  # a shared module's parameters are named after the first task
    for module in shared:
        gentlest = min(x.of(module) for x in rates.values())
        if gentlest != rates[owner].of(module):
            pattern = _within(owner, re.escape(f"{module}."))
            factors.append([pattern, round_for_display(gentlest / lowest.value)])
    reasons = [_reasons(by_task, FACTORS)]
    if factors:
        reasons.append("what is shared has the lowest of its rates")
    for name, (peak, own) in rates.items():
        ratio = round_for_display(peak / lowest.value)
        factors += [[_within(name, pattern), ratio * factor] for pattern, factor in own]
        if ratio != 1:
            factors.append([_within(name, ""), ratio])
            reasons.append(f"{name} has a rate of {peak:g}")
    if factors:
        run.add(FACTORS, factors, "; ".join(filter(None, reasons)))


def _advise_on_freezing(run: Advice, by_task: ByTask, shared: Sequence[str]) -> None:
    """What the tasks share is frozen only if each of them would freeze it."""
    in_shared = tuple(re.escape(f"{module}.") for module in shared)
    patterns = [
        _within(name, pattern)
        for name, advice in by_task.items()
        for pattern in _listed(advice, FREEZE)
        if not pattern.startswith(in_shared)
        or all(pattern in _listed(other, FREEZE) for other in by_task.values())
    ]
    if patterns:
        run.add(FREEZE, patterns, _reasons(by_task, FREEZE))


def _advise_on_adapters(run: Advice, by_task: ByTask, shared: Sequence[str]) -> None:
    """Each task may want some of its own parts adapted. What they share needs all to want it."""
    parts = [
        f"{name}.{part}" if name else part
        for name, advice in by_task.items()
        for part in _listed(advice, LORA_PARTS)
        if part not in shared or all(part in _listed(x, LORA_PARTS) for x in by_task.values())
    ]
    if parts:
        ranks = (x[LORA_RANK] for x in by_task.values() if LORA_RANK in x)
        run[LORA_RANK] = max(ranks, key=lambda x: x.value)
        run.add(LORA_PARTS, parts, _reasons(by_task, LORA_PARTS))


def _convert_for_adafactor(run: Advice, engine: EngineConfig, users: Collection[str]) -> None:
    if RATE not in users:
        rate = round_for_display(run[RATE].value / _TYPICAL_WEIGHT)
        run.add(RATE, rate, "Adafactor's is relative to the weights")
    elif engine.optim.name != "adafactor":
        factors = [*_listed(run, FACTORS), (".", 1)]
        converted = [[pattern, factor / _TYPICAL_WEIGHT] for pattern, factor in factors]
        reason = "optim.lr is given for AdamW, and Adafactor's is relative to the weights"
        run[FACTORS] = Choice(converted, reason)


def combine_advice(
    by_task: ByTask,
    of_engine: Advice,
    engine: EngineConfig,
    shared: Sequence[str],
    users: Collection[str],
) -> Advice:
    """By whole keys. `shared` are the pretrained modules that the tasks have in common."""
    run = Advice()
    _advise_on_rates(run, by_task, shared, adamw_rate(engine))
    _advise_on_freezing(run, by_task, shared)
    _advise_on_adapters(run, by_task, shared)
    for key, recipes in ((FACTORS, engine.optim.lr_factors), (FREEZE, engine.train.freeze)):
        if key in run and recipes and key not in users:
            run.add(key, recipes, "as in the recipe")
    run.extend(of_engine)
    settled = {RATE, FACTORS, FREEZE, LORA_RANK, LORA_PARTS, MAX_EPOCHS, *of_engine}
    shapes_shared = tuple(f"model.{module}." for module in shared)
    for name, advice in by_task.items():
        for key, choice in advice.items():
            is_engines = first_name(key) in ENGINE_KEYS
            is_common = is_engines or key.startswith(shapes_shared)
            if key in settled:
                continue
            is_unanimous = all(key in x and x[key].value == choice.value for x in by_task.values())
            if is_unanimous or not is_common:
                run[key if is_engines else prefix_of(name) + key] = choice
    if "optim.name" in of_engine or engine.optim.name == "adafactor":
        _convert_for_adafactor(run, engine, users)
    return run
