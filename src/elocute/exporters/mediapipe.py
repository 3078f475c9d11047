"""A `.tflite` file that MediaPipe Tasks loads: with metadata, and its files in a zip at its end."""

import zipfile
from pathlib import Path
from typing import Any

from elocute.exporters.base import ExportOptions
from elocute.exporters.comparison import Findings
from elocute.exporters.litert import FILE_NAME, LiteRTExporter, write_tflite
from elocute.exporters.tflite_metadata import LABELS_FILE, VOCABULARY_FILE, metadata
from elocute.runtime.errors import ElocuteError
from elocute.task.config import TaskConfig
from elocute.task.graph import MediaPipeModel


def _add_metadata(path: Path, model: MediaPipeModel) -> None:
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    stored = flatbuffer_utils.read_model_from_bytearray(bytearray(path.read_bytes()))
    if len(stored.subgraphs) > 1:
        raise ElocuteError("this model has loops, which MediaPipe refuses; use --format litert")
    names = {x.tensorIndex: x.name.decode() for x in stored.signatureDefs[0].inputs}
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = metadata(model, [names[index] for index in stored.subgraphs[0].inputs])
    entry.name, entry.buffer = "TFLITE_METADATA", len(stored.buffers)
    stored.buffers.append(buffer)
    stored.metadata = [*(stored.metadata or ()), entry]
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(stored))


def _append_files(path: Path, model: MediaPipeModel) -> None:
    labels = "".join(f"{label}\n" for label in model.labels).encode()
    files = {LABELS_FILE: labels, VOCABULARY_FILE: model.vocabulary}
    with zipfile.ZipFile(path, "a") as archive:  # MediaPipe reads only what is not compressed
        for name, data in files.items():
            if data:
                archive.writestr(zipfile.ZipInfo(name), data)


class MediaPipeExporter(LiteRTExporter):
    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        adapted = config.mediapipe_model(model, options.seconds)
        path = folder / FILE_NAME
        findings = write_tflite(adapted.graph, adapted.length, path, options)
        _add_metadata(path, adapted)
        _append_files(path, adapted)
        findings.lines += adapted.remarks
        findings.facts |= config.write_companions(model, folder)
        findings.facts |= {"sample_rate": adapted.sample_rate} if adapted.sample_rate else {}
        return findings
