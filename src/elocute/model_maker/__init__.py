"""Classifiers with MediaPipe Model Maker's calls. Each is an ordinary run underneath."""

from elocute.model_maker import audio_classifier, quantization, text_classifier
from elocute.model_maker._hparams import BaseHParams

__all__ = ["BaseHParams", "audio_classifier", "quantization", "text_classifier"]
