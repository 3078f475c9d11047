"""What NeMo and transformers both demand of a recogniser."""

from typing import Any

from elocute.errors import ElocuteError

_NEEDED = {
    "model.encoder.kind": ("fastconformer",),
    "features.kind": ("nemo",),
    "model.encoder.normalize": ("none",),
    "features.trim_silence": (False,),
    "model.head.kind": ("tdt", "transducer", "ctc"),
    "model.head.predictor.kind": ("lstm",),
    "tokenizer.kind": ("bpe", "unigram"),
}


def refusal(toolkit: str, reason: str) -> ElocuteError:
    return ElocuteError(f"{toolkit} cannot hold this model: {reason}. Use --format onnx")


def checked_head(model: Any, config: Any, toolkit: str) -> Any:
    """The config of the head that is exported."""
    if config.task != "asr":
        raise refusal(toolkit, "it is no recogniser")
    head = config.model.heads[model.head(config.decode.head).kind]
    has_pieces = model.tokenizer.file_name.endswith(".model")
    actual = {
        "model.encoder.kind": config.model.encoder.kind,
        "features.kind": config.features.kind,
        "model.encoder.normalize": config.model.encoder.normalize,
        "features.trim_silence": config.features.trim_silence,
        "model.head.kind": head.kind,
        "model.head.predictor.kind": head.predictor.kind if hasattr(head, "predictor") else "lstm",
        "tokenizer.kind": "bpe" if has_pieces else "characters",
    }
    for key, allowed in _NEEDED.items():
        if actual[key] not in allowed:
            choices = " or ".join(map(str, allowed)).lower()
            raise refusal(toolkit, f"{key} is {str(actual[key]).lower()}, and must be {choices}")
    return head
