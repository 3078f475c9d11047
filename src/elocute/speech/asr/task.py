"""A recogniser as it is trained."""

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor, nn

from elocute.data.cache.folder import digest
from elocute.data.loader.batching import SpeechBatch
from elocute.data.tokenizers.stored import save_tokenizer
from elocute.importers.source import Source
from elocute.runtime.shard import Shard
from elocute.speech.asr import evaluation, losses, preparation
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.heads.base import Head
from elocute.speech.train.demands import Demands
from elocute.speech.train.encoding import encode
from elocute.speech.train.feed import target_sizes, warn_of
from elocute.speech.train.task import SpeechTask
from elocute.task.evaluation import Evaluation
from elocute.task.training import Term

if TYPE_CHECKING:
    from elocute.speech.asr.config import AsrConfig


class RecognitionTask(SpeechTask):
    config: "AsrConfig"
    model: Recognizer
    metrics = evaluation.METRICS

    def prepare(self, source: Source | None) -> None:
        super().prepare(source)
        preparation.remark_on_text(self.train_corpus)
        tokenizer = preparation.make_tokenizer(
            self.config, self.train_corpus, source, "tokenizer.vocab_size" in self.context.chosen
        )
        save_tokenizer(tokenizer, self.context.folder)

    def _demands_of(self, head: Head) -> Demands:
        tokenizer = self.model.tokenizer
        config = self.config.model.heads[head.kind]
        # Checked again, so that a default of 64 and a resumed run's 64.0 are spelt alike.
        identity = digest(tokenizer.to_bytes(), config.model_validate(config.model_dump()))
        return Demands(tokenizer.encode, head.frames_needed, identity)

    def setup(self, model: Recognizer) -> None:
        self.model = model
        main, *auxiliary = model.heads.values()
        heads = model.heads.values()
        demands = self._demands_of(main)._replace(
            longest_seconds=min(head.longest_seconds for head in heads),
            most_tokens=min(head.most_tokens for head in heads),
            windows=next(filter(None, (head.windows for head in heads)), None),
        )
        self.lay_out(model, demands)
        empty = np.flatnonzero(self.feed.target_counts == 0)
        warn_of(self.feed.corpus, empty, "%s utterance(s) have no text, and teach silence")
        for head in auxiliary:
            self._warn_of_skips(head)

    def _warn_of_skips(self, head: Head) -> None:
        corpus = self.feed.corpus
        frames = self.feed.fewest_frames(corpus)
        # With two frames for each token any head fits, so those texts are not tokenised again.
        doubtful = np.flatnonzero(frames < 2 * self.feed.target_counts)
        _, needed = target_sizes(corpus.select(doubtful), self._demands_of(head))
        message = f"the {head.title} loss skips %s utterance(s), which have too few frames for it"
        warn_of(corpus, doubtful[frames[doubtful] < needed], message)

    def initialize(self, source: Source | None) -> None:
        preparation.start_from_prior(self.model, self.feed.corpus)
        if source:
            source.fill(self.model, preparation.weights_for_vocabulary(self.model, source))
        self.fit_normalizer(source)

    def terms(self, batch: SpeechBatch) -> dict[str, Term]:
        terms = losses.head_terms(self.model, self.model.heads.values(), batch)
        return self.extra_terms.added_to(terms, len(batch.examples))

    def loss_sums(self, micro_batch: SpeechBatch) -> dict[str, Tensor]:
        model = self.model
        frames, lengths = encode(model, micro_batch, self.config.augment)
        sums = losses.head_sums(model, model.heads.values(), micro_batch, frames, lengths)
        return sums | self.extra_sums(
            micro_batch,
            frames=frames,
            frame_lengths=lengths,
            tokens=micro_batch.tokens,
            token_lengths=micro_batch.token_lengths,
        )

    def blocks(self) -> list[nn.Module]:
        of_heads = (block for head in self.model.heads.values() for block in head.blocks_to_shard())
        return [*super().blocks(), *of_heads]

    def validate(self, model: Recognizer, shard: Shard) -> Evaluation:
        return evaluation.evaluate(model.decoder(self.config.decode), self.valid_corpus, shard)
