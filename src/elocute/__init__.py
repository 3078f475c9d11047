"""Train speech and language models in PyTorch.

The names here load on first use, so that `elocute.loss` and `elocute --help` import nothing else.
`elocute.extend` has the classes from which users make components of their own.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elocute.api.align import align
    from elocute.api.cache import cache
    from elocute.api.check import check
    from elocute.api.compare import Comparison, compare
    from elocute.api.convert import convert
    from elocute.api.demo import demo
    from elocute.api.evaluate import evaluate, follow
    from elocute.api.export import Export, export
    from elocute.api.info import info
    from elocute.api.init import init
    from elocute.api.label import label
    from elocute.api.lm import lm
    from elocute.api.schema import schema
    from elocute.api.train import train
    from elocute.api.transcribe import DecodeOptions, listen, transcribe
    from elocute.api.tune import BestTrial, tune
    from elocute.classification.classes import Prediction
    from elocute.compat.commands import run_old_program
    from elocute.compat.ernie.fluid_exporter import convert_to_fluid
    from elocute.config.plugins import load_plugin
    from elocute.config.registry import register
    from elocute.engine.callbacks import Callback, TrainingState
    from elocute.run.loading import load
    from elocute.run.recipes import recipes
    from elocute.run.report.page import report
    from elocute.runtime.errors import ElocuteError
    from elocute.speech.asr.recognizer import Recognizer
    from elocute.speech.classification.model import AudioClassifier
    from elocute.speech.decode.streaming import Stream
    from elocute.speech.decode.subtitles import Word
    from elocute.speech.decode.transcript import Transcript
    from elocute.task.evaluation import Evaluation, Sample
    from elocute.text.answering.model import Answer, Answerer
    from elocute.text.classification.base import TextClassifier
    from elocute.text.pretraining.model import MaskedLanguageModel
    from elocute.text.punctuation.model import Punctuator
    from elocute.text.tagging.model import Entity, Tagger

__version__ = "0.3.0.dev0"
__all__ = [
    "Answer",
    "Answerer",
    "AudioClassifier",
    "BestTrial",
    "Callback",
    "Comparison",
    "DecodeOptions",
    "ElocuteError",
    "Entity",
    "Evaluation",
    "Export",
    "MaskedLanguageModel",
    "Prediction",
    "Punctuator",
    "Recognizer",
    "Sample",
    "Stream",
    "Tagger",
    "TextClassifier",
    "TrainingState",
    "Transcript",
    "Word",
    "align",
    "cache",
    "check",
    "compare",
    "convert",
    "convert_to_fluid",
    "demo",
    "evaluate",
    "export",
    "follow",
    "info",
    "init",
    "label",
    "listen",
    "lm",
    "load",
    "load_plugin",
    "recipes",
    "register",
    "report",
    "run_old_program",
    "schema",
    "train",
    "transcribe",
    "tune",
]
_HOMES = {
    "Answer": "text.answering.model",
    "Answerer": "text.answering.model",
    "AudioClassifier": "speech.classification.model",
    "BestTrial": "api.tune",
    "Callback": "engine.callbacks",
    "Comparison": "api.compare",
    "DecodeOptions": "api.transcribe",
    "ElocuteError": "runtime.errors",
    "Entity": "text.tagging.model",
    "Evaluation": "task.evaluation",
    "Export": "api.export",
    "MaskedLanguageModel": "text.pretraining.model",
    "Prediction": "classification.classes",
    "Punctuator": "text.punctuation.model",
    "Recognizer": "speech.asr.recognizer",
    "Sample": "task.evaluation",
    "Stream": "speech.decode.streaming",
    "Tagger": "text.tagging.model",
    "TextClassifier": "text.classification.base",
    "TrainingState": "engine.callbacks",
    "Transcript": "speech.decode.transcript",
    "Word": "speech.decode.subtitles",
    "align": "api.align",
    "cache": "api.cache",
    "check": "api.check",
    "compare": "api.compare",
    "convert": "api.convert",
    "convert_to_fluid": "compat.ernie.fluid_exporter",
    "demo": "api.demo",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "follow": "api.evaluate",
    "info": "api.info",
    "init": "api.init",
    "label": "api.label",
    "listen": "api.transcribe",
    "lm": "api.lm",
    "load": "run.loading",
    "load_plugin": "config.plugins",
    "recipes": "run.recipes",
    "register": "config.registry",
    "report": "run.report.page",
    "run_old_program": "compat.commands",
    "schema": "api.schema",
    "train": "api.train",
    "transcribe": "api.transcribe",
    "tune": "api.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elocute' has no attribute {name!r}")
    return getattr(importlib.import_module(f"elocute.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
