"""The keys to search and their values, as the user writes them and as Optuna draws them."""

import re
from typing import Any

from elocute.config.keys import task_prefix
from elocute.run.resolve.config import all_possible_keys
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.errors import ElocuteError


def _takes_whole_numbers(key: str) -> bool:
    ours = draft_of({key: None}).settings[0].key  # it may be Lingvo's name
    name = ours.removeprefix(task_prefix(ours))
    fields = (x.field for x in all_possible_keys() if x.key.removeprefix("tasks.*.") == name)
    return any(re.search(r"\bint\b", str(field.annotation)) for field in fields)


def parse_search(optuna: Any, text: str) -> tuple[str, Any]:
    key, _, values = text.partition("=")
    span = re.fullmatch(r"(log:)?([-+.\deE]+?)\.\.([-+.\deE]+)", values)
    try:
        if span:
            is_log, low, high = bool(span[1]), span[2], span[3]
            if _takes_whole_numbers(key):
                return key, optuna.distributions.IntDistribution(int(low), int(high), is_log)
            return key, optuna.distributions.FloatDistribution(float(low), float(high), is_log)
        choices = re.split(r",(?![^\[]*\])", values)  # not at the commas within a list
        if len(choices) > 1:
            return key, optuna.distributions.CategoricalDistribution(choices)
        problem = "there is nothing to choose from"
    except ValueError as error:
        problem = str(error).rstrip(".")
    raise ElocuteError(
        f"--search {text}: {problem}; write KEY=LOW..HIGH, KEY=log:LOW..HIGH or KEY=A,B,C"
    )


def draw(trial: Any, key: str, values: Any) -> None:
    if hasattr(values, "choices"):
        trial.suggest_categorical(key, values.choices)
    else:
        suggest = trial.suggest_int if isinstance(values.low, int) else trial.suggest_float
        suggest(key, values.low, values.high, log=values.log)


def settings_drawn(trial: Any) -> list[str]:
    return [f"{key}={value}" for key, value in trial.params.items()]
