"""Before fine-tuning: choosing what the user has left open, and scoring the untouched model."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any, cast

import torch

from elocute.config.idle import idle_keys
from elocute.config.keys import task_prefix
from elocute.data.corpus.corpus import Corpus, read_corpora
from elocute.data.corpus.readers.entries import TEXT_KEYS
from elocute.data.text_style import TextStyle
from elocute.importers.source import Source
from elocute.run.finetune.choices import adamw_rate, combined
from elocute.run.finetune.memory import Size, advise_on_memory, gpus_of
from elocute.run.loading import model_of, placed
from elocute.run.resolve.config import Config
from elocute.run.resolve.inheriting import Sources
from elocute.run.resolve.task_configs import prefix_of
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log, only_errors
from elocute.speech.advice import RATE, Advice
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.evaluation import evaluate
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.finetune.choices import (
    Job,
    advise,
    advise_on_length,
    asked_decoding,
    kept_modules,
)
from elocute.store.metrics_log import Record
from elocute.task.evaluation import Evaluation, combine, format_scores
from elocute.text.data.labelled import label_keys


def _job_of(config: Config, name: str | None, source: Source | None, device: torch.device) -> Job:
    if source is None:
        raise ElocuteError(
            "there is no model to fine-tune; add one, as model.init=openai/whisper-small"
        )
    task = cast(SpeechTaskConfig, config.tasks[name])
    if any(key.startswith(prefix_of(name)) for key in config.null_languages()):
        # The source may have been tuned on another one.
        settings = {key: x for key, x in source.untouched.items() if not key.endswith(".language")}
        source = dataclasses.replace(source, untouched=settings)
    untouched = None
    if isinstance(task, AsrConfig) and (source.recipe or source.untouched):
        model = model_of(source)
        if isinstance(model, Recognizer):
            untouched = cast(Recognizer, placed(model, device))
    classify = getattr(task, "classify", None)
    keys = label_keys(classify.label_column) if classify else TEXT_KEYS
    corpus = Corpus(task.data.training_paths(), task.data, keys, "train")
    return Job(task, source, untouched, corpus, device)


def _left_open(advice: Advice, config: Config) -> Advice:
    """Without the choices that would replace a setting of the user's, or leave it no effect."""
    users = config.settled_keys()
    taken = set(users)
    for entry in config.entries():
        for need in entry.needs if entry.key in users else ():
            needed = (task_prefix(entry.key) + need.key, need.key)
            taken.update(x for x in needed if x in advice and not need.holds(advice[x].value))
    return Advice({k: x for k, x in advice.items() if not (k in taken or config.removes(k))})


def _untouched_scores(model: Recognizer, task: AsrConfig) -> Evaluation | None:
    with only_errors():  # the task will say the same of its data
        _, valid = read_corpora(task.data)
    if not len(valid):
        log.warning("with no validation data, nothing will show if training makes it worse")
        return None
    log.info("Scoring the untouched model.")
    decoder = model.decoder(asked_decoding(model, task, task.decode.beam))
    style = TextStyle.of(example.text for example in valid)
    return evaluate(decoder, valid, normalize=style.comparable)


class FineTuning:
    """Of a run's speech tasks. The untouched models are on the device for as long as it lives."""

    def __init__(
        self, config: Config, names: Sequence[str | None], sources: Sources, device: torch.device
    ) -> None:
        self._config = config
        self._device = device
        self._jobs = {name: _job_of(config, name, sources.get(name), device) for name in names}

    def _pretrained(self) -> dict[str, int]:
        """The size of each tensor that the run takes from its sources, by its name there."""
        shared = tuple(f"{module}." for module in self._config.engine.multitask.share)
        sizes = {}
        for task, job in self._jobs.items():
            kept = kept_modules(job)
            for name, tensor in job.source.weights.items():
                owner = next(iter(self._config.tasks)) if name.startswith(shared) else task
                if name.partition(".")[0] in kept:
                    sizes[f"{owner}.{name}" if owner else name] = tensor.numel()
        return sizes

    def _engines_advice(self, processes: int) -> Advice:
        engine = self._config.engine
        train = engine.train
        users = self._config.settled_keys()
        hours = sum(job.hours for job in self._jobs.values())
        epochs = train.epochs if "train.epochs" in users and train.epochs != "auto" else None
        advice = advise_on_length(hours, epochs, bool(train.minutes), bool(train.max_steps))
        if gpus := gpus_of(self._device, processes):
            sizes = self._pretrained()
            trained = [x for x in sizes if not any(re.match(y, x) for y in train.freeze)]
            size = Size(sum(sizes.values()), sum(sizes[name] for name in trained))
            advice.extend(advise_on_memory(size, gpus, engine, users))
        return advice

    def choices(self, processes: int) -> dict[str, Any]:
        """Settings by their whole keys."""
        config = self._config
        engine = config.engine
        users = config.settled_keys()
        of_engine = self._engines_advice(processes)
        rate = adamw_rate(engine) if RATE in users else None
        uses_lora = bool(engine.train.lora.rank) or "train.lora.rank" in of_engine
        by_task = {
            name: advise(self._jobs[name], rate, uses_lora) if name in self._jobs else Advice()
            for name in config.tasks
        }
        weights = [name for job in self._jobs.values() for name in job.source.weights]
        shared = [x for x in engine.multitask.share if any(y.startswith(f"{x}.") for y in weights)]
        chosen = _left_open(combined(by_task, of_engine, engine, shared, users), config)
        current = config.settings()
        idle = idle_keys(config.entries())
        lines = [
            f"{key}={json.dumps(value, ensure_ascii=False)}  ({reason})"
            for key, (value, reason) in chosen.items()
            if value != current.get(key) and key not in idle
        ]
        log.info(
            "Chosen for this model and data; set any to overrule it:%s",
            listing(lines, most=len(lines)),
        )
        return {key: choice.value for key, choice in chosen.items()}

    def baseline(self, config: Config) -> Record | None:
        """The untouched models' error rates under the final config, whatever their style."""
        results = {}
        for name, job in self._jobs.items():
            task = cast(AsrConfig, config.tasks[name])
            if job.untouched and (scores := _untouched_scores(job.untouched, task)):
                results[name or ""] = scores
        if not results:
            return None
        metrics = (results[""] if None in config.tasks else combine(results)).metrics
        # A mean over only some of the tasks cannot be compared with the run's.
        has_mean = len(results) == len(config.tasks)
        record = {
            f"valid_{name}": value
            for name, value in metrics.items()
            if name.rpartition("/")[2] in ("wer", "cer") and (has_mean or "/" in name)
        }
        log.info("Before training: %s", format_scores(record))
        return record
