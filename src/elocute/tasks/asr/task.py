"""The recogniser as the engine sees it."""

import functools
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from elocute.config.task import TaskConfig
from elocute.data.batching import SpeechBatch
from elocute.data.corpus import Corpus, read_corpora, read_scored
from elocute.data.tokenizers import save_tokenizer, saved_tokenizer
from elocute.engine.task import Evaluation, Term
from elocute.errors import ElocuteError
from elocute.models.speech import saved_frontend
from elocute.parallel.share import WHOLE, Share
from elocute.tasks.asr import evaluation, losses, preparation
from elocute.tasks.asr.decoder import Decoder
from elocute.tasks.asr.recognizer import Recognizer
from elocute.tasks.setting import Setting
from elocute.tasks.speech import SpeechFeed, SpeechTask, describe
from elocute.weights.source import Source


class RecognitionTask(SpeechTask):
    metrics = evaluation.METRICS

    def __init__(self, setting: Setting) -> None:
        config = setting.config
        source = setting.source
        corpus, valid = read_corpora(config.data)
        describe(corpus, valid, config.features.sample_rate)
        if setting.is_new:
            save_tokenizer(preparation.make_tokenizer(config, corpus, source), setting.folder)
        if source:
            source.copy_frontend(setting.folder)
        self.model = model = self.blank_model(config, setting.folder).to(setting.device)
        fits = functools.partial(losses.alignable, model)
        feed = SpeechFeed(model, corpus, model.tokenizer.encode, fits, setting.seed, setting.share)
        super().__init__(feed, valid, model.sample_rate)
        preparation.warn_of_empty_texts(feed)
        if config.loss.ctc_weight:
            losses.warn_of_ctc_skips(model, feed)
        if setting.is_new:
            preparation.start_from_prior(model, feed.corpus)
            if source:
                source.fill(model, preparation.in_own_vocabulary(model, source))
            if not (source and source.has_normalizer):
                feed.fit_normalizer()

    @staticmethod
    def inherited(config: TaskConfig, source: Source) -> dict[str, Any]:
        if not source.listens:
            raise ElocuteError(f"model.init: {source.name} is a text model; give a speech model")
        if source.recipe == "rnnt-mlperf" and config.model.encoder.kind != "lstm":
            raise ElocuteError(f"model.init: {source.name} needs the recipe rnnt-mlperf")
        return source.settings

    @staticmethod
    def blank_model(config: TaskConfig, folder: Path) -> Recognizer:
        return Recognizer(config, saved_tokenizer(folder), saved_frontend(config, folder))

    @staticmethod
    def scored_data(model: Recognizer, paths: list[Path]) -> Corpus:
        return read_scored(model.config.data, paths)

    @staticmethod
    def score(model: Recognizer, data: Corpus, share: Share = WHOLE) -> Evaluation:
        return evaluation.evaluate(Decoder(model), data, share)

    def terms(self, batch: SpeechBatch) -> dict[str, Term]:
        return losses.loss_terms(self.model, batch)

    def loss_sums(self, piece: SpeechBatch) -> dict[str, Tensor]:
        return losses.loss_sums(self.model, piece)

    def validate(self, model: Any, share: Share) -> Evaluation:
        return self.score(model, self._valid, share)

    def blocks(self) -> list[nn.Module]:
        return self.model.encoder.blocks_to_shard()
