"""How an exported model stores its weights."""

from typing import Any, NoReturn, Self

__all__ = ["QuantizationConfig"]


class QuantizationConfig:
    @classmethod
    def for_dynamic(cls) -> Self:
        """int8 weights, with float inputs and outputs."""
        return cls()

    @classmethod
    def for_float16(cls) -> NoReturn:
        raise ValueError("float16 weights are not exported; for_dynamic() gives a smaller file")

    @classmethod
    def for_int8(cls, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("activations are not quantized; for_dynamic() gives int8 weights")
