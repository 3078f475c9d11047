"""The choices for joining an encoder to a language model that has never heard speech."""

import re

from elocute.importers.source import Source
from elocute.speech.advice import (
    ADAPTER_RANK,
    FACTORS,
    FREEZE,
    LORA_PARTS,
    LORA_RANK,
    RATE,
    Advice,
    round_for_display,
)

_POSITION_SECONDS = 0.1
_CTC_WEIGHT = 1.0
_ADAPTER_RATE = 1e-3
_WEIGHT_RATE = 5e-5


def advise_on_language_model(
    advice: Advice, head: Source, frame_seconds: float | None, uses_lora: bool, may_adapt: bool
) -> None:
    """A run that `uses_lora` covers it. In any other it alone is adapted, if it may be."""
    (part,) = {name.partition(".")[0] for name in head.weights}
    start = re.escape(f"{part}.")
    if frame_seconds:
        stack = max(round(_POSITION_SECONDS / frame_seconds), 1)
        advice.add("model.head.stack", stack, "about ten positions for a second of speech")
    advice.add("model.head.ctc_weight", _CTC_WEIGHT, "the projector starts from nothing")
    advice.add("model.dropout", 0.0, "the language model was trained without")
    if uses_lora:
        return
    if may_adapt:
        advice.add(LORA_RANK, ADAPTER_RANK, "quicker, and the language model keeps what it knows")
        advice.add(LORA_PARTS, [part], "the encoder is trained whole")
        rate, reason = _ADAPTER_RATE, "suits the language model's adapters"
    else:
        advice.add(FREEZE, [rf"{start}embedding\."], "the projector aims at these rows")
        rate, reason = _WEIGHT_RATE, "gentle on the language model"
    advice.add(FACTORS, [[start, round_for_display(rate / advice[RATE].value)]], reason)
