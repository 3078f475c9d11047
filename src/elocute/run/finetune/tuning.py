"""Before fine-tuning: choosing what the user has left open, and scoring the source model."""

import gc
import json
import re
from typing import TYPE_CHECKING, Any

import torch

from elocute.config.idle import idle_keys
from elocute.config.keys import task_prefix
from elocute.data.corpus.corpus import Corpus
from elocute.run.finetune.choices import ByTask, adamw_rate, advise_on_length, combine_advice
from elocute.run.finetune.memory import Size, advise_on_memory, busy_seconds, gpus_of
from elocute.run.resolve.config import Config
from elocute.run.resolve.resolving import Sources
from elocute.runtime.errors import listing
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Evaluation, combine, format_scores, logged_scores
from elocute.speech.advice import LORA_RANK, RATE, Advice
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import Record

if TYPE_CHECKING:
    from elocute.run.finetune.job import TaskTuning

Corpora = dict[str | None, tuple[Corpus, Corpus]]  # each task's, for training and validation


class FineTuning:
    """Of those of a run's tasks that choose their settings, which may be none."""

    def __init__(self, sources: Sources, device: torch.device, processes: int) -> None:
        self._sources = sources
        self._device = device
        self._processes = processes
        self._tasks: dict[str | None, TaskTuning] = {}
        # Judged by the sources, since a half-taught decoder may loop, and take many times as long.
        self.validation_seconds = 0.0

    def choose(self, config: Config) -> dict[str, Any]:
        """Settings by their whole keys. Opens the data, and puts the sources on the device."""
        sources = self._sources
        names = [name for name, x in config.tasks.items() if x.chooses_settings(name in sources)]
        if not names:
            return {}
        from elocute.run.finetune.job import TaskTuning  # it brings in all of speech

        self._tasks = {x: TaskTuning(config, x, sources.get(x), self._device) for x in names}
        chosen = _left_open(self._advice(config), config)
        _name_choices(chosen, config)
        return {key: choice.value for key, choice in chosen.items()}

    def finish(self, config: Config, folder: RunFolder) -> tuple[Corpora, Record | None]:
        """The data, and the sources' scores on it. The sources then leave the device."""
        if not self._tasks:
            return {}, None
        corpora = {name: task.corpora(config.tasks[name]) for name, task in self._tasks.items()}
        scores = {
            name: task.score_source(config.tasks[name], corpora[name][1], folder.task_folder(name))
            for name, task in self._tasks.items()
        }
        expected = [x.validation_seconds for x in self._tasks.values() if x.validation_seconds]
        if len(expected) == len(config.tasks):
            self.validation_seconds = sum(expected) / self._processes
        self._tasks = {}
        gc.collect()
        torch.cuda.empty_cache()
        return corpora, _baseline({name or "": x for name, x in scores.items() if x}, config)

    def _advice(self, config: Config) -> Advice:
        engine = config.engine
        users = config.settled_keys()
        on_memory = self._advice_on_memory(config)
        rate = adamw_rate(engine) if RATE in users else None
        uses_lora = bool(engine.train.lora.rank) or LORA_RANK in on_memory
        by_task = {name: Advice() for name in config.tasks}
        seconds = None
        if engine.train.minutes and not engine.train.max_steps:
            seconds = 60 * engine.train.minutes / len(self._tasks)
        for name, task in self._tasks.items():
            busy_seconds = self._busy_seconds(task, config)
            by_task[name] = task.advise(rate, uses_lora, busy_seconds, seconds, self._processes)
        weights = [name for task in self._tasks for name in self._sources[task].weights]
        shared = [x for x in engine.multitask.share if any(y.startswith(f"{x}.") for y in weights)]
        of_engine = Advice(self._advice_on_length(config, by_task) | on_memory)
        return combine_advice(by_task, of_engine, engine, shared, users)

    def _busy_seconds(self, task: "TaskTuning", config: Config) -> float:
        gpus = gpus_of(self._device, self._processes)
        if not gpus or self._device.type != "cuda":
            return 0
        parameters = sum(task.pretrained_sizes().values())
        return busy_seconds(parameters, gpus, config.engine)

    def _advice_on_length(self, config: Config, by_task: ByTask) -> Advice:
        train = config.engine.train
        users = config.settled_keys()
        hours = sum(task.hours for task in self._tasks.values())
        epochs = train.epochs if "train.epochs" in users and train.epochs != "auto" else None
        return advise_on_length(by_task, hours, epochs, bool(train.minutes), bool(train.max_steps))

    def _advice_on_memory(self, config: Config) -> Advice:
        if not (gpus := gpus_of(self._device, self._processes)):
            return Advice()
        sizes = self._pretrained_sizes(config)
        frozen = config.engine.train.freeze
        trained = [x for x in sizes if not any(re.match(y, x) for y in frozen)]
        of_teachers = sum(task.teacher_size() for task in self._tasks.values())
        size = Size(sum(sizes.values()), sum(sizes[name] for name in trained), of_teachers)
        return advise_on_memory(size, gpus, config.engine, config.settled_keys())

    def _pretrained_sizes(self, config: Config) -> dict[str, int]:
        """By each tensor's name in the run, where what is shared belongs to the first task."""
        shared = tuple(f"{module}." for module in config.engine.multitask.share)
        sizes = {}
        for task_name, task in self._tasks.items():
            for name, size in task.pretrained_sizes().items():
                owner = next(iter(config.tasks)) if name.startswith(shared) else task_name
                sizes[f"{owner}.{name}" if owner else name] = size
        return sizes


def _left_open(advice: Advice, config: Config) -> Advice:
    """Without the choices that would replace a setting of the user's, or leave it no effect."""
    users = config.settled_keys()
    taken = set(users)
    for entry in config.entries():
        if entry.key not in users:
            continue
        for need in entry.needs:
            needed = (task_prefix(entry.key) + need.key, need.key)
            taken.update(x for x in needed if x in advice and not need.holds(advice[x].value))
    return Advice({k: x for k, x in advice.items() if not (k in taken or config.removes(k))})


def _name_choices(chosen: Advice, config: Config) -> None:
    current = config.settings()
    entries = config.entries()
    idle = idle_keys(
        [x._replace(value=chosen[x.key].value) if x.key in chosen else x for x in entries]
    )
    lines = [
        f"{key}={json.dumps(value, ensure_ascii=False)}  ({reason})"
        for key, (value, reason) in chosen.items()
        if value != current.get(key) and key not in idle
    ]
    log.info(
        "Chosen for this model and data; set any to overrule it:%s", listing(lines, most=len(lines))
    )


def _baseline(scores: dict[str, Evaluation], config: Config) -> Record | None:
    if not scores:
        return None
    whole = scores[""] if None in config.tasks else combine(scores)
    # A mean over only some of the tasks cannot be compared with the run's.
    has_mean = len(scores) == len(config.tasks)
    record = {
        f"valid_{name}": value
        for name, value in logged_scores(whole).items()
        if not name.endswith("loss") and (has_mean or "/" in name)
    }
    log.info("Before training: %s", format_scores(record))
    if whole.rows:
        record["valid_examples"] = len(whole.rows)
    return record
