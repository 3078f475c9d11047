"""Text classifiers: averaged word embeddings, or a fine-tuned BERT."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from elocute.data.example import Problem, clean_text
from elocute.data.problems import settle
from elocute.data.tables import column_name, named_rows, split_rows
from elocute.data.text.words import SPECIALS
from elocute.files import read_lines
from elocute.messages import log
from elocute.model_maker._classifier import Classifier, LabelledData
from elocute.model_maker._hparams import BaseHParams

__all__ = [
    "AverageWordEmbeddingHParams",
    "AverageWordEmbeddingModelOptions",
    "BertHParams",
    "BertModelOptions",
    "BertOptimizer",
    "CSVParams",
    "Dataset",
    "SupportedModels",
    "TextClassifier",
    "TextClassifierOptions",
]


@dataclass
class CSVParams:
    """With `fieldnames`, the first row is data."""

    text_column: str
    label_column: str
    fieldnames: Sequence[str] | None = None
    delimiter: str = ","
    quotechar: str = '"'


class Dataset(LabelledData):
    _input_key = "text"

    @classmethod
    def from_csv(cls, filename: str | Path, csv_params: CSVParams, shuffle: bool = True) -> Self:
        path = Path(filename)
        problems = []
        pairs = []
        rows = split_rows(path, read_lines(path), csv_params.delimiter, csv_params.quotechar)
        lines = (row[1] for row in rows if not isinstance(row, Problem))
        header = csv_params.fieldnames or next(filter(any, lines), [])
        names = list(map(column_name, header))
        places = {}
        for key, wanted in (("text", csv_params.text_column), ("label", csv_params.label_column)):
            if column_name(wanted) not in names:
                raise KeyError(f"{path} has no column {wanted!r}; it has {list(header)}")
            places[key] = names.index(column_name(wanted))
        for row in named_rows(path, rows, len(names), places):
            if isinstance(row, Problem):
                problems.append(row)
                continue
            origin, values = row
            if values["label"]:
                pairs.append((values["text"], clean_text(values["label"])))
            else:
                problems.append(Problem(origin, "the label is empty", is_minor=True))
        settle(problems, len(pairs))
        return cls._shuffled(pairs, shuffle)


class SupportedModels(enum.Enum):
    AVERAGE_WORD_EMBEDDING_CLASSIFIER = "words"
    BERT_CLASSIFIER = "bert"
    MOBILEBERT_CLASSIFIER = "mobilebert"


class BertOptimizer(enum.Enum):
    ADAMW = "adamw"
    LAMB = "lamb"


@dataclass
class AverageWordEmbeddingHParams(BaseHParams):
    learning_rate: float = 0
    batch_size: int = 32
    epochs: int = 10


@dataclass
class BertHParams(BaseHParams):
    learning_rate: float = 0
    batch_size: int = 48
    epochs: int = 2
    end_learning_rate: float = 0.0
    optimizer: BertOptimizer = BertOptimizer.ADAMW
    weight_decay: float = 0.01
    gamma: float = 2.0


@dataclass
class AverageWordEmbeddingModelOptions:
    seq_len: int = 256
    wordvec_dim: int = 16
    do_lower_case: bool = True
    vocab_size: int = 10_000
    dropout_rate: float = 0.2


@dataclass
class BertModelOptions:
    """`init` is `model.init`. The default is about MobileBERT's size."""

    seq_len: int = 128
    do_fine_tuning: bool = True
    dropout_rate: float = 0.1
    init: str = "google/bert_uncased_L-4_H-512_A-8"


@dataclass
class TextClassifierOptions:
    supported_model: SupportedModels
    hparams: BaseHParams | None = None
    model_options: AverageWordEmbeddingModelOptions | BertModelOptions | None = None


def _word_settings(
    options: AverageWordEmbeddingModelOptions, hparams: BaseHParams
) -> dict[str, Any]:
    rmsprop = {
        "name": "rmsprop",
        "lr": hparams.learning_rate or 1e-3,
        "betas": [0, 0.9],
        "eps": 1e-7,
    }
    steady = {"schedule": "constant", "warmup_steps": 0, "weight_decay": 0, "clip_norm": None}
    return {
        "optim": rmsprop | steady,
        "model.embedding_width": options.wordvec_dim,
        "tokenizer.lowercase": options.do_lower_case,
        "tokenizer.vocab_size": options.vocab_size + len(SPECIALS),
    }


def _bert_settings(options: BertModelOptions, hparams: BaseHParams) -> dict[str, Any]:
    bert = hparams if isinstance(hparams, BertHParams) else BertHParams()
    optim = {"name": bert.optimizer.value, "schedule": "bert", "eps": 1e-6}
    return {
        "optim": optim | {"min_lr": bert.end_learning_rate, "weight_decay": bert.weight_decay},
        "classify.focal_gamma": bert.gamma,
        "model.init": options.init,
        "train.freeze": [] if options.do_fine_tuning else ["bert"],
    }


class TextClassifier(Classifier):
    @classmethod
    def create(
        cls, train_data: Dataset, validation_data: Dataset | None, options: TextClassifierOptions
    ) -> Self:
        """Trains. With the same `export_dir`, the same call again resumes."""
        is_words = options.supported_model is SupportedModels.AVERAGE_WORD_EMBEDDING_CLASSIFIER
        model_options = options.model_options or (
            AverageWordEmbeddingModelOptions() if is_words else BertModelOptions()
        )
        if isinstance(model_options, AverageWordEmbeddingModelOptions) != is_words:
            raise ValueError(
                f"{type(model_options).__name__} is not for {options.supported_model.name}"
            )
        hparams = options.hparams or (
            AverageWordEmbeddingHParams() if is_words else BertHParams(epochs=3)
        )
        if isinstance(model_options, BertModelOptions):
            settings = _bert_settings(model_options, hparams)
            if options.supported_model is SupportedModels.MOBILEBERT_CLASSIFIER:
                log.warning("MobileBERT is not here; %s is used in its place", model_options.init)
        else:
            settings = _word_settings(model_options, hparams)
        settings |= {
            "data.max_length": model_options.seq_len,
            "model.dropout": model_options.dropout_rate,
        }
        return cls._trained("text-classifier", train_data, validation_data, hparams, settings)
