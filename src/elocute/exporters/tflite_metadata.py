"""The `ModelMetadata` flatbuffer that tells MediaPipe how to feed a model.

A table is a dict from the number of each field in `metadata_schema.fbs` to its value.
"""

from collections.abc import Sequence
from typing import Any

from elocute.task.graph import MediaPipeModel

LABELS_FILE = "labels.txt"
VOCABULARY_FILE = "vocab.txt"
Table = dict[int, Any]


class _Byte(int):
    """An enum's value, or which member of a union follows."""


_AXIS_LABELS, _VOCABULARY = _Byte(2), _Byte(5)  # of AssociatedFileType
_FEATURES, _AUDIO = _Byte(1), _Byte(4)  # of ContentProperties
_BERT_TOKENIZER, _REGEX_TOKENIZER = _Byte(4), _Byte(6)  # of ProcessUnitOptions


def _file(name: str, kind: _Byte) -> Table:
    return {0: name, 2: kind}


def _union(member: _Byte, table: Table) -> Table:
    return {0: member, 1: table}


def _tensor(
    name: str, content: Table, units: Sequence[Table] = (), files: Sequence[Table] = ()
) -> Table:
    return {0: name, 3: content, 4: list(units), 6: list(files)}


def _subgraph(model: MediaPipeModel, input_names: Sequence[str]) -> Table:
    features = _union(_FEATURES, {})
    vocabulary = [_file(VOCABULARY_FILE, _VOCABULARY)]
    content, tensor_units, graph_units = features, [], []
    if model.sample_rate:
        content = _union(_AUDIO, {0: model.sample_rate, 1: 1})
    elif model.delimiter:
        tensor_units = [_union(_REGEX_TOKENIZER, {0: model.delimiter, 1: vocabulary})]
    else:
        graph_units = [_union(_BERT_TOKENIZER, {0: vocabulary})]
    inputs = [_tensor(name, content, tensor_units) for name in input_names]
    scores = _tensor("scores", features, files=[_file(LABELS_FILE, _AXIS_LABELS)])
    return {2: inputs, 3: [scores], 5: graph_units}


def _written(builder: Any, value: str | list[Table] | Table) -> int:
    """Returns its offset. What it refers to must be written before it."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        members = [_written(builder, member) for member in value]
        builder.StartVector(4, len(members), 4)
        for member in reversed(members):
            builder.PrependUOffsetTRelative(member)
        return builder.EndVector()
    numbers = {slot: x for slot, x in value.items() if isinstance(x, int)}
    offsets = {
        slot: _written(builder, x) for slot, x in value.items() if slot not in numbers and x != []
    }
    builder.StartObject(max(value, default=-1) + 1)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in numbers.items():
        prepend = (
            builder.PrependUint8Slot if isinstance(number, _Byte) else builder.PrependUint32Slot
        )
        prepend(slot, int(number), 0)
    return builder.EndObject()


def metadata(model: MediaPipeModel, input_names: Sequence[str]) -> bytes:
    """`input_names` are in the order of the `.tflite` file's inputs."""
    import flatbuffers

    builder = flatbuffers.Builder()
    name = "AudioClassifier" if model.sample_rate else "TextClassifier"
    builder.Finish(_written(builder, {0: name, 3: [_subgraph(model, input_names)]}), b"M001")
    return bytes(builder.Output())
