"""A classifier as a `.tflite` file. LiteRT fixes shapes, so an input is padded and has a mask."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from elocute.exporters.base import Exporter, ExportOptions, Findings, converting
from elocute.exporters.scores import score_classifier
from elocute.runtime.errors import ElocuteError, import_extra
from elocute.task.config import TaskConfig
from elocute.task.graph import Graph

FILE_NAME = "model.tflite"
_WEIGHTED = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "EMBEDDING_LOOKUP")
Inputs = dict[str, Tensor]


class _NamedInputs(nn.Module):
    """LiteRT's signature takes its names from keywords and keys."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.inner = graph.module
        self._names = list(graph.inputs)

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        return {"scores": self.inner(*(inputs[name] for name in self._names))[0]}


def _fit_inputs(graph: Graph, given: Mapping[str, Tensor], size: int) -> Inputs:
    """The graph's inputs, padded or cut to `size`."""
    inputs = {}
    for name in graph.inputs:
        x = given[name]
        x = functional.pad(x, (0, size - x.shape[1])) if x.dim() == 2 else x.clamp_max(size)
        inputs[name] = x if x.is_floating_point() else x.int()
    return inputs


def _sample_inputs(graph: Graph, length: int, size: int) -> Inputs:
    return _fit_inputs(graph, dict(zip(graph.inputs, graph.sample(1, length), strict=True)), size)


def _arrays(inputs: Inputs) -> dict[str, np.ndarray]:
    return {name: x.numpy() for name, x in inputs.items()}


def _quantize(path: Path, options: ExportOptions, examples: Iterable[Inputs]) -> None:
    from ai_edge_quantizer import qtyping, quantizer, recipe

    worker = quantizer.Quantizer(path.read_bytes())
    for operation in map(qtyping.TFLOperationName, _WEIGHTED):
        if options.float16:
            worker.add_weight_only_config(".*", operation, 16, algorithm_key="float_casting")
        elif options.calibration and operation == "EMBEDDING_LOOKUP":
            worker.add_dynamic_config(".*", operation, 8)
        elif options.calibration:  # norms and attention keep their floats: int8 ruins them
            worker.add_static_config(".*", operation, activation_num_bits=8, weight_num_bits=8)
    steps = worker.get_quantization_recipe() or recipe.dynamic_wi8_afp32()
    # A filterbank keeps its floats: speech spans too many decibels.
    spared = {"regex": "Filterbank|Upsampler", "operation": "*", "algorithm_key": "no_quantize"}
    worker.load_quantization_recipe([*steps, spared])
    data = {"serving_default": list(map(_arrays, examples))}
    ranges = worker.calibrate(data, num_threads=1) if options.calibration else None
    path.write_bytes(worker.quantize(ranges).quantized_model)


def _examples(graph: Graph, size: int, options: ExportOptions) -> list[Inputs]:
    if not options.calibration:
        return [_sample_inputs(graph, length, size) for length in (4, 23, 38)]
    if not graph.feed:
        raise ElocuteError("this model takes no examples to calibrate on; use --quantize int8")
    return [_fit_inputs(graph, graph.feed(example), size) for example in options.calibration]


def write_tflite(
    model: Any, graph: Graph, size: int, path: Path, options: ExportOptions
) -> Findings:
    module = _NamedInputs(graph).eval()
    examples = _examples(graph, size, options)
    is_quantized = options.int8 or options.float16
    with converting("LiteRT"):
        converter = import_extra("litert_torch", "litert", "This export")
        converter.convert(module, sample_kwargs=_sample_inputs(graph, 7, size)).export(str(path))
        if is_quantized:
            _quantize(path, options, examples)

    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_path=str(path)).get_signature_runner()

    def classify(given: Mapping[str, Tensor]) -> tuple[np.ndarray, Tensor]:
        inputs = _fit_inputs(graph, given, size)
        return run(**_arrays(inputs))["scores"], module(**inputs)["scores"]

    pairs = [classify(inputs) for inputs in examples]
    findings = Findings(facts={"input_length": size})
    findings.compare(path.name, "LiteRT", pairs, exact=not is_quantized)
    if options.calibration:
        same = sum(int(theirs.argmax() == ours.argmax()) for theirs, ours in pairs)
        findings.lines.append(f"{same} of {len(pairs)} calibration examples get PyTorch's label")
    score_classifier(model, graph, "LiteRT", classify, options, findings)
    return findings


class LiteRTExporter(Exporter):
    has_fixed_shapes = True
    quantizations = ("int8", "int8-static", "float16")
    main_files = (FILE_NAME,)

    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        graph, size = config.fixed_graph(model, options.seconds)
        findings = write_tflite(model, graph, size, folder / FILE_NAME, options)
        findings.facts |= config.write_companions(model, folder)
        return findings
