"""Scalar functions that LLVM can vectorise, which the C library's `exp` and `tanh` are not."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic


def _can_cache() -> bool:
    """numba refuses to cache where neither the install nor the user's home can be written."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CACHE = _can_cache()
# Sums may be reordered, but NaN and infinity keep their meaning: they must reach the loss.
OPTIONS: dict[str, Any] = {
    "cache": CACHE,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
f32 = np.float32
i32 = np.int32

# e**-69 is 1e-30. Smaller values become zero, so that no denormal slows the products that follow.
_LOWEST_EXPONENT = -69.0


@intrinsic
def _float_from_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.FloatType())

    return types.float32(types.int32), generate


@intrinsic
def _bits_from_float(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(32))

    return types.int32(types.float32), generate


@njit(cache=CACHE, fastmath={"contract"}, forceinline=True)
def exp(x: np.float32) -> np.float32:
    """e**x for x below 88, within 3e-7. No `reassoc` here: it would undo the rounding trick."""
    rounder = f32(1.5 * 2**23)
    shifted = x * f32(1.4426950408889634) + rounder  # its low bits hold round(x / ln 2)
    power = shifted - rounder
    r = x - power * f32(0.693359375) + power * f32(2.1219444005469057e-4)
    series = f32(1 / 120) + r * f32(1 / 720)
    series = f32(1 / 6) + r * (f32(1 / 24) + r * series)
    series = f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))
    value = series * _float_from_bits(i32((_bits_from_float(shifted) + 127) << 23))
    return f32(0) if x < f32(_LOWEST_EXPONENT) else value


@njit(forceinline=True, **OPTIONS)
def tanh(x: np.float32) -> np.float32:
    decay = exp(f32(-2) * abs(x))
    magnitude = (f32(1) - decay) / (f32(1) + decay)
    return -magnitude if x < 0 else magnitude


@njit(forceinline=True, **OPTIONS)
def _ordered(bits: np.int32) -> np.int32:
    """Maps a float's bits to an integer that sorts as the float does, and back again."""
    return i32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@njit(cache=CACHE, fastmath=False, forceinline=True)
def logit_less(product: np.float32, bias: np.float32, amount: np.float32) -> np.float32:
    """In this order. A logit that is rounded in two ways gives every frame the same small error."""
    return (product + bias) - amount


@njit(forceinline=True, **OPTIONS)
def log_sum_exp(row: np.ndarray, bias: np.ndarray) -> np.float32:
    """Of `row + bias`."""
    # A float maximum vectorises only on a promise of no NaN; an integer one always does.
    top = i32(-(2**31))
    for v in range(len(row)):
        top = max(top, _ordered(_bits_from_float(row[v] + bias[v])))
    peak = _float_from_bits(_ordered(top))
    total = f32(0)
    for v in range(len(row)):
        total += exp(logit_less(row[v], bias[v], peak))
    return peak + np.log(total)


@njit(cache=CACHE, forceinline=True)
def log_add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    if b == -np.inf or b - a < -37.0:  # past float64's precision
        return a
    return a + np.log1p(np.exp(b - a))
