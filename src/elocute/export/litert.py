"""A classifier as a `.tflite` file. LiteRT fixes shapes, so an input is padded and has a mask."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from elocute.errors import ElocuteError, import_extra
from elocute.export.companions import write_companions
from elocute.export.comparison import Findings
from elocute.export.converters import converting
from elocute.export.graphs import Graph, classifier_graph

_DEFAULT_SECONDS = 5


class _Named(nn.Module):
    """LiteRT's signature takes its names from keywords and keys."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.inner = graph.module
        self._names = list(graph.inputs)

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        return {"scores": self.inner(*(inputs[name] for name in self._names))[0]}


def _padded(graph: Graph, length: int, size: int) -> dict[str, Tensor]:
    """Of `size` places, of which about `length` frames or tokens are real."""
    inputs = {}
    for name, x in zip(graph.inputs, graph.sample(1, length), strict=True):
        x = functional.pad(x, (0, size - x.shape[1])) if x.dim() == 2 else x.clamp_max(size)
        inputs[name] = x if x.is_floating_point() else x.int()
    return inputs


def _quantize(path: Path) -> None:
    from ai_edge_quantizer import quantizer, recipe

    worker = quantizer.Quantizer(path.read_bytes())
    # A filterbank keeps its floats: speech spans too many decibels.
    spared = {"regex": "Filterbank", "operation": "*", "algorithm_key": "no_quantize"}
    worker.load_quantization_recipe([*recipe.dynamic_wi8_afp32(), spared])
    path.write_bytes(worker.quantize().quantized_model)


def write(model: Any, folder: Path, int8: bool, seconds: float | None) -> Findings:
    if model.config.task != "classify":
        raise ElocuteError(
            "LiteRT's shapes are fixed, which suits only classifiers; use --format onnx"
        )
    graph = classifier_graph(model)
    path = folder / "model.tflite"
    is_audio = model.config.kind == "audio"
    size = (
        round((seconds or _DEFAULT_SECONDS) * model.sample_rate) if is_audio else model.max_length
    )
    module = _Named(graph).eval()
    findings = Findings(facts=write_companions(model, folder))
    findings.facts["input_length"] = size
    with converting("LiteRT"):
        converter = import_extra("litert_torch", "litert", "This export")
        converter.convert(module, sample_kwargs=_padded(graph, 7, size)).export(str(path))
        if int8:
            _quantize(path)

    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_path=str(path)).get_signature_runner()
    pairs = []
    for inputs in (_padded(graph, length, size) for length in (4, 23, 38)):
        found = run(**{name: x.numpy() for name, x in inputs.items()})
        pairs.append((found["scores"], module(**inputs)["scores"]))
    findings.compare(path.name, "LiteRT", pairs, exact=not int8)
    return findings
