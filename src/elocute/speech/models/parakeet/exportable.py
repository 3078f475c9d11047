"""What NeMo and transformers both demand of a recogniser."""

from typing import Any

from elocute.speech.heads.graphs import refusal


def checked_head(model: Any, config: Any, toolkit: str) -> Any:
    """The config of the head that is exported."""
    if config.task != "asr":
        raise refusal(toolkit, "it is no recogniser")
    head = config.model.heads[model.head(config.decode.head).kind]
    has_pieces = model.tokenizer.file_name.endswith(".model")
    predictor = head.predictor.kind if hasattr(head, "predictor") else "lstm"
    for key, value, allowed in (
        ("model.encoder.kind", config.model.encoder.kind, ["fastconformer"]),
        ("features.kind", config.features.kind, ["nemo"]),
        ("model.encoder.normalize", config.model.encoder.normalize, ["none"]),
        ("features.trim_silence", str(config.features.trim_silence).lower(), ["false"]),
        ("model.head.kind", head.kind, ["tdt", "transducer", "ctc"]),
        ("model.head.predictor.kind", predictor, ["lstm"]),
        ("tokenizer.kind", "bpe" if has_pieces else "characters", ["bpe", "unigram"]),
    ):
        if value not in allowed:
            raise refusal(toolkit, f"{key} is {value}, and must be {' or '.join(allowed)}")
    return head
