"""One speech task that is to be fine-tuned: its source model, and its data."""

import dataclasses
from pathlib import Path
from time import monotonic
from typing import cast

import torch

from elocute.data.corpus.corpus import Corpus, read_corpora
from elocute.data.corpus.readers.entries import TEXT_KEYS
from elocute.importers.source import Source
from elocute.run.loading import build_source_model
from elocute.run.precision import prepare_for_inference
from elocute.run.resolve.config import Config
from elocute.run.resolve.task_configs import prefix_of
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Evaluation
from elocute.speech.advice import Advice
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.evaluation import evaluate, with_general
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.finetune.choices import Setup, advise, kept_modules
from elocute.speech.finetune.depth import encoding_seconds
from elocute.speech.finetune.keeping import should_rehearse
from elocute.speech.finetune.timing import affordable_by_estimate, affordable_utterances, tuned_cost
from elocute.speech.finetune.trial import asked_decoding
from elocute.speech.keep.general import label_general, read_general
from elocute.speech.stacked import StackedConfig
from elocute.task.config import TaskConfig


def _source_recognizer(source: Source, device: torch.device) -> Recognizer | None:
    if not (source.recipe or source.untouched):  # a bare encoder
        return None
    model = build_source_model(source)
    if not isinstance(model, Recognizer):
        return None
    prepare_for_inference(model, device)
    return model


class TaskTuning:
    """The source's model is on the device for as long as this lives."""

    def __init__(
        self, config: Config, name: str | None, source: Source | None, device: torch.device
    ) -> None:
        if source is None:
            raise ElocuteError(
                "there is no model to fine-tune; add one, as model.init=openai/whisper-small"
            )
        task = cast(SpeechTaskConfig, config.tasks[name])
        if any(key.startswith(prefix_of(name)) for key in config.null_languages()):
            # The source may have been tuned on another one.
            settings = {k: x for k, x in source.untouched.items() if not k.endswith(".language")}
            source = dataclasses.replace(source, untouched=settings)
        alone = source.parts[0] if source.parts else source
        model = _source_recognizer(alone, device) if isinstance(task, AsrConfig) else None
        classify = getattr(task, "classify", None)
        self._text_keys = classify.label_keys if classify else TEXT_KEYS
        corpus = Corpus(task.data.training_paths(), task.data, self._text_keys, "train")
        users = config.users_keys(name) | config.users_keys()
        self._setup = Setup(task, source, model, corpus, device, frozenset(users))
        self.hours = self._setup.hours
        self.validation_seconds = 0.0  # expected of one process, once the source is scored

    def pretrained_sizes(self) -> dict[str, int]:
        """Of each tensor that the task takes from its source."""
        kept = kept_modules(self._setup)
        weights = self._setup.source.weights
        return {name: x.numel() for name, x in weights.items() if name.partition(".")[0] in kept}

    def teacher_size(self) -> int:
        """The parameters of the source's copy, if the task is to rehearse."""
        task, _, model, *_ = self._setup
        if not (model and isinstance(task, AsrConfig)):
            return 0
        is_asked = "keep.rehearsal" in self._setup.users_keys
        has_teacher = task.keep.rehearsal if is_asked else should_rehearse(model, task)
        return sum(self.pretrained_sizes().values()) if has_teacher else 0

    def advise(
        self,
        rate: float | None,
        uses_lora: bool,
        busy_seconds: float,
        run_seconds: float | None,
        processes: int,
    ) -> Advice:
        setup = self._setup._replace(
            busy_seconds=busy_seconds, run_seconds=run_seconds, processes=processes
        )
        advice = advise(setup, rate, uses_lora)
        if run_seconds:
            self._advise_on_scoring(advice, run_seconds)
        return advice

    def _advise_on_scoring(self, advice: Advice, run_seconds: float) -> None:
        """Adds to the task's `advice`, so that scoring leaves most of a time limit for steps."""
        task, source, model, corpus, device, *_ = self._setup
        if not isinstance(task, AsrConfig) or task.data.valid_sample:
            return
        if model:
            advised = advice["decode.beam"].value if "decode.beam" in advice else 1
            decoder = model.decoder(asked_decoding(model, task, max(task.decode.beam, advised)))
            count = affordable_utterances(decoder, corpus, run_seconds)
        elif isinstance(task.model.encoder, StackedConfig) and device.type == "cpu":
            each = encoding_seconds(
                task.model.encoder, source.weights, float(corpus.seconds.mean())
            )
            count = affordable_by_estimate(each, run_seconds)
        else:
            return
        if task.data.valid or count < len(corpus):
            advice.add("data.valid_sample", count, "at most; train.minutes has no time for more")

    def corpora(self, task: TaskConfig) -> tuple[Corpus, Corpus]:
        """For training and validation, under the final config."""
        data = cast(SpeechTaskConfig, task).data
        return read_corpora(data, self._text_keys, opened=self._setup.corpus)

    def score_source(self, task: TaskConfig, valid: Corpus, folder: Path) -> Evaluation | None:
        """Its error rates, whatever the style that it writes in. It labels any general data."""
        model = self._setup.source_model
        if model is None or not isinstance(task, AsrConfig):
            return None
        decoder = model.decoder(asked_decoding(model, task, task.decode.beam))
        if task.data.general:
            label_general(decoder, task.data, self.hours, folder)
        if not len(valid):
            log.warning("with no validation data, nothing will show if training makes it worse")
            return None
        log.info("Scoring the source model.")
        general = read_general(task.data, folder) if task.data.general else None
        start = monotonic()
        scores = with_general(evaluate(decoder, valid, ignores_style=True), decoder, general)
        self.validation_seconds = tuned_cost(decoder) * (monotonic() - start)
        return scores
