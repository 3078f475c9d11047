"""The classes from which users make their own components. `elocute.register` names them."""

from elocute.config.marks import FIXED, FREE, ORDER, SHAPE, Needs
from elocute.config.section import Location, Section, nested
from elocute.data.config import DataConfig
from elocute.data.corpus.readers.base import CorpusPath, Reader
from elocute.data.example import Example, Problem
from elocute.data.targets import Conditioning, Targets
from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.engine.loggers.base import Logger, LoggerConfig
from elocute.engine.optimizers.base import OptimizerConfig
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.importers.base import Importer, ModelPath
from elocute.importers.source import Source
from elocute.nn.frozen import FrozenModel
from elocute.runtime.shard import Shard
from elocute.speech.encoder import Encoder, EncoderConfig
from elocute.speech.frontend import FeaturesConfig, Frontend
from elocute.speech.heads.base import Head, HeadConfig, HeadOutput
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.options import DecodeConfig
from elocute.task.config import ModelConfig, TaskConfig
from elocute.task.graph import Graph
from elocute.task.loss_terms import LossTermConfig
from elocute.task.simple import SimpleTaskConfig
from elocute.task.training import Context, Task, Term

__all__ = [
    "BLANK",
    "FIXED",
    "FREE",
    "ORDER",
    "SHAPE",
    "Conditioning",
    "Context",
    "CorpusPath",
    "DataConfig",
    "DecodeConfig",
    "Encoder",
    "EncoderConfig",
    "Example",
    "ExportOptions",
    "Exporter",
    "FeaturesConfig",
    "Findings",
    "Frontend",
    "FrozenModel",
    "Graph",
    "Head",
    "HeadConfig",
    "HeadOutput",
    "Hypothesis",
    "Importer",
    "Location",
    "Logger",
    "LoggerConfig",
    "LossTermConfig",
    "ModelConfig",
    "ModelPath",
    "Needs",
    "OptimizerConfig",
    "Problem",
    "Reader",
    "Section",
    "Shard",
    "SimpleTaskConfig",
    "Source",
    "Targets",
    "Task",
    "TaskConfig",
    "Term",
    "Tokenizer",
    "nested",
]
