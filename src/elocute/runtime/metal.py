"""Whether a Mac's GPU can be trusted.

torch's kernels for it have given wrong numbers with no error, on some chips and versions. So `auto`
takes it only if it agrees with the CPU on the kinds of operation that have gone wrong.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from elocute.runtime.errors import gist
from elocute.runtime.messages import log

_TOLERANCE = 1e-3


def _spectrum(noise: Tensor) -> Tensor:
    spectrum = torch.fft.rfft(noise[0].unfold(0, 400, 160), 512)
    return spectrum.real.square() + spectrum.imag.square()


def _convolution(noise: Tensor) -> Tensor:
    frames = noise[:8, :3000].reshape(1, 3000, 8).transpose(1, 2)
    return functional.conv1d(frames, noise[8:, :24].reshape(-1, 8, 3), stride=2)


def _attention(noise: Tensor) -> Tensor:
    """One query for a whole window's keys, as in Whisper's search. None of them is contiguous."""
    q, k, v = noise[:6].reshape(3, 1, -1, 2, 64)[:, :, :1500].transpose(2, 3)
    return functional.scaled_dot_product_attention(q[:, :, :1], k, v)


def _long_product(noise: Tensor) -> Tensor:
    """As long a sum as in the gradient through Whisper's vocabulary."""
    return noise[:16, :51_865] @ noise[16:, :51_865].T


def _strided_update(noise: Tensor) -> Tensor:
    """As an optimizer's, of a weight that is not contiguous."""
    block = noise[:, :32]
    return block.clone().T.addcmul_(block, block)


_CHECKS: dict[str, Callable[[Tensor], Tensor]] = {
    "an FFT": _spectrum,
    "a convolution": _convolution,
    "attention": _attention,
    "a matrix product": _long_product,
    "an update in place": _strided_update,
}


def self_check(device: torch.device) -> None:
    """Raises if the device disagrees with the CPU."""
    noise = torch.randn(32, 96_000, generator=torch.Generator().manual_seed(0))
    on_device = noise.to(device)
    for name, check in _CHECKS.items():
        expected = check(noise)
        error = (check(on_device).cpu() - expected).norm() / expected.norm()
        if not error < _TOLERANCE:
            raise ArithmeticError(f"{name} is off by {error:.1e}")


@functools.cache
def has_working_gpu() -> bool:
    if not torch.backends.mps.is_available():
        return False
    try:
        self_check(torch.device("mps"))
    except Exception as error:  # a virtual Mac says that it has one, and then cannot allocate
        log.warning("this Mac's GPU fails its self-check (%s), so the CPU is used", gist(error))
        return False
    return True
