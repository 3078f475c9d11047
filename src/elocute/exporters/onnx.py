"""ONNX files, checked in ONNX Runtime."""

from pathlib import Path
from typing import Any

import torch

from elocute.errors import import_extra
from elocute.exporters.base import Exporter, ExportOptions
from elocute.exporters.comparison import Findings
from elocute.exporters.converters import converting
from elocute.task.config import TaskConfig
from elocute.task.graph import Graph

_OPSET = 18
# The batch size and length of the inputs that a graph is traced with, and then checked with.
_TRACED = (2, 7)
_TRIED = ((1, 4), (3, 23), (5, 38))


def _trace(graph: Graph, path: Path) -> None:
    # torch.export unrolls a recurrent layer, which would fix the length; the older tracer does not.
    inputs = graph.sample(*_TRACED)
    varying = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in graph.inputs.values())
    options: dict[str, Any]
    if graph.is_recurrent:
        options = {"dynamo": False, "dynamic_axes": graph.inputs | graph.outputs}
    else:
        options = {
            "dynamo": True,
            "dynamic_shapes": (varying,),
            "external_data": False,
            "verbose": False,
        }
    names: dict[str, Any] = {"input_names": [*graph.inputs], "output_names": [*graph.outputs]}
    torch.onnx.export(graph.module.eval(), inputs, path, opset_version=_OPSET, **names, **options)


def _quantize(path: Path) -> None:
    """Matrices and embeddings. A filterbank keeps its floats: speech spans too many decibels."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(path)
    del model.graph.value_info[:]  # the quantizer infers them again, and trips over old ones
    spared = [x.name for x in model.graph.node if any("frontend" in name for name in x.input)]
    kinds = ["MatMul", "Gemm", "Gather", "LSTM"]
    quantization.quantize_dynamic(
        model, path, kinds, per_channel=True, reduce_range=True, nodes_to_exclude=spared
    )


def write_graph(graph: Graph, folder: Path, int8: bool, findings: Findings) -> None:
    onnx, runtime, _ = (
        import_extra(x, "onnx", "This export") for x in ("onnx", "onnxruntime", "onnxscript")
    )
    path = folder / f"{graph.name}.onnx"
    int8 = int8 and graph.is_quantizable
    with converting("ONNX"):
        _trace(graph, path)
        if int8:
            _quantize(path)
    model = onnx.load(path)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which hold local paths
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in (graph.inputs | graph.outputs)[value.name].items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.helper.set_model_props(model, {key: str(x) for key, x in graph.metadata.items()})
    onnx.save(model, path)

    options = runtime.SessionOptions()
    options.log_severity_level = 3
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    pairs: list[tuple[Any, torch.Tensor]] = []
    for inputs in (graph.sample(*size) for size in _TRIED):
        feed = {name: x.numpy() for name, x in zip(graph.inputs, inputs, strict=True)}
        pairs += zip(session.run(None, feed), graph.module(*inputs), strict=True)
    findings.compare(path.name, "ONNX Runtime", pairs, exact=not int8)


class OnnxExporter(Exporter):
    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        graphs = config.graphs(model)
        findings = Findings(facts=config.write_companions(model, folder))
        for graph in graphs:
            write_graph(graph, folder, options.int8, findings)
        return findings
