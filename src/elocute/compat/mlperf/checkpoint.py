"""The MLPerf RNN-T reference's checkpoints. Its blank is the last class, and ours the first."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from elocute.compat.mlperf.model import apply_model_yaml
from elocute.config.draft import Draft
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.stored import read_tokenizer
from elocute.importers.accounting import check_unquantised, needless
from elocute.importers.base import Importer, ModelPath
from elocute.importers.source import Progress, Source, Tensors
from elocute.runtime.errors import ElocuteError

ALPHABET = " abcdefghijklmnopqrstuvwxyz'"
# In the order of the reference's optimizer.
_PREFIXES = {
    "encoder.pre_rnn.lstm.": "encoder.first.",
    "encoder.post_rnn.lstm.": "encoder.second.",
    "prediction.embed.": "predictor.embedding.",
    "prediction.dec_rnn.lstm.": "predictor.lstm.",
    "joint_enc.": "joiner.from_encoder.",
    "joint_pred.": "joiner.from_predictor.",
    "joint_net.2.": "joiner.output.",
}
_NEEDLESS = r"^(audio_preprocessor|feat_proc)\."  # its window and filterbank


class MlperfImporter(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        stored = model.torch_file if model.path.is_file() else None
        return isinstance(stored, dict) and "state_dict" in stored

    def read(self, model: ModelPath) -> Source:
        return from_mlperf(model.path, model.torch_file)


class _MlperfSource(Source):
    def configure_run(self, draft: Draft, model_config: Path | None) -> None:
        if model_config:
            apply_model_yaml(draft, model_config)
        super().configure_run(draft, None)

    def run_files(self, settings: Mapping[str, Any]) -> Mapping[str, bytes]:
        """Such a checkpoint has no tokenizer of its own."""
        path = settings["tokenizer.path"]
        alphabet = settings["tokenizer.alphabet"] or ALPHABET
        tokenizer = read_tokenizer(Path(path)) if path else Characters(alphabet, has_unknown=False)
        classes = len(self.weights["joiner.output.bias"])
        if len(tokenizer) != classes:
            raise ElocuteError(
                f"{self.name} has {classes:,} classes, and the tokenizer {len(tokenizer):,}; give "
                "--model_config with its YAML, or tokenizer.path=ITS_SENTENCEPIECE_MODEL"
            )
        return {tokenizer.file_name: tokenizer.to_bytes()}


def _origins(path: Path, names: list[str]) -> dict[str, str]:
    origins: dict[str, str] = {}
    for theirs, ours in _PREFIXES.items():
        matching = [name for name in names if name.startswith(theirs)]
        if not matching:
            raise ElocuteError(f"{path} has no {theirs}*; it is not the MLPerf RNN-T's checkpoint")
        origins |= {ours + name.removeprefix(theirs): name for name in matching}
    return origins


def _with_blank_first(name: str, tensor: Tensor) -> Tensor:
    return (tensor.roll(1, 0) if name.startswith("joiner.output.") else tensor).float()


def _optimizer(stored: dict[str, Any], names: list[str]) -> Tensors:
    slots = [(group, key) for group in stored["param_groups"] for key in group["params"]]
    tensors = {}
    for name, (group, key) in zip(names, slots, strict=True):
        if state := stored["state"].get(key):
            tensors[f"{name}.step"] = torch.tensor(float(state.get("step", group.get("step", 0))))
            for moment in ("exp_avg", "exp_avg_sq"):
                tensors[f"{name}.{moment}"] = _with_blank_first(name, state[moment])
    return tensors


def _shape(weights: Tensors) -> dict[str, Any]:
    def layers(prefix: str) -> int:
        return sum(bool(re.match(rf"{prefix}\.weight_ih", name)) for name in weights)

    joiner_width, width = weights["joiner.from_encoder.weight"].shape
    return {
        "model.encoder.width": width,
        "model.encoder.layers": [layers("encoder.first"), layers("encoder.second")],
        "model.encoder.time_stack": weights["encoder.second.weight_ih_l0"].shape[1] // width,
        "model.head.predictor.width": weights["predictor.embedding.weight"].shape[1],
        "model.head.predictor.layers": layers("predictor.lstm"),
        "model.head.joiner.width": joiner_width,
    }


def from_mlperf(path: Path, stored: dict[str, Any]) -> Source:
    try:
        raw = {name.removeprefix("module."): x for name, x in stored["state_dict"].items()}
        averaged = stored.get("ema_state_dict") or {}
        averaged = raw | {name.removeprefix("module."): x for name, x in averaged.items()}
        check_unquantised(str(path), averaged)
        origins = _origins(path, list(raw))
        model, ema = (
            {ours: _with_blank_first(ours, tensors[theirs]) for ours, theirs in origins.items()}
            for tensors in (raw, averaged)
        )
        groups = {"model": model, "ema": ema}
        if stored.get("optimizer"):
            groups["optimizer"] = _optimizer(stored["optimizer"], list(origins))
        return _MlperfSource(
            str(path),
            is_speech=True,
            settings=_shape(ema),
            weights=ema,
            origins=origins,
            skipped=needless(str(path), raw, origins.values(), _NEEDLESS),
            essential=r"(encoder\.(first|second)|predictor|joiner)\.",
            recipe="rnnt-mlperf",
            required={"model.encoder.kind": "lstm"},
            progress=Progress(groups, epoch=int(stored.get("epoch", 0))),
        )
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise ElocuteError(f"{path} is not a whole MLPerf RNN-T checkpoint ({error})") from None
