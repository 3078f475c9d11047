"""A search, kept in a database so that it resumes."""

import contextlib
import functools
import re
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from elocute.config.keys import task_prefix
from elocute.config.loading import ConfigSource
from elocute.engine.step.memory import DoesNotFit
from elocute.engine.step.step import Diverged
from elocute.io.outputs import Outputs
from elocute.run.claiming import training_files
from elocute.run.resolve.config import all_possible_keys, build_config
from elocute.run.resolve.drafting import draft_of
from elocute.run.search.trial import Contradictory, run_trial, trial_folder
from elocute.runtime.credentials import each_string, redact
from elocute.runtime.errors import ElocuteError, gist, import_extra
from elocute.runtime.messages import log
from elocute.store.folder import TRAINER_JOB
from elocute.store.locks import locked
from elocute.store.objective import Objective

_TRIALS_BEFORE_PRUNING = 3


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


class BestTrial(NamedTuple):
    """The winner of a search: its run, its score, and the settings that were drawn for it."""

    run: Path
    metric: str
    value: float
    settings: list[str]


def run_study(
    source: ConfigSource,
    overrides: list[str],
    search: list[str],
    trials: int,
    out: Path,
    overwrite: bool,
) -> BestTrial:
    optuna = import_extra("optuna", "tune", "elocute tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    state = optuna.trial.TrialState
    space = dict(parse_search(optuna, text) for text in search)
    for key, values in space.items():  # a wrong key or value should not wait for its trial
        for value in getattr(values, "choices", None) or (values.low, values.high):
            config = build_config(draft_of(source, [*overrides, f"{key}={value}"])).engine
    at_fixed_steps = config.checkpoint.every_steps or config.checkpoint.every_epochs
    if config.reporting_job != TRAINER_JOB and not at_fixed_steps:
        log.warning("pruning compares scores at equal steps; set checkpoint.every_steps for it")

    request = build_config(draft_of(source, overrides))
    outputs = _outputs(out, list(training_files(request)), overwrite)
    out.mkdir(parents=True, exist_ok=True)
    with locked(out / ".lock", f"another search is using {out}; stop it, or choose another folder"):
        if not _is_study(out / "study.db"):  # `_outputs` has seen that it may go
            (out / "study.db").unlink(missing_ok=True)
        study = _study(optuna, out / "study.db")
        asked = {"source": str(source), "overrides": overrides, "search": search}
        _check_same_search(study, asked, out)
        while True:
            # A trial that was interrupted is still "running", and goes on from its checkpoint.
            running = study.get_trials(states=[state.RUNNING])
            if not running and len(study.trials) >= trials:
                break
            seed = (config.train.seed + len(study.trials)) % 2**32
            study.sampler = optuna.samplers.TPESampler(seed=seed)
            trial = optuna.Trial(study, running[0]._trial_id) if running else study.ask()
            for key, values in space.items():
                draw(trial, key, values)
            drawn = settings_drawn(trial)
            log.info("Trial %d: %s", trial.number, " ".join(drawn))
            try:
                cost = run_trial(trial, draft_of(source, [*overrides, *drawn]), out)
                study.tell(trial, cost, state.PRUNED if cost is None else state.COMPLETE)
            except (Diverged, DoesNotFit, Contradictory) as error:
                log.warning("trial %d failed: %s", trial.number, str(error).split(";")[0])
                study.tell(trial, state=state.FAIL)
        if not study.get_trials(states=[state.COMPLETE]):
            raise ElocuteError("every trial failed; the warnings above say why")
        best = study.best_trial
        folder = trial_folder(out, best)
        objective = Objective(*best.user_attrs["objective"])
        outputs.write({out / "best.yaml": folder.config_file.read_text(encoding="utf-8")})
    return BestTrial(folder.path, objective.key, objective.cost(best.value), settings_drawn(best))


def _is_study(path: Path) -> bool:
    """Whether it is a database of ours. A kill may have left it with no study yet."""
    try:
        uri = f"{path.absolute().as_uri()}?mode=rw"  # which makes no file
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            names = database.execute("SELECT study_name FROM studies").fetchall()
    except sqlite3.Error:
        return False
    return names in ([], [("elocute",)])


def _outputs(out: Path, reads: list[Path], overwrite: bool) -> Outputs:
    database, best = out / "study.db", out / "best.yaml"
    Outputs([database], reads, overwrite=True)
    if database.exists() and database.stat().st_size and not (overwrite or _is_study(database)):
        raise ElocuteError(
            f"{database} cannot be opened as a study of elocute's; restore it, choose a new "
            "folder, or add --overwrite (in Python, overwrite=True)"
        )
    configs = (file.read_bytes() for file in out.glob("trial-*/config.yaml"))
    is_copy = best.is_file() and best.read_bytes() in configs  # so nothing would be lost
    return Outputs([best], reads, overwrite or is_copy)


def _study(optuna: Any, path: Path) -> Any:
    # Not by a URL, in which a path's ? and % would mean something.
    connection = {"creator": functools.partial(sqlite3.connect, path)}
    try:
        return optuna.create_study(
            study_name="elocute",
            storage=optuna.storages.RDBStorage("sqlite://", connection),
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING),
        )
    except Exception as error:  # SQLAlchemy's, or Optuna's
        raise ElocuteError(
            f"{path} cannot be opened ({gist(error)}); restore it, or choose a new folder"
        ) from None


def _check_same_search(study: Any, search: dict[str, Any], out: Path) -> None:
    search = each_string(redact, search)  # a token may be renewed, and is not to be stored
    if (before := each_string(redact, study.user_attrs.get("search", search))) != search:
        raise ElocuteError(f"{out} holds another search, {before}; choose a new folder")
    study.set_user_attr("search", search)
    study.set_user_attr("version", 1)
