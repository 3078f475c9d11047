"""The functions of a model that are exported, each with inputs of any size to try it on."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from elocute.data.features import Filterbank
from elocute.errors import ElocuteError
from elocute.models.predictors import StatelessPredictor

Axes = dict[int, str]
_BATCH: Axes = {0: "batch"}


class _Part(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self._function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self._function(self.model, *inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


class Graph(NamedTuple):
    name: str
    module: nn.Module
    inputs: dict[str, Axes]  # and which of their axes may vary
    outputs: dict[str, Axes]
    sample: Callable[[int, int], tuple[Tensor, ...]]  # inputs of a batch size and a length
    is_quantizable: bool = True
    is_recurrent: bool = False


def _lengths(batch: int, longest: int) -> Tensor:
    return torch.linspace(longest, 0.6 * longest, batch).long()


def _waveforms(model: Any) -> Callable[[int, int], tuple[Tensor, ...]]:
    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        count = length * 4 * model.frontend.hop + 37
        return 0.1 * torch.randn(batch, count), _lengths(batch, count)

    return sample


def _tokens(model: Any, batch: int, length: int) -> tuple[Tensor, Tensor]:
    length = min(length, model.max_length)
    mask = torch.arange(length) < _lengths(batch, length)[:, None]
    return torch.randint(len(model.vocabulary), (batch, length)), mask.long()


def _with_plain_filterbank(model: Any) -> Any:
    model = copy.deepcopy(model)
    model.use_plain_operations()
    return model


def features_graph(model: Any) -> Graph:
    waveforms = _waveforms(model)
    if not isinstance(model.frontend, Filterbank):  # wav2vec2 must not see padding
        part = _Part(model.frontend, lambda frontend, audio: frontend.encode_whole(audio))
        return Graph(
            "features",
            part,
            {"audio": {1: "samples"}},
            {"x": {1: "frames"}},
            lambda _, n: waveforms(1, n)[:1],
        )
    return Graph(
        "features",
        _Part(_with_plain_filterbank(model).frontend, lambda frontend, *inputs: frontend(*inputs)),
        {"audio": {0: "batch", 1: "samples"}, "audio_lens": _BATCH},
        {"x": {0: "batch", 1: "frames"}, "x_lens": _BATCH},
        waveforms,
        is_quantizable=False,
    )


def _feature_frames(model: Any, batch: int, frames: int) -> Tensor:
    normalizer = model.encoder.normalizer
    return normalizer.mean + normalizer.deviation * torch.randn(batch, frames, model.frontend.bins)


def encoder_graph(model: Any) -> Graph:
    def encode(model: Any, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded, lengths = model.encoder(features, lengths)
        return model.joiner.from_encoder(encoded), lengths

    return Graph(
        "encoder",
        _Part(model, encode),
        {"x": {0: "batch", 1: "frames"}, "x_lens": _BATCH},
        {"encoder_out": {0: "batch", 1: "encoded"}, "encoder_out_lens": _BATCH},
        lambda batch, n: (_feature_frames(model, batch, 5 * n), _lengths(batch, 5 * n)),
        is_recurrent=model.config.model.encoder.kind == "lstm",
    )


def streaming_encoder_graph(model: Any) -> Graph:
    def step(model: Any, features: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        normalizer = model.encoder.normalizer
        encoded, *caches, _ = model.encoder.step(
            (features - normalizer.mean) / normalizer.deviation, *state
        )
        return model.joiner.from_encoder(encoded), *caches

    def sample(batch: int, _: int) -> tuple[Tensor, ...]:
        window, shift = model.encoder.chunking
        *caches, _ = model.encoder.initial_state(batch)
        return (
            _feature_frames(model, batch, window),
            *map(torch.randn_like, caches),
            shift * torch.arange(batch),
        )

    caches = {"cached_attn": {2: "batch"}, "cached_conv": {2: "batch"}}
    outputs = {"encoder_out": _BATCH} | {f"new_{name}": axes for name, axes in caches.items()}
    return Graph(
        "encoder",
        _Part(model, step),
        {"x": _BATCH, **caches, "processed_lens": _BATCH},
        outputs,
        sample,
    )


def decoder_graph(model: Any) -> Graph:
    predictor = model.predictor
    classes = len(model.tokenizer)
    if isinstance(predictor, StatelessPredictor):
        return Graph(
            "decoder",
            _Part(model, lambda m, y: m.joiner.from_predictor(m.predictor.from_context(y))),
            {"y": _BATCH},
            {"decoder_out": _BATCH},
            lambda batch, _: (
                torch.randint(classes, (batch, predictor.context)).index_fill(
                    0, torch.tensor(0), -1
                ),
            ),
        )

    def step(model: Any, token: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        predicted, state = model.predictor.step(token, state)
        return model.joiner.from_predictor(predicted), state

    def sample(batch: int, _: int) -> tuple[Tensor, Tensor]:
        token = torch.randint(classes, (batch,))
        return token, predictor.step(token, None)[1].contiguous()

    outputs = {"decoder_out": _BATCH, "new_state": _BATCH}
    return Graph(
        "decoder",
        _Part(model, step),
        {"y": _BATCH, "state": _BATCH},
        outputs,
        sample,
        is_recurrent=True,
    )


def joiner_graph(model: Any) -> Graph:
    return Graph(
        "joiner",
        _Part(model.joiner, lambda joiner, enc, pred: joiner(enc, pred)),
        {"encoder_out": _BATCH, "decoder_out": _BATCH},
        {"logit": _BATCH},
        lambda batch, _: tuple(
            torch.randn(batch, model.config.model.joiner.width) for _ in range(2)
        ),
    )


def language_graph(model: Any) -> Graph:
    def encode(model: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        sequence, pooled = model(*inputs)
        return sequence, pooled, *([model.token_logits(sequence)] if model.token_head else [])

    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        ids, mask = _tokens(model, batch, length)
        return ids, torch.randint_like(ids, model.config.model.bert.types), mask

    rows = {0: "batch", 1: "tokens"}
    outputs = {"sequence_output": rows, "pooled_output": _BATCH}
    outputs |= {"token_logits": rows} if model.token_head else {}
    inputs = dict.fromkeys(("input_ids", "token_type_ids", "attention_mask"), rows)
    return Graph("model", _Part(model, encode), inputs, outputs, sample)


def classifier_graph(model: Any) -> Graph:
    def scores(model: Any, *inputs: Tensor) -> Tensor:
        return model.logits(*inputs).softmax(1)

    if model.config.kind != "audio":
        inputs = {name: {0: "batch", 1: "tokens"} for name in ("input_ids", "attention_mask")}
        return Graph(
            "model", _Part(model, scores), inputs, {"scores": _BATCH}, lambda *x: _tokens(model, *x)
        )
    if not isinstance(model.frontend, Filterbank):
        raise ElocuteError(
            "wav2vec2 normalises over a whole clip, which a padded input cannot give"
        )
    inputs = {"audio": {0: "batch", 1: "samples"}, "audio_lens": _BATCH}
    part = _Part(_with_plain_filterbank(model), scores)
    return Graph(
        "model",
        part,
        inputs,
        {"scores": _BATCH},
        _waveforms(model),
        is_recurrent=model.config.model.encoder.kind == "lstm",
    )
