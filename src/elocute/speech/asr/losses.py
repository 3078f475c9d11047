"""A recogniser's loss terms: those of each of its heads."""

from collections.abc import Iterable

from torch import Tensor

from elocute.data.loader.batching import SpeechBatch
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.base import Head
from elocute.speech.model import SpeechModel
from elocute.speech.train.encoding import fitting_rows
from elocute.task.training import Term


def head_terms(model: SpeechModel, heads: Iterable[Head], batch: SpeechBatch) -> dict[str, Term]:
    terms: dict[str, Term] = {}
    for head in heads:
        count = int(fitting_rows(model, head.frames_needed, batch).sum())
        terms |= {name: Term(weight, count) for name, weight in head.term_weights().items()}
    return terms


def head_sums(
    model: SpeechModel, heads: Iterable[Head], batch: SpeechBatch, frames: Tensor, lengths: Tensor
) -> dict[str, Tensor]:
    """An utterance with too few frames for a head is given an empty text and a weight of zero.

    Leaving it out could leave one process with no gradient for the head, which FSDP cannot take.
    """
    sums = {}
    for head in heads:
        fits = fitting_rows(model, head.frames_needed, batch) & batch.is_real
        token_lengths = batch.token_lengths * fits
        counts = upload(fits, model.device)
        is_for_host = head.takes_host_lengths and frames.is_cuda
        its_lengths = model.encoded_lengths(batch.audio_lengths) if is_for_host else lengths
        for name, losses in head.batch_losses(frames, its_lengths, batch, token_lengths).items():
            if losses.shape != counts.shape:
                raise ElocuteError(
                    f"the head {head.kind} gives a loss of the shape {list(losses.shape)} for "
                    f'{len(counts)} utterance(s); give one for each, as reduction="none" does'
                )
            sums[name] = (losses * counts).sum()
    return sums
