"""Audio classifiers: from scratch, or on a recogniser's encoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.readers.entries import LABEL_KEYS
from elocute.model_maker._classifier import Classifier
from elocute.model_maker._dataset import LabelledData
from elocute.model_maker._hparams import BaseHParams, resolve_hparams

__all__ = ["AudioClassifier", "AudioClassifierOptions", "Dataset", "HParams"]


class Dataset(LabelledData):
    _input_key = "audio_filepath"

    @classmethod
    def from_folder(cls, dirname: str | Path, shuffle: bool = True) -> Self:
        """With a subfolder of recordings for each class."""
        corpus = Corpus([Path(dirname)], text_keys=LABEL_KEYS)
        return cls._from_pairs([(example.audio, example.text) for example in corpus], shuffle)


@dataclass
class HParams(BaseHParams):
    learning_rate: float = 0
    batch_size: int = 16
    epochs: int = 40
    shuffle: bool = True


@dataclass
class AudioClassifierOptions:
    """`init` is `model.init`. Unless `train_whole_model`, its encoder is frozen."""

    hparams: BaseHParams | None = None
    init: str | None = None
    train_whole_model: bool = True


class AudioClassifier(Classifier):
    @classmethod
    def create(
        cls,
        train_data: Dataset,
        validation_data: Dataset | None = None,
        options: AudioClassifierOptions | None = None,
    ) -> Self:
        """Trains. With the same `export_dir`, the same call again resumes."""
        options = options or AudioClassifierOptions()
        if not options.train_whole_model and not options.init:
            raise ValueError("without `init` there is no trained encoder to freeze")
        settings = {
            "data.buckets": 1,
            "model.init": options.init,
            "train.freeze": [] if options.train_whole_model else ["encoder"],
        }
        hparams = options.hparams = resolve_hparams(options.hparams, HParams())
        return cls._train("audio-classifier", train_data, validation_data, hparams, settings)
