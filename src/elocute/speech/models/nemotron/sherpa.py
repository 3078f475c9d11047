"""Nemotron in sherpa-onnx's online recogniser, under its contracts for NeMo's streaming models.

sherpa-onnx never looks inside the caches. Ours hold keys and values, where NeMo's hold the inputs
that they are made of again for each chunk. They also hold the last features, so that windows need
not overlap and the chunks start where they did in training.
"""

import json
import math
from typing import Any

import torch
from torch import Tensor

from elocute.speech.encoder import Chunking
from elocute.speech.heads.base import Head
from elocute.speech.heads.graphs import (
    SherpaModel,
    as_blank,
    blank_last,
    check_streams,
    check_usual_frames,
    sherpa_refusal,
    tokens_with_blank_last,
)
from elocute.speech.heads.transducer.graphs import nemo_search_graphs
from elocute.speech.heads.transducer.head import Transducer
from elocute.speech.models.nemotron.head import PromptedTransducer
from elocute.speech.models.parakeet.features import LEAST_ENERGY
from elocute.task.graph import BATCH_AXIS, Function, Graph

_CACHES = "cache_last_channel", "cache_last_time", "cache_last_channel_len"
_FLOOR = torch.finfo(torch.float32).eps  # of sherpa-onnx's energies
_TAIL_FRAMES = 50  # a streaming transducer writes a word some time after its end


def _as_our_features(theirs: Tensor) -> Tensor:
    """It raises an energy to a floor, where we add a constant. Quiet bins show the difference."""
    energies = theirs.exp()
    return (energies.masked_fill(energies < 1.01 * _FLOOR, _FLOOR / 4) + LEAST_ENERGY).log()


def _outputs(model: Any, head: Head, frames: Tensor, *slots: Tensor) -> Tensor:
    if not isinstance(head, Transducer):
        return blank_last(as_blank(model.ctc(frames).log_softmax(2), model.tokenizer.special_ids()))
    if isinstance(head, PromptedTransducer):
        frames = head.prompt(frames, *slots)
    return head.joiner.from_encoder(frames).mT


def _encoder_graph(model: Any, head: Head) -> Graph:
    encoder, bins = model.encoder, model.frontend.bins
    window, shift, lead = encoder.chunking
    attended, gated, _, embeddings = encoder.initial_state(1)
    attended_shape, gated_shape = attended.shape[1:], gated.shape[1:]
    channel_sizes = *attended_shape[:2], 2 * encoder.width
    time_parts = [lead * bins, math.prod(gated_shape)]
    time_sizes = 1, 1, sum(time_parts)

    def step(model: Any, x: Tensor, lengths: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        channel, time, passed, *slots = rest
        earlier, gated = time.flatten(1).split(time_parts, 1)
        normalized = model.encoder.normalizer.by_training_set(_as_our_features(x.mT))
        features = torch.cat([earlier.unflatten(1, (lead, bins)), normalized], 1)
        caches = channel.unflatten(3, attended_shape[2:]), gated.unflatten(1, gated_shape)
        frames, attended, gated, passed, _ = model.encoder.step(
            features[:, :window], *caches, passed, embeddings
        )
        time = torch.cat([features[:, shift:].flatten(1), gated.flatten(1)], 1)[:, None, None]
        outputs = _outputs(model, head, frames, *slots)
        return outputs, lengths // encoder.stride, attended.flatten(3), time, passed

    def sample(batch: int, _: int) -> tuple[Tensor, ...]:
        inputs = [torch.randn(batch, bins, shift) - 10, torch.full((batch,), shift)]
        inputs += [torch.randn(batch, *channel_sizes), torch.randn(batch, *time_sizes)]
        inputs.append(shift // encoder.stride * torch.arange(1, batch + 1))
        if isinstance(head, PromptedTransducer):
            inputs.append(torch.randint(head.config.slots, (batch,)))
        return tuple(inputs)

    inputs = ["audio_signal", "length", *_CACHES]
    outputs = ["outputs", "encoded_lengths", *(f"{name}_next" for name in _CACHES)]
    metadata = {
        "model_type": "EncDecRNNTBPEModel" if isinstance(head, Transducer) else "EncDecCTCModelBPE",
        "window_size": shift,
        "chunk_shift": shift,
        "subsampling_factor": encoder.stride,
        "feat_dim": bins,
        "normalize_type": "",
    }
    for name, sizes in zip(_CACHES[:2], (channel_sizes, time_sizes), strict=True):
        metadata |= {f"{name}_dim{axis}": size for axis, size in enumerate(sizes, 1)}
    if isinstance(head, PromptedTransducer):
        inputs.append("prompt_index")
        metadata["prompt_dictionary"] = json.dumps(head.prompts.slots, ensure_ascii=False)
        metadata["auto_prompt_id"] = head.prompts.auto
    axes = dict.fromkeys(inputs, BATCH_AXIS), dict.fromkeys(outputs, BATCH_AXIS)
    return Graph("encoder", Function(model, step), *axes, sample, metadata=metadata)


def _check(model: Any, head: Head) -> None:
    frontend, config = model.frontend, model.encoder.config
    is_standard = isinstance(head, Transducer) and head.config.loss.topology == "standard"
    if not (is_standard or head.kind == "ctc"):
        raise sherpa_refusal("it streams Nemotron only with CTC or a standard transducer")
    check_streams(config.normalize, config.left_frames, config.kernel_size)
    check_usual_frames(frontend)
    if (frontend.sample_rate, frontend.fft_size, frontend.preemphasis) != (16_000, 512, 0.97):
        raise sherpa_refusal("it takes 16 kHz, an FFT of 512 and a pre-emphasis of 0.97 only")


def sherpa_model(model: Any, head: Head) -> SherpaModel | None:
    """None on other features, with which the encoder may still fit the offline recogniser."""
    if model.frontend.sherpa_features != "nemotron":
        return None
    _check(model, head)
    encoder = _encoder_graph(model, head)
    if isinstance(head, Transducer):
        constructor = "from_transducer"
        others, sizes = nemo_search_graphs(head.networks())
    else:
        constructor, encoder = "from_nemo_ctc", encoder._replace(name="model")
        others, sizes = [], {"vocab_size": len(model.tokenizer) - 1}
    shift = model.encoder.chunking.shift
    return SherpaModel(
        constructor,
        [encoder._replace(metadata={**encoder.metadata, **sizes}), *others],
        features="nemotron",
        tokens=tokens_with_blank_last(model),
        has_our_features=False,
        chunking=Chunking(shift, shift),
        tail_frames=_TAIL_FRAMES,
    )
