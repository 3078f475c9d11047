"""ONNX files, checked in ONNX Runtime."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from elocute.exporters.base import Exporter, ExportOptions, Findings, converting, quiet_session
from elocute.exporters.quantizing import quantize
from elocute.exporters.scores import score_classifier
from elocute.io.writing import scratch_folder
from elocute.runtime.errors import import_extra
from elocute.task.config import TaskConfig
from elocute.task.graph import Graph

LARGEST_FILE = 19 * 10**8  # bytes of weights. ONNX allows 2 GiB, and keeps more in a file beside
_OPSET = 18
# The batch size and length of the inputs that a graph is traced with, and then checked with.
_TRACED = (2, 7)
_TRIED = ((1, 4), (3, 23), (5, 38))


def _trace(graph: Graph, path: Path, is_large: bool) -> None:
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
            "external_data": is_large,
            "verbose": False,
        }
    names: dict[str, Any] = {"input_names": [*graph.inputs], "output_names": [*graph.outputs]}
    torch.onnx.export(graph.module.eval(), inputs, path, opset_version=_OPSET, **names, **options)


def _feed(graph: Graph, inputs: Sequence[torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: x.numpy() for name, x in zip(graph.inputs, inputs, strict=True)}


def write_graph(graph: Graph, folder: Path, int8: bool, findings: Findings) -> None:
    onnx = import_extra("onnx", "onnx", "This export")
    for module in ("onnxruntime", "onnxscript"):
        import_extra(module, "onnx", "This export")
    path = folder / f"{graph.name}.onnx"
    int8 = int8 and graph.is_quantizable
    is_large = sum(x.nbytes for x in graph.module.state_dict().values()) > LARGEST_FILE
    with converting("ONNX"), scratch_folder(folder, ".graph-") as scratch:
        _trace(graph, scratch / path.name, is_large)
        if int8:
            feed = _feed(graph, graph.sample(*_TRIED[1]))
            if spared := quantize(scratch / path.name, feed, is_large):
                findings.lines.append(f"{path.name}: {spared} sensitive layer(s) stay in float")
        model = onnx.load(scratch / path.name)
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which hold local paths
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in (graph.inputs | graph.outputs)[value.name].items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.helper.set_model_props(model, {key: str(x) for key, x in graph.metadata.items()})
    if sum(len(x.raw_data) for x in model.graph.initializer) > LARGEST_FILE:
        onnx.save(model, path, save_as_external_data=True, location=f"{graph.name}.weights")
    else:
        onnx.save(model, path)
    del model

    session = quiet_session(path)
    pairs: list[tuple[Any, torch.Tensor]] = []
    for batch, length in _TRIED:
        inputs = graph.sample(batch, length)
        pairs += zip(session.run(None, _feed(graph, inputs)), graph.module(*inputs), strict=True)
    findings.compare(path.name, "ONNX Runtime", pairs, exact=not int8)


def _classify(
    graph: Graph, session: Any, given: Mapping[str, torch.Tensor]
) -> tuple[np.ndarray, torch.Tensor]:
    inputs = [given[name] for name in graph.inputs]
    return session.run(None, _feed(graph, inputs))[0], graph.module(*inputs)[0]


class OnnxExporter(Exporter):
    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        graphs = config.graphs(model)
        findings = Findings(facts=config.write_companions(model, folder))
        for graph in graphs:
            write_graph(graph, folder, options.int8, findings)
            if graph.feed:
                session = quiet_session(folder / f"{graph.name}.onnx")
                classify = functools.partial(_classify, graph, session)
                score_classifier(model, graph, "ONNX Runtime", classify, options, findings)
        return findings
