"""How an exported model stores its weights."""

from dataclasses import dataclass
from typing import Any, Self

from elocute.model_maker._dataset import LabelledData
from elocute.runtime.messages import log

__all__ = ["QuantizationConfig"]
DEFAULT_QUANTIZATION_STEPS = 500


@dataclass(kw_only=True)
class QuantizationConfig:
    """`kind` is what `elocute export --quantize` takes."""

    kind: str = "int8"
    representative_data: LabelledData | None = None
    quantization_steps: int = DEFAULT_QUANTIZATION_STEPS

    @classmethod
    def for_dynamic(cls) -> Self:
        """int8 weights, with float inputs and outputs."""
        return cls()

    @classmethod
    def for_float16(cls) -> Self:
        """float16 weights."""
        return cls(kind="float16")

    @classmethod
    def for_int8(
        cls,
        representative_data: LabelledData,
        quantization_steps: int = DEFAULT_QUANTIZATION_STEPS,
        inference_input_type: Any = None,
        inference_output_type: Any = None,
        supported_ops: Any = None,
    ) -> Self:
        """int8 weights, and int8 activations whose ranges come from so many examples."""
        if representative_data is None:
            raise ValueError("for_int8 needs representative_data; for_dynamic needs none")
        if any(x is not None for x in (inference_input_type, inference_output_type, supported_ops)):
            log.warning(
                "the types and supported_ops have no effect: MediaPipe decides the inputs, and "
                "scores, norms and attention stay in float"
            )
        return cls(
            kind="int8-static",
            representative_data=representative_data,
            quantization_steps=quantization_steps,
        )
