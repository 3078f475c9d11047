"""Argument checks. The kernels index without bounds checks, so nothing reaches them unchecked."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor

from elocute.loss._lattice import to_device
from elocute.loss._opaque import operator
from elocute.loss._types import Activation, Joiner, Reduction, Topology

HOST = torch.device("cpu")
_CHOICES = {"activation": Activation, "reduction": Reduction, "topology": Topology}


class JoinerBatch(NamedTuple):
    """Checked arguments. The lengths are on the host, except under XLA."""

    joiner: Joiner
    frames: Tensor
    lengths: Tensor


def check_choices(**values: str) -> None:
    for name, value in values.items():
        allowed = get_args(_CHOICES[name])
        if value not in allowed:
            raise ValueError(f"{name} must be one of {allowed}, not {value!r}")


def check_range(name: str, value: float, *, below: float = math.inf) -> None:
    if not 0 <= value < below:
        upper = "" if below == math.inf else f" and below {below:g}"
        raise ValueError(f"{name} must be at least 0{upper}, not {value}")


def check_tensor(name: str, tensor: Tensor, *, integer: bool = False, **axes: int | None) -> None:
    """`axes` names each axis and gives its size, or None where any size will do."""
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}")
    sizes = zip(axes.values(), tensor.shape, strict=True)
    if tensor.dim() != len(axes) or any(size is not None and size != x for size, x in sizes):
        wanted = ", ".join(x if size is None else f"{x}={size}" for x, size in axes.items())
        raise ValueError(f"{name} must have shape [{wanted}], not {list(tensor.shape)}")
    if integer and tensor.dtype not in (torch.int64, torch.int32, torch.int16, torch.uint8):
        raise ValueError(f"{name} must hold integers, not {tensor.dtype}")
    if not integer and not tensor.is_floating_point():
        raise ValueError(f"{name} must hold floats, not {tensor.dtype}")
    if not integer and tensor.numel() == 0:
        raise ValueError(f"{name} is empty: its shape is {list(tensor.shape)}")


def check_joiner(enc: Tensor, pred: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_tensor("enc", enc, batch=None, frames=None, width=None)
    check_tensor("pred", pred, batch=enc.shape[0], rows=None, width=enc.shape[2])
    check_tensor("weight", weight, vocabulary=None, width=enc.shape[2])
    if bias is not None:
        check_tensor("bias", bias, vocabulary=weight.shape[0])
    for name, tensor in (("pred", pred), ("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.device != enc.device:
            raise ValueError(f"{name} is on {tensor.device}, but enc is on {enc.device}")


def count_durations(durations: Sequence[int], outputs: int) -> int:
    """`outputs` is the number of rows of `weight`."""
    is_whole = all(isinstance(duration, int) and duration >= 0 for duration in durations)
    if not (is_whole and len(set(durations)) == len(durations) and any(durations)):
        raise ValueError(
            "durations must be different whole numbers, none negative and one at least positive, "
            f"not {durations}"
        )
    if outputs <= len(durations):
        raise ValueError(f"weight has {outputs} rows, which its {len(durations)} durations use up")
    return len(durations)


def blank_index(blank: int, vocabulary: int) -> int:
    if not -vocabulary <= blank < vocabulary:
        raise ValueError(f"blank is {blank}, outside a vocabulary of {vocabulary}")
    return blank % vocabulary


def check_transcripts(
    targets: Tensor,
    frames: Tensor,
    lengths: Tensor,
    batch: int,
    frames_name: str,
    device: torch.device = HOST,
) -> tuple[Tensor, Tensor, Tensor]:
    """Checks the shapes of the integer arguments; returns them as int64 on `device`."""
    check_tensor("targets", targets, integer=True, batch=batch, labels=None)
    check_tensor(frames_name, frames, integer=True, batch=batch)
    check_tensor("target_lengths", lengths, integer=True, batch=batch)
    targets, frames, lengths = (x.to(device, torch.int64) for x in (targets, frames, lengths))
    return targets.contiguous(), frames.contiguous(), lengths.contiguous()


@operator()
def checked_labels(
    targets: Tensor,
    frames: Tensor,
    lengths: Tensor,
    max_frames: int,
    rows: int,
    vocabulary: int,
    blank: int,
    frames_name: str,
    device: torch.device,
) -> Tensor:
    """Checks lengths and ids, which are on the host, and returns `Joiner.labels` on `device`.

    An operator, so that it can raise from inside a compiled graph; the kernels take its result, so
    they cannot be run before it.
    """
    max_length = min(rows - 1, targets.shape[1])
    labels = targets.new_full((targets.shape[0], rows), blank)
    labels[:, :max_length] = targets[:, :max_length]
    used = torch.arange(rows, device=targets.device) < lengths[:, None]
    bad_frames = (frames < 1) | (frames > max_frames)
    bad_lengths = (lengths < 0) | (lengths > max_length)
    bad_labels = used & ((labels < 0) | (labels >= vocabulary) | (labels == blank))
    if (bad_frames | bad_lengths | bad_labels.any(1)).any():
        for name, values, bad, low, high in (
            (frames_name, frames, bad_frames, 1, max_frames),
            ("target_lengths", lengths, bad_lengths, 0, max_length),
        ):
            if bad.any():
                b = int(bad.nonzero()[0])
                raise ValueError(
                    f"{name}[{b}] is {int(values[b])}; these shapes allow {low} to {high}"
                )
        b, u = bad_labels.nonzero()[0].tolist()
        raise ValueError(
            f"targets[{b}, {u}] is {int(labels[b, u])}; a label must lie in 0 to "
            f"{vocabulary - 1} and differ from blank ({blank})"
        )
    return to_device(labels.masked_fill_(~used, blank), device)


@checked_labels.register_fake
def _(targets: Tensor, frames: Tensor, lengths: Tensor, _: int, rows: int, *rest: Any) -> Tensor:
    return targets.new_empty(targets.shape[0], rows, device=rest[-1])
