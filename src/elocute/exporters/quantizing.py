"""int8 for ONNX. The layers that it would harm most keep their floats."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from elocute.exporters.base import quiet_session

_PRODUCTS = ("MatMul", "Gemm")
_MOST_ERROR = 0.04  # of a layer's output. Most layers have about 0.02
_ROWS_TRIED = 64
_INPUT_LEVELS = 255
_WEIGHT_LEVELS = 64  # to either side; seven bits cannot overflow on a CPU without VNNI


def _rounded(values: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    return np.round(values / np.maximum(step, 1e-30)) * step


def _error(inputs: np.ndarray, weight: np.ndarray) -> float:
    """A whole input has one scale, so a few large values leave the rest with very few levels."""
    step = float(inputs.max(initial=0) - inputs.min(initial=0)) / _INPUT_LEVELS
    rows = inputs.reshape(-1, len(weight))[:_ROWS_TRIED]
    exact = rows @ weight
    rough = _rounded(rows, step) @ _rounded(weight, np.abs(weight).max(0) / _WEIGHT_LEVELS)
    return float(np.linalg.norm(rough - exact) / max(float(np.linalg.norm(exact)), 1e-30))


def _values_in(path: Path, names: list[str], feed: Mapping[str, np.ndarray]) -> dict[str, Any]:
    import onnx

    model = onnx.load(path, load_external_data=False)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, probe := path.with_suffix(".probe"))
    return dict(zip(names, quiet_session(probe).run(names, feed), strict=True))


def _sensitive_layers(model: Any, path: Path, feed: Mapping[str, np.ndarray]) -> list[str]:
    import onnx

    weights = {x.name: x for x in model.graph.initializer if len(x.dims) == 2}
    layers = [x for x in model.graph.node if x.op_type in _PRODUCTS and x.input[1] in weights]
    names = list({layer.input[0] for layer in layers} - feed.keys())
    values = {**feed, **(_values_in(path, names, feed) if names else {})}
    sensitive = []
    for layer in layers:
        weight = onnx.numpy_helper.to_array(weights[layer.input[1]])
        is_transposed = any(x.name == "transB" and x.i for x in layer.attribute)
        if _error(values[layer.input[0]], weight.T if is_transposed else weight) > _MOST_ERROR:
            sensitive.append(layer.name)
    return sensitive


def quantize(path: Path, feed: Mapping[str, np.ndarray], is_large: bool) -> int:
    """Matrices and embeddings, in a file that has a folder to itself.

    `feed` shows which layers are sensitive. Returns how many those are.
    """
    import onnx
    from onnxruntime import quantization

    model = onnx.load(path)
    del model.graph.value_info[:]  # the quantizer infers them again, and trips over old ones
    # Speech spans too many decibels for a filterbank to be quantised.
    spared = {x.name for x in model.graph.node if any("frontend" in name for name in x.input)}
    sensitive = set(_sensitive_layers(model, path, feed)) - spared
    # The quantizer turns a Gemm into a MatMul, under this name.
    spared |= sensitive | {f"{name}_MatMul" for name in sensitive}
    kinds = [*_PRODUCTS, "Gather", "LSTM"]
    options = {"per_channel": True, "reduce_range": True, "use_external_data_format": is_large}
    for file in path.parent.iterdir():  # or it would append to the old file of weights
        file.unlink()
    quantization.quantize_dynamic(model, path, kinds, nodes_to_exclude=[*spared], **options)
    return len(sensitive)
