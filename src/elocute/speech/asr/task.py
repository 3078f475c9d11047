"""A recogniser as it is trained."""

import contextlib
import functools
import itertools
import math
from collections.abc import Generator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from elocute.data.audio.augment import Augmentation
from elocute.data.cache.keys import cache_key
from elocute.data.example import Example
from elocute.data.languages import language_code
from elocute.data.loader.batching import Request, SpeechBatch
from elocute.data.tokenizers.stored import save_tokenizer
from elocute.importers.source import Source
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation
from elocute.speech.asr import evaluation, preparation
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.bandwidth import save_training_rates
from elocute.speech.heads.base import Head, HeadOutput
from elocute.speech.keep.general import General, read_general
from elocute.speech.keep.rehearsal import Rehearsal
from elocute.speech.keep.teacher import Response, Teacher, distillation_loss
from elocute.speech.train.encoding import batch_features, encode
from elocute.speech.train.feed import SpeechFeed, TargetSpec, target_sizes, warn_of
from elocute.speech.train.style import Styler
from elocute.speech.train.task import SpeechTask
from elocute.task.training import Term

_REHEARSAL = "rehearsal"  # the loss term


def _counted_rows(head: Head, batch: SpeechBatch) -> Tensor:
    """bool [B]: the utterances that count in a head's loss."""
    return batch.is_real & batch.fits[head.kind] if head.kind in batch.fits else batch.is_real


class RecognitionTask(SpeechTask):
    config: AsrConfig
    model: Recognizer
    metrics = evaluation.METRICS
    _general: General | None = None
    _replay_feed: SpeechFeed | None = None

    def prepare(self, source: Source | None) -> None:
        preparation.check_head_sources(self.config, source)
        if "keep.languages" in self.context.users_keys:
            preparation.check_kept_languages(self.config, self.languages)
        super().prepare(source)
        rates = [rate for rate, _ in self.train_corpus.formats]
        save_training_rates(rates, source, self.context.folder)
        preparation.remark_on_text(self.train_corpus)
        tokenizer = preparation.make_tokenizer(
            self.config,
            self.train_corpus,
            source,
            "tokenizer.vocab_size" in self.context.users_keys,
        )
        save_tokenizer(tokenizer, self.context.folder)

    def _spec_of(self, head: Head) -> TargetSpec:
        tokenizer = self.model.tokenizer
        identity = cache_key(tokenizer.to_bytes(), self.config.model.heads[head.kind])
        return TargetSpec(tokenizer.encode, head.frames_needed, identity)

    def setup(self, model: Recognizer) -> None:
        self.model = model
        main, *auxiliary = model.heads.values()
        heads = model.heads.values()
        told = next((x.conditioning for x in heads if x.languages), main.conditioning)
        spec = self._spec_of(main)._replace(
            conditioning=lambda x: told._replace(language=told.language or self._language_of(x)),
            auxiliary={head.kind: head.frames_needed for head in auxiliary},
            longest_seconds=min(head.longest_seconds for head in heads),
            most_tokens=min(head.most_tokens for head in heads),
            windows=next((head.windows for head in heads if head.windows), None),
            styler=Styler(model.tokenizer) if self.config.keep.style else None,
        )
        self.lay_out(model, self._with_rehearsal(spec))
        if self.config.data.general:
            self._lay_out_general(spec)
        empty = np.flatnonzero(self.feed.target_counts == 0)
        warn_of(self.feed.corpus, empty, "%s utterance(s) have no text, and teach silence")
        for head in auxiliary:
            self._warn_of_skips(head)

    def _language_of(self, example: Example) -> str | None:
        """A head that is told `decode.language` learns under it: a row's `en` may be `en-GB`."""
        asked = self.config.decode.language
        is_told = asked and self.model.head(self.config.decode.head).takes_language
        if is_told and (not example.language or example.language == language_code(asked)):
            return asked
        return example.language

    @functools.cached_property
    def _rehearsal(self) -> Rehearsal:
        corpus = self.train_corpus
        codes = map(language_code, self.config.keep.languages)
        known = [corpus.select(corpus.languages == code) for code in codes]
        if self._general:
            known.append(self._general.replayed)
        return Rehearsal(self.model, self.model.head(), corpus, known, self.context.folder)

    @functools.cached_property
    def _teacher(self) -> Teacher:
        folder = self.context.folder
        return Teacher(lambda: self.config.build_model(folder), folder, self.context.device)

    def _with_rehearsal(self, spec: TargetSpec) -> TargetSpec:
        share = self.config.keep.rehearsal
        if not share:
            return spec
        if len(self.model.heads) > 1 or len(self.model.head().languages) <= 1:
            raise ElocuteError("keep.rehearsal needs a multilingual Whisper, with no other head")

        def substitute(random: np.random.Generator, unchanged: Augmentation) -> Request | None:
            return self._rehearsal.draw(random, unchanged) if random.random() < share else None

        return spec._replace(substitute=substitute)

    def _lay_out_general(self, spec: TargetSpec) -> None:
        self._general = read_general(self.config.data, self.context.folder, self.model.tokenizer)
        replayed, held_out, _ = self._general
        log.info("Of the general data, replaying %s; validating on %s.", replayed, held_out)
        self.metrics = {**self.metrics, **evaluation.GENERAL_METRICS}
        self.fingerprint += replayed.fingerprint()
        if share := self.config.keep.replay:
            self._replay_feed = self.feed_of(replayed, spec)
            self.steps_per_epoch = round(self.steps_per_epoch / (1 - share))

    def batches(self, first_step: int) -> Generator[SpeechBatch, None, None]:
        """Steps on the general data come at even intervals."""
        if not self._replay_feed:
            yield from super().batches(first_step)
            return

        def replays_before(step: int) -> int:
            return math.floor(step * self.config.keep.replay)

        own = self.feed.batches(first_step - replays_before(first_step))
        general = self._replay_feed.batches(replays_before(first_step))
        with contextlib.closing(own), contextlib.closing(general):
            for step in itertools.count(first_step):
                yield next(general if replays_before(step + 1) > replays_before(step) else own)

    def hardest_batches(self) -> list[SpeechBatch]:
        general = self._replay_feed.hardest_batches() if self._replay_feed else []
        return [*super().hardest_batches(), *general]

    def _warn_of_skips(self, head: Head) -> None:
        corpus = self.feed.corpus
        frames = self.feed.fewest_frames(corpus)
        # With two frames for each token any head fits, so those texts are not tokenised again.
        doubtful = np.flatnonzero(frames < 2 * self.feed.target_counts)
        _, needed = target_sizes(corpus.select(doubtful), self._spec_of(head))
        message = f"the {head.title} loss skips %s utterance(s), which have too few frames for it"
        warn_of(corpus, doubtful[frames[doubtful] < needed], message)

    def initialize(self, source: Source | None) -> None:
        preparation.start_from_prior(self.model, self.feed.corpus)
        if source:
            source.fill(self.model, preparation.weights_for_vocabulary(self.model, source))
        self.initialize_encoder(source)
        if self.config.keep.rehearsal:
            self._teacher.record(self.model.eval())
            self._rehearsal.record()
            self.model.train()

    def terms(self, batch: SpeechBatch) -> dict[str, Term]:
        terms: dict[str, Term] = {}
        for head in self.model.heads.values():
            count = int(_counted_rows(head, batch).sum())
            terms |= {name: Term(weight, count) for name, weight in head.term_weights().items()}
        if self.config.keep.rehearsal:
            terms[_REHEARSAL] = Term(self.config.keep.strength, int(batch.is_real.sum()))
        return self.extra_terms.added_to(terms, len(batch.examples))

    def _head_output(
        self, head: Head, batch: SpeechBatch, frames: Tensor, lengths: Tensor
    ) -> HeadOutput:
        """An utterance with too few frames for the head gets an empty text and a loss of zero.

        Without it, one process might have no gradient for the head, which FSDP cannot take.
        """
        counts = _counted_rows(head, batch)
        if head.takes_host_lengths and frames.is_cuda:
            lengths = self.model.encoded_lengths(batch.audio_lengths)
        targets = batch.targets._replace(lengths=batch.token_lengths.where(counts, 0))
        output = head.losses(frames, lengths, targets.to(lengths.device))
        for losses in output.losses.values():
            if losses.shape != counts.shape:
                raise ElocuteError(
                    f"the head {head.kind} gives a loss of the shape {list(losses.shape)} for "
                    f'{len(counts)} utterance(s); give one for each, as reduction="none" does'
                )
        weights = upload((counts & ~batch.is_rehearsed).float(), frames.device)
        return output._replace(losses={name: x * weights for name, x in output.losses.items()})

    def _rehearsal_sum(self, batch: SpeechBatch, student: Response) -> Tensor:
        teacher = self._teacher.frozen.model  # even if it is not needed, for the memory check
        rows = (batch.is_rehearsed & batch.is_real).nonzero()[:, 0]
        if not len(rows):
            return student.frames.new_zeros((), dtype=torch.float32)
        batch = batch.select(rows)
        with torch.no_grad():
            frames, lengths = encode(teacher, batch)
            logits = self._head_output(teacher.head(), batch, frames, lengths).logits
        taught = Response(frames, cast(Sequence[Tensor], logits))
        return distillation_loss(student.select(rows), taught, lengths)

    def loss_sums(self, micro_batch: SpeechBatch) -> dict[str, Tensor]:
        features = batch_features(self.model, micro_batch)
        frames, lengths = encode(self.model, micro_batch, self.config.augment, features)
        heads = self.model.heads.values()
        outputs = [self._head_output(head, micro_batch, frames, lengths) for head in heads]
        sums = {name: x.sum() for output in outputs for name, x in output.losses.items()}
        _, logits, logit_lengths = outputs[0]
        if self.config.keep.rehearsal:
            student = Response(frames, cast(Sequence[Tensor], logits))
            sums[_REHEARSAL] = self._rehearsal_sum(micro_batch, student)
        if not self.config.loss_terms:
            return sums
        shown = {
            "features": features[0],
            "feature_lengths": features[1],
            "frames": frames,
            "frame_lengths": lengths,
            "tokens": micro_batch.tokens,
            "token_lengths": micro_batch.token_lengths,
        }
        if logits is not None and logit_lengths is not None:
            shown["logits"] = pad_sequence(list(logits), batch_first=True)
            shown["logit_lengths"] = logit_lengths
        return sums | self.extra_sums(micro_batch, **shown)

    def blocks(self) -> list[nn.Module]:
        of_heads = (block for head in self.model.heads.values() for block in head.blocks_to_shard())
        return [*super().blocks(), *of_heads]

    def validate(self, model: Recognizer, shard: Shard) -> Evaluation:
        decoder = model.decoder(self.config.decode)
        result = evaluation.evaluate(decoder, self.valid_corpus, shard)
        return evaluation.with_general(result, decoder, self._general, shard)

    def cost(self, scores: Evaluation) -> float:
        """The main error rate, and as much for that on the general data."""
        name = next(iter(scores.metrics))
        return scores.metrics[name] + scores.metrics.get(f"general_{name}", 0.0)
