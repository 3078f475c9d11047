"""A `.tflite` file that MediaPipe Tasks loads: with metadata, and its files in a zip at its end."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from elocute.exporters.base import ExportOptions, Findings
from elocute.exporters.litert import FILE_NAME, LiteRTExporter, write_tflite
from elocute.runtime.errors import ElocuteError
from elocute.task.config import TaskConfig
from elocute.task.graph import Graph

_LABELS_FILE = "labels.txt"
_VOCABULARY_FILE = "vocab.txt"
Table = dict[int, Any]  # of a flatbuffer: each field's value, by its number in metadata_schema.fbs


class MediaPipeModel(NamedTuple):
    """A classifier with the inputs that MediaPipe Tasks feeds, and what it needs to make them."""

    graph: Graph
    length: int  # of each input
    labels: list[str]
    vocabulary: bytes = b""
    delimiter: str | None = None  # between words. Without one, the vocabulary is a BERT's
    sample_rate: int | None = None
    remarks: Sequence[str] = ()


@runtime_checkable
class HasMediaPipeForm(Protocol):
    """A task's config, if MediaPipe may be able to feed its model."""

    def mediapipe_model(self, model: Any, seconds: float | None) -> MediaPipeModel: ...


def adapt_for_mediapipe(model: Any, config: TaskConfig, seconds: float | None) -> MediaPipeModel:
    if not isinstance(config, HasMediaPipeForm):
        raise ElocuteError("--format mediapipe is for classifiers; use --format onnx")
    return config.mediapipe_model(model, seconds)


class _Byte(int):
    """An enum's value, or which member of a union follows."""


_AXIS_LABELS, _VOCABULARY = _Byte(2), _Byte(5)  # of AssociatedFileType
_FEATURES, _AUDIO = _Byte(1), _Byte(4)  # of ContentProperties
_BERT_TOKENIZER, _REGEX_TOKENIZER = _Byte(4), _Byte(6)  # of ProcessUnitOptions


def _associated_file(name: str, type: _Byte) -> Table:
    return {0: name, 2: type}


def _union(member: _Byte, table: Table) -> Table:
    return {0: member, 1: table}


def _tensor_metadata(
    name: str, content: Table, process_units: list[Table], associated_files: list[Table]
) -> Table:
    return {0: name, 3: content, 4: process_units, 6: associated_files}


def _model_metadata(model: MediaPipeModel, input_names: Sequence[str]) -> Table:
    features = _union(_FEATURES, {})
    vocabulary = [_associated_file(_VOCABULARY_FILE, _VOCABULARY)]
    content = features
    tensor_units, graph_units = [], []
    if model.sample_rate:
        channels = 1
        content = _union(_AUDIO, {0: model.sample_rate, 1: channels})
    elif model.delimiter:
        tensor_units = [_union(_REGEX_TOKENIZER, {0: model.delimiter, 1: vocabulary})]
    else:
        graph_units = [_union(_BERT_TOKENIZER, {0: vocabulary})]
    inputs = [_tensor_metadata(name, content, tensor_units, []) for name in input_names]
    labels = _associated_file(_LABELS_FILE, _AXIS_LABELS)
    outputs = [_tensor_metadata("scores", features, [], [labels])]
    subgraphs = [{2: inputs, 3: outputs, 5: graph_units}]
    name = "AudioClassifier" if model.sample_rate else "TextClassifier"
    return {0: name, 3: subgraphs}


def _serialize(builder: Any, value: str | list[Table] | Table) -> int:
    """Returns the value's offset. What it refers to must be written before it."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        members = [_serialize(builder, member) for member in value]
        builder.StartVector(4, len(members), 4)
        for member in reversed(members):
            builder.PrependUOffsetTRelative(member)
        return builder.EndVector()
    numbers = {slot: x for slot, x in value.items() if isinstance(x, int)}
    others = {slot: x for slot, x in value.items() if slot not in numbers and x != []}
    offsets = {slot: _serialize(builder, x) for slot, x in others.items()}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in numbers.items():
        if isinstance(number, _Byte):
            builder.PrependUint8Slot(slot, int(number), 0)
        else:
            builder.PrependUint32Slot(slot, number, 0)
    return builder.EndObject()


def _add_metadata(path: Path, model: MediaPipeModel) -> None:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    stored = flatbuffer_utils.read_model_from_bytearray(bytearray(path.read_bytes()))
    if len(stored.subgraphs) > 1:
        raise ElocuteError("this model has loops, which MediaPipe refuses; use --format litert")
    names = {x.tensorIndex: x.name.decode() for x in stored.signatureDefs[0].inputs}
    metadata = _model_metadata(model, [names[index] for index in stored.subgraphs[0].inputs])
    builder = flatbuffers.Builder()
    builder.Finish(_serialize(builder, metadata), b"M001")
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = bytes(builder.Output())
    entry.name, entry.buffer = "TFLITE_METADATA", len(stored.buffers)
    stored.buffers.append(buffer)
    stored.metadata = [*(stored.metadata or ()), entry]
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(stored))


def _append_files(path: Path, model: MediaPipeModel) -> None:
    labels = "".join(f"{label}\n" for label in model.labels).encode()
    files = {_LABELS_FILE: labels, _VOCABULARY_FILE: model.vocabulary}
    with zipfile.ZipFile(path, "a") as archive:  # MediaPipe reads only what is not compressed
        for name, data in files.items():
            if data:
                archive.writestr(zipfile.ZipInfo(name), data)


class MediaPipeExporter(LiteRTExporter):
    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        adapted = adapt_for_mediapipe(model, config, options.seconds)
        path = folder / FILE_NAME
        findings = write_tflite(model, adapted.graph, adapted.length, path, options)
        _add_metadata(path, adapted)
        _append_files(path, adapted)
        findings.lines += adapted.remarks
        findings.facts |= config.write_companions(model, folder)
        if adapted.sample_rate:
            findings.facts["sample_rate"] = adapted.sample_rate
        return findings
