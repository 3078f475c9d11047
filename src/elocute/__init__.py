"""Train speech and language models in PyTorch.

The names here load on first use, so that `elocute.loss` and `elocute --help` import nothing else.
`elocute.extend` has the classes from which users make components of their own.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elocute.classification.classes import Prediction
    from elocute.compat.commands import run_old_program
    from elocute.compat.fluid import convert_to_fluid
    from elocute.data.subtitles import Word
    from elocute.engine.callbacks import Callback, TrainingState
    from elocute.errors import ElocuteError
    from elocute.plugins import load_plugin
    from elocute.registry import register
    from elocute.run.aligning import align
    from elocute.run.caching import cache
    from elocute.run.checking import check
    from elocute.run.comparing import Comparison, compare
    from elocute.run.converting import convert
    from elocute.run.decoding import DecodeOptions, listen, transcribe
    from elocute.run.demo import demo
    from elocute.run.describing import info
    from elocute.run.evaluating import evaluate, follow
    from elocute.run.exporting import Export, export
    from elocute.run.json_schema import schema
    from elocute.run.labelling import label
    from elocute.run.language_models import lm
    from elocute.run.loading import load
    from elocute.run.recipes import recipes
    from elocute.run.report.page import report
    from elocute.run.template import init
    from elocute.run.training import train
    from elocute.run.tuning import BestTrial, tune
    from elocute.speech.asr.recognizer import Recognizer
    from elocute.speech.asr.streaming import Stream
    from elocute.speech.asr.transcript import Transcript
    from elocute.speech.classification.model import AudioClassifier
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
    "BestTrial": "run.tuning",
    "Callback": "engine.callbacks",
    "Comparison": "run.comparing",
    "DecodeOptions": "run.decoding",
    "ElocuteError": "errors",
    "Entity": "text.tagging.model",
    "Evaluation": "task.evaluation",
    "Export": "run.exporting",
    "MaskedLanguageModel": "text.pretraining.model",
    "Prediction": "classification.classes",
    "Punctuator": "text.punctuation.model",
    "Recognizer": "speech.asr.recognizer",
    "Sample": "task.evaluation",
    "Stream": "speech.asr.streaming",
    "Tagger": "text.tagging.model",
    "TextClassifier": "text.classification.base",
    "TrainingState": "engine.callbacks",
    "Transcript": "speech.asr.transcript",
    "Word": "data.subtitles",
    "align": "run.aligning",
    "cache": "run.caching",
    "check": "run.checking",
    "compare": "run.comparing",
    "convert": "run.converting",
    "convert_to_fluid": "compat.fluid",
    "demo": "run.demo",
    "evaluate": "run.evaluating",
    "export": "run.exporting",
    "follow": "run.evaluating",
    "info": "run.describing",
    "init": "run.template",
    "label": "run.labelling",
    "listen": "run.decoding",
    "lm": "run.language_models",
    "load": "run.loading",
    "load_plugin": "plugins",
    "recipes": "run.recipes",
    "register": "registry",
    "report": "run.report.page",
    "run_old_program": "compat.commands",
    "schema": "run.json_schema",
    "train": "run.training",
    "transcribe": "run.decoding",
    "tune": "run.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elocute' has no attribute {name!r}")
    return getattr(importlib.import_module(f"elocute.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
