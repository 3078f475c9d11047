"""The precision in which a loaded model infers, and the quantised weights that are kept.

They are kept under the stamps of the checkpoint's files: raise `_KEPT_VERSION` when the layers
change. A quantised model remembers the digest of its float weights, by which `label`'s journals
know it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

import safetensors.torch
import torch
from torch import nn

from elocute import __version__
from elocute.config.components import IMPORTERS
from elocute.data.cache.folder import cache_path, shared_file
from elocute.data.cache.keys import fresh_stamp
from elocute.io.outputs import watching_reads
from elocute.nn.int8 import VECTOR_BYTES, has_int8
from elocute.runtime.device_names import check_precision
from elocute.runtime.devices import PRECISIONS, choose_device
from elocute.runtime.errors import ElocuteError
from elocute.speech import int8
from elocute.speech.model import SpeechModel
from elocute.store.tensor_files import safetensors_blocks
from elocute.task.config import TaskConfig
from elocute.task.origin import expect_method, origin_of

_KEPT_VERSION = 1
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".nemo")


def device_for(precision: str, name: str) -> torch.device:
    """As `choose_device`, and it raises if that cannot compute in this precision."""
    check_precision(precision)
    if precision != "int8":
        return choose_device(name)
    if name not in ("auto", "cpu") or not has_int8():
        raise ElocuteError("the precision int8 needs the device cpu, on x86 with AVX2; use auto")
    return torch.device("cpu")


def is_quickest_in_int8(config: TaskConfig, device: torch.device) -> bool:
    return device.type == "cpu" and getattr(config, "suits_int8", False) and has_int8()


def prepare_for_inference(model: nn.Module, device: torch.device, precision: str = "auto") -> None:
    """Casts the weights to a kind of float, and moves them to the device."""
    if precision == "auto":
        suits_half = getattr(origin_of(model).config, "infers_in_half_precision", False)
        precision = "fp16" if suits_half and device.type == "cuda" else "fp32"
        if precision == "fp32" and hasattr(model, "infer_as_in_training"):
            cast(Any, model).infer_as_in_training()
    if precision != "fp32":
        _speech_model(model, precision).infer_in(PRECISIONS[precision])
    model.to(device)


def precision_of(model: nn.Module) -> str:
    if int8.is_quantized(model):
        return "int8"
    dtypes = {parameter.dtype for parameter in model.parameters()} - {torch.float32}
    return next((name for name, dtype in PRECISIONS.items() if dtype in dtypes), "fp32")


def _speech_model(model: nn.Module, precision: str) -> SpeechModel:
    expect_method(model, "infer_in", f"the precision {precision}", "a speech model")
    return cast(SpeechModel, model)


def quantize(model: nn.Module) -> None:
    speech_model = _speech_model(model, "int8")
    if not any(int8.int8_layers(speech_model)):
        raise ElocuteError(f"{origin_of(model).run} has no layer that can be in int8; use auto")
    int8.quantize(speech_model)


@contextlib.contextmanager
def files_read() -> Iterator[list[Path]]:
    """Collects the files that an importer reports as read meanwhile."""
    files: list[Path] = []
    with watching_reads(lambda paths: files.extend(map(Path, paths))):
        yield files


def _kept_path(model: nn.Module, files: Sequence[Path]) -> Path:
    """An adapter's config changes the weights too, so the JSON beside them counts."""
    beside = {path for file in files for path in file.parent.glob("*.json") if path.is_file()}
    stamps = [fresh_stamp(str(path.absolute())) for path in sorted({*files, *beside})]
    return cache_path("int8", _KEPT_VERSION, __version__, stamps, origin_of(model).language)


def fill_quantized(model: nn.Module, fill: Callable[[], None], files: Sequence[Path]) -> None:
    """As `fill` and then `quantize`, unless the cache has the result for the weights in `files`."""

    def make() -> None:
        if not int8.is_quantized(model):
            fill()
            quantize(model)

    def write(file: BinaryIO) -> None:
        make()
        tensors = {name: x.contiguous() for name, x in model.state_dict().items()}
        file.writelines(safetensors_blocks(tensors, VECTOR_BYTES))

    # Nothing tells when weights that went unreported have changed, or a user's importer has.
    if not any(file.suffix in _WEIGHT_SUFFIXES for file in files) or IMPORTERS.plugin_names():
        make()
        return
    try:
        kept = safetensors.torch.load_file(shared_file(_kept_path(model, files), write))
    except OSError:  # the cache is full, or cannot be written
        make()
    else:
        int8.restore(_speech_model(model, "int8"), kept)
