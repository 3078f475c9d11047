"""Before fine-tuning: choosing what the user has left open, and scoring the untouched model."""

import json
from typing import Any, cast

import torch

from elocute.config.idle import idle_keys
from elocute.config.section import revised
from elocute.data.corpus import Corpus
from elocute.data.readers.entries import TEXT_KEYS
from elocute.data.text.labelled import label_keys
from elocute.data.text_style import TextStyle
from elocute.errors import ElocuteError, listing
from elocute.importers.source import Source
from elocute.messages import log
from elocute.run.config import Config
from elocute.run.loading import model_of, placed
from elocute.run.memory import advise_on_memory, scale_for_adafactor
from elocute.run.task_configs import ENGINE_KEYS, first_name, prefix_of
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.evaluation import evaluate
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.finetuning import Job, advise, hasten_new_layers
from elocute.speech.training import SpeechTask
from elocute.store.metrics_log import Record
from elocute.task.evaluation import format_scores


class FineTuning:
    """Of one speech task. It holds the untouched model for as long as it lives."""

    def __init__(
        self, config: Config, name: str | None, source: Source | None, device: torch.device
    ) -> None:
        if source is None:
            raise ElocuteError(
                "there is no model to fine-tune; add one, as model.init=openai/whisper-small"
            )
        self._config = config
        self._name = name
        self._task = cast(SpeechTaskConfig, config.tasks[name])
        self._source = source
        self._device = device
        self._untouched: Recognizer | None = None
        if isinstance(self._task, AsrConfig) and (source.recipe or source.untouched):
            model = model_of(source)
            if isinstance(model, Recognizer):
                self._untouched = cast(Recognizer, placed(model, device))

    def choices(self) -> dict[str, Any]:
        """Settings by their whole keys. With several tasks, the engine's are left to the user."""
        config, task = self._config, self._task
        classify = getattr(task, "classify", None)
        keys = label_keys(classify.label_column) if classify else TEXT_KEYS
        users = config.settled_keys()
        job = Job(
            task,
            self._source,
            self._untouched,
            Corpus(task.data.training_paths(), task.data, keys, "train"),
            self._device,
            rate=config.engine.optim.lr if "optim.lr" in users else None,
            is_timed=bool(config.engine.train.minutes or config.engine.train.max_steps),
        )
        advice = advise(job)
        advise_on_memory(advice, config.engine, self._source, self._device, users)
        hasten_new_layers(advice, job)
        scale_for_adafactor(advice, config.engine)
        if config.engine.train.max_steps:
            advice.pop("train.max_epochs")
        prefix = prefix_of(self._name)
        current = config.settings()
        idle = idle_keys(config.entries())
        chosen = {
            prefix + key: choice
            for key, choice in advice.items()
            if not (prefix + key in users or config.removes(prefix + key))
            and not (prefix and first_name(key) in ENGINE_KEYS)
        }
        lines = [
            f"{key}={json.dumps(value, ensure_ascii=False)}  ({reason})"
            for key, (value, reason) in chosen.items()
            if value != current.get(key) and key not in idle
        ]
        log.info(
            "Chosen for this model and data; set any to overrule it:%s", listing(lines, most=40)
        )
        return {key: choice.value for key, choice in chosen.items()}

    def baseline(self, config: Config, task: SpeechTask) -> Record | None:
        """The untouched model's error rates, whatever its case and punctuation."""
        if not self._untouched:
            return None
        valid = task.valid_corpus
        if not len(valid):
            log.warning("with no validation data, nothing will show if training makes it worse")
            return None
        log.info("Scoring the untouched model.")
        model = self._untouched
        asr = cast(AsrConfig, config.task)
        decode = revised(model.decode, beam=asr.decode.beam)
        if len(model.head().languages) > 1:
            asked = asr.model.heads.get(model.head().kind)
            decode = revised(
                decode,
                language=asr.decode.language or getattr(asked, "language", None),
                translate=getattr(asked, "translate", None),
            )
        style = TextStyle.of(example.text for example in valid)
        metrics = evaluate(model.decoder(decode), valid, normalize=style.comparable).metrics
        record = {f"valid_{name}": x for name, x in metrics.items() if name in ("wer", "cer")}
        log.info("Before training: %s", format_scores(record))
        return record
