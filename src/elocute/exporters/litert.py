"""A classifier as a `.tflite` file. LiteRT fixes shapes, so an input is padded and has a mask."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from elocute.errors import import_extra
from elocute.exporters.base import Exporter, ExportOptions
from elocute.exporters.comparison import Findings
from elocute.exporters.converters import converting
from elocute.task.config import TaskConfig
from elocute.task.graph import Graph


class _Named(nn.Module):
    """LiteRT's signature takes its names from keywords and keys."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.inner = graph.module
        self._names = list(graph.inputs)

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        return {"scores": self.inner(*(inputs[name] for name in self._names))[0]}


def _padded(graph: Graph, length: int, size: int) -> dict[str, Tensor]:
    """Sample inputs of about `length` frames or tokens, padded to `size`."""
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


class LiteRTExporter(Exporter):
    has_fixed_shapes = True

    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        graph, size = config.fixed_graph(model, options.seconds)
        path = folder / "model.tflite"
        module = _Named(graph).eval()
        findings = Findings(facts=config.write_companions(model, folder) | {"input_length": size})
        with converting("LiteRT"):
            converter = import_extra("litert_torch", "litert", "This export")
            converter.convert(module, sample_kwargs=_padded(graph, 7, size)).export(str(path))
            if options.int8:
                _quantize(path)

        from ai_edge_litert.interpreter import Interpreter

        run = Interpreter(model_path=str(path)).get_signature_runner()
        pairs = []
        for inputs in (_padded(graph, length, size) for length in (4, 23, 38)):
            outputs = run(**{name: x.numpy() for name, x in inputs.items()})
            pairs.append((outputs["scores"], module(**inputs)["scores"]))
        findings.compare(path.name, "LiteRT", pairs, exact=not options.int8)
        return findings
