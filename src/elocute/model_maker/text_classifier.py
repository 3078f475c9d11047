"""Text classifiers: averaged word embeddings, or a fine-tuned BERT."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from elocute.data.corpus.problems import OddEntry
from elocute.data.example import Problem, clean_text
from elocute.data.formats.tables import column_name, named_rows, split_rows
from elocute.io.text import read_lines
from elocute.model_maker._classifier import Classifier
from elocute.model_maker._dataset import LabelledData
from elocute.model_maker._hparams import BaseHParams, epoch_steps, resolve_hparams
from elocute.runtime.messages import log
from elocute.text.data.entries import parse_entries, usable
from elocute.text.data.labelled import split_labels
from elocute.text.data.words import SPECIALS

__all__ = [
    "AverageWordEmbeddingHParams",
    "AverageWordEmbeddingModelOptions",
    "BertHParams",
    "BertModelOptions",
    "BertOptimizer",
    "CSVParams",
    "Dataset",
    "HParams",
    "SupportedBertTokenizers",
    "SupportedModels",
    "TextClassifier",
    "TextClassifierOptions",
]
HParams = BaseHParams
_MOBILEBERT = "google/mobilebert-uncased"


@dataclass
class CSVParams:
    """With `fieldnames`, the first row is data."""

    text_column: str
    label_column: str
    fieldnames: Sequence[str] | None = None
    delimiter: str = ","
    quotechar: str = '"'


def _text_and_label(origin: str, cells: dict[str, str]) -> tuple[str, str]:
    if not cells["label"]:
        raise OddEntry("the label is empty")
    return cells["text"], clean_text(cells["label"])


class Dataset(LabelledData):
    _input_key = "text"

    @classmethod
    def from_csv(
        cls,
        filename: str | Path,
        csv_params: CSVParams,
        shuffle: bool = True,
        cache_dir: str | Path | None = None,
        num_shards: int = 1,
    ) -> Self:
        if cache_dir is not None or num_shards != 1:
            log.info("cache_dir and num_shards have no effect: the texts are tokenised in memory.")
        path = Path(filename)
        rows = split_rows(path, read_lines(path), csv_params.delimiter, csv_params.quotechar)
        lines = (row[1] for row in rows if not isinstance(row, Problem))
        header = csv_params.fieldnames or next(filter(any, lines), [])
        names = list(map(column_name, header))
        places = {}
        for key, wanted in (("text", csv_params.text_column), ("label", csv_params.label_column)):
            if column_name(wanted) not in names:
                raise KeyError(f"{path} has no column {wanted!r}; it has {list(header)}")
            places[key] = names.index(column_name(wanted))
        entries = named_rows(path, rows, len(names), places)
        return cls._from_pairs(usable(parse_entries(entries, _text_and_label), [path]), shuffle)


class SupportedModels(enum.Enum):
    AVERAGE_WORD_EMBEDDING_CLASSIFIER = "words"
    BERT_CLASSIFIER = "bert"
    MOBILEBERT_CLASSIFIER = "mobilebert"


class SupportedBertTokenizers(enum.Enum):
    """Both mean the tokenizer that came with the model."""

    FULL_TOKENIZER = "fulltokenizer"
    FAST_BERT_TOKENIZER = "fastberttokenizer"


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
    desired_precisions: Sequence[float] = ()
    desired_recalls: Sequence[float] = ()
    desired_thresholds: Sequence[float] = ()
    tokenizer: SupportedBertTokenizers = SupportedBertTokenizers.FULL_TOKENIZER
    checkpoint_frequency: int = 0
    is_multilabel: bool = False


@dataclass
class AverageWordEmbeddingModelOptions:
    seq_len: int = 256
    wordvec_dim: int = 16
    do_lower_case: bool = True
    vocab_size: int = 10_000
    dropout_rate: float = 0.2


@dataclass
class BertModelOptions:
    """`init` is `model.init`. For `MOBILEBERT_CLASSIFIER`, the default stands for MobileBERT."""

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
        "classify.problem": "single_label",
        "model.embedding_width": options.wordvec_dim,
        "tokenizer.lowercase": options.do_lower_case,
        "tokenizer.vocab_size": options.vocab_size + len(SPECIALS),
    }


def _as_bert(hparams: BaseHParams | None) -> BertHParams:
    """Other hyperparameters leave BERT's own at their defaults."""
    return hparams if isinstance(hparams, BertHParams) else BertHParams()


def _bert_settings(options: BertModelOptions, bert: BertHParams) -> dict[str, Any]:
    optim = {"name": bert.optimizer.value, "schedule": "bert", "eps": 1e-6}
    return {
        "optim": optim | {"min_lr": bert.end_learning_rate, "weight_decay": bert.weight_decay},
        "classify.problem": "multi_label" if bert.is_multilabel else "single_label",
        "classify.focal_gamma": 0 if bert.is_multilabel else bert.gamma,
        "model.init": options.init,
        "train.freeze": [] if options.do_fine_tuning else ["bert"],
    }


def _checkpoint_settings(hparams: BertHParams, examples: int) -> dict[str, Any]:
    steps = hparams.checkpoint_frequency * epoch_steps(hparams, examples)
    return {"checkpoint.every_steps": steps, "checkpoint.keep_last": 0} if steps else {}


def _wants_threshold_figures(hparams: BertHParams) -> bool:
    return bool(hparams.desired_precisions or hparams.desired_recalls or hparams.desired_thresholds)


def _threshold_figures(
    scores: np.ndarray, truth: np.ndarray, hparams: BertHParams
) -> dict[str, float]:
    """Precision and recall where a label's scores are cut. `truth` says which examples have it."""
    order = np.argsort(-scores, kind="stable")
    cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # equal scores stay together
    right = truth[order].cumsum()[cuts]
    precision, recall = right / (cuts + 1), right / max(truth.sum(), 1)
    figures = {}
    for least in hparams.desired_precisions:
        figures[f"recall_at_precision_{least}"] = recall[precision >= least].max(initial=0)
    for least in hparams.desired_recalls:
        figures[f"precision_at_recall_{least}"] = precision[recall >= least].max(initial=0)
    for threshold in hparams.desired_thresholds:
        chosen = scores > threshold
        figures[f"precision_{threshold}"] = truth[chosen].sum() / max(chosen.sum(), 1)
        figures[f"recall_{threshold}"] = truth[chosen].sum() / max(truth.sum(), 1)
    return {name: float(value) for name, value in figures.items()}


class TextClassifier(Classifier):
    _hparams = BertHParams()

    @classmethod
    def create(
        cls, train_data: Dataset, validation_data: Dataset | None, options: TextClassifierOptions
    ) -> Self:
        """Trains. With the same `export_dir`, the same call again resumes."""
        is_words = options.supported_model is SupportedModels.AVERAGE_WORD_EMBEDDING_CLASSIFIER
        options_class = AverageWordEmbeddingModelOptions if is_words else BertModelOptions
        model_options = options.model_options or options_class()
        if not isinstance(model_options, options_class):
            raise ValueError(
                f"{type(model_options).__name__} is not for {options.supported_model.name}"
            )
        default = AverageWordEmbeddingHParams() if is_words else BertHParams(epochs=3)
        hparams = options.hparams = resolve_hparams(options.hparams, default)
        options.model_options = model_options
        labels = train_data.label_names
        bert_hparams = _as_bert(hparams)
        if bert_hparams.is_multilabel:
            labels = sorted({label for cell in labels for label in split_labels(cell)})
        elif len(labels) > 2 and _wants_threshold_figures(bert_hparams):
            raise ValueError(
                f"the desired_ figures are for two classes, and there are {len(labels)}"
            )
        if isinstance(model_options, BertModelOptions):
            is_mobile = options.supported_model is SupportedModels.MOBILEBERT_CLASSIFIER
            if is_mobile and model_options.init == BertModelOptions.init:
                model_options = replace(model_options, init=_MOBILEBERT)
            settings = _bert_settings(model_options, bert_hparams)
        else:
            settings = _word_settings(model_options, hparams)
        settings |= _checkpoint_settings(bert_hparams, len(train_data)) | {
            "data.max_length": model_options.seq_len,
            "model.dropout": model_options.dropout_rate,
        }
        model = cls._train(
            "text-classifier", train_data, validation_data, hparams, settings, labels
        )
        model._hparams = bert_hparams
        return model

    @classmethod
    def load_bert_classifier(
        cls,
        options: TextClassifierOptions,
        saved_model_path: str | Path,
        label_names: Sequence[str],
    ) -> Self:
        """Opens what `save_model` wrote."""
        if options.supported_model is SupportedModels.AVERAGE_WORD_EMBEDDING_CLASSIFIER:
            raise ValueError(f"{options.supported_model.name} is not a BERT classifier")
        hparams = options.hparams or BertHParams()
        model = cls(hparams.export_dir, saved_model_path)
        if list(label_names) != model._model.labels:
            raise ValueError(
                f"the model's labels are {model._model.labels}, not {list(label_names)}"
            )
        model._hparams = _as_bert(hparams)
        return model

    def _desired_figures(self, data: LabelledData) -> dict[str, float]:
        """Of the second class, or with its number at their end, of each of several labels."""
        if not _wants_threshold_figures(self._hparams):
            return {}
        texts, cells = zip(*data._pairs, strict=True)
        predictions = self.classify(list(texts))
        is_multilabel = self._model.problem.kind == "multi_label"
        truths = [split_labels(cell) if is_multilabel else (cell,) for cell in cells]
        figures: dict[str, float] = {}
        for index, label in enumerate(self._model.labels):
            scores = np.array([prediction.scores[label] for prediction in predictions])
            has_label = np.array([label in truth for truth in truths])
            own = _threshold_figures(scores, has_label, self._hparams)
            if is_multilabel:
                figures |= {f"{name}_{index}": value for name, value in own.items()}
            elif index > 0:
                figures |= own
        return figures
