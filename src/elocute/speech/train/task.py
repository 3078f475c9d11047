"""The part of a task that is the same whatever is learnt from the audio."""

from collections.abc import Generator

from torch import Tensor, nn

from elocute.data.corpus.corpus import Corpus, read_corpora
from elocute.data.corpus.readers.entries import TEXT_KEYS
from elocute.data.loader.batching import SpeechBatch
from elocute.importers.source import Source
from elocute.io.writing import write_atomically
from elocute.nn.static_shapes import chip_count, needs_static_shapes
from elocute.runtime.messages import log
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.model import SpeechModel
from elocute.speech.train.feed import SpeechFeed, TargetSpec
from elocute.speech.train.frozen_blocks import FrozenBlocks
from elocute.task.loss_terms import ExtraTerms
from elocute.task.training import Context, Task


class SpeechTask(Task[SpeechBatch]):
    work_unit = "audio_seconds"

    def __init__(
        self, config: SpeechTaskConfig, context: Context, text_keys: tuple[str, ...] = TEXT_KEYS
    ) -> None:
        self.config = config
        self.context = context
        corpora: tuple[Corpus, Corpus] = context.corpora or read_corpora(config.data, text_keys)
        self.train_corpus, self.valid_corpus = corpora
        self.languages = sorted(set(self.train_corpus.languages) - {""})
        self.can_validate = len(self.valid_corpus) > 0
        valid = self.valid_corpus if self.can_validate else "nothing"
        log.info("Training on %s; validating on %s.", self.train_corpus, valid)
        sample_rate = config.features.sample_rate
        converted = [
            f"{count:,} at {rate:,} Hz" + (f" with {channels} channels" if channels > 1 else "")
            for (rate, channels), count in self.train_corpus.formats.most_common()
            if (rate, channels) != (sample_rate, 1)
        ]
        if converted:
            log.info("Converted to %s Hz mono: %s.", f"{sample_rate:,}", ", ".join(converted))

    def prepare(self, source: Source | None) -> None:
        for name in self.config.features.files:
            if source and name in source.files:
                write_atomically(self.context.folder / name, source.files[name])

    def lay_out(self, model: SpeechModel, spec: TargetSpec) -> None:
        """Sets the model and builds the feed. A subclass calls this from `setup`."""
        self.model = model
        model.frontend.to(model.feature_device)
        self.extra_terms = ExtraTerms(self.config.loss_terms, model)
        self._frozen = FrozenBlocks.of(self.config, self.context, model)
        self.feed = self.feed_of(self.train_corpus, spec)
        self.steps_per_epoch = self.feed.steps_per_epoch
        self.fingerprint = self.feed.corpus.fingerprint() + self.valid_corpus.fingerprint()

    def feed_of(self, corpus: Corpus, spec: TargetSpec) -> SpeechFeed:
        return SpeechFeed(self.config, self.context, self.model, corpus, spec, self._frozen)

    def initialize_encoder(self, source: Source | None) -> None:
        """Call it once the source's weights are in. Any feature statistics of its own are kept."""
        is_used = self.config.model.encoder.normalize != "none"
        if is_used and not (source and "encoder.normalizer.mean" in source.weights):
            self.feed.fit_normalizer()
        if self._frozen:
            self._frozen.round_weights()

    def batches(self, first_step: int) -> Generator[SpeechBatch, None, None]:
        return self.feed.batches(first_step)

    def hardest_batches(self) -> list[SpeechBatch]:
        return self.feed.hardest_batches()

    def split(self, batch: SpeechBatch, count: int) -> list[SpeechBatch]:
        device = self.context.device
        if needs_static_shapes(device):
            return [part.padded_statically(chip_count(device)) for part in batch.split(count)]
        return batch.split(count)

    def extra_sums(self, micro_batch: SpeechBatch, **outputs: Tensor) -> dict[str, Tensor]:
        """Those of the user's own loss terms, which are not shown the filler."""
        if micro_batch.filler and self.config.loss_terms:
            outputs = {name: x[: -micro_batch.filler] for name, x in outputs.items()}
            micro_batch = micro_batch.select(micro_batch.is_real.nonzero()[:, 0])
        return self.extra_terms.sums(micro_batch, **outputs)

    def names(self, batch: SpeechBatch) -> list[str]:
        return [str(example) for example in batch.examples]

    def work(self, batch: SpeechBatch) -> float:
        padding = sum(window.padding for window in batch.windows)
        return (int(batch.audio_lengths.sum()) - padding) / self.config.features.sample_rate

    def blocks(self) -> list[nn.Module]:
        frozen = self._frozen.blocks if self._frozen else []
        return [block for block in self.model.encoder.blocks_to_shard() if block not in frozen]

    def constants(self) -> list[nn.Parameter]:
        return self._frozen.parameters() if self._frozen else []
