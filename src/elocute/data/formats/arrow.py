"""Parquet and Arrow files, as Hugging Face's `datasets` writes them."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from elocute.data.audio.samples import wav_bytes
from elocute.io.urls import Url
from elocute.runtime.errors import ElocuteError, gist, import_extra

SUFFIXES = (".parquet", ".arrow")


def field_names(kind: Any) -> set[str]:
    return {field.name for field in kind} if str(kind).startswith("struct") else set()


class Table:
    """Its rows come in groups, which are read whole."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        arrow = import_extra("pyarrow", "datasets", f"Reading {path}")
        is_mapped = path.suffix == ".arrow" and not isinstance(path, Url)
        file: Any = stack.enter_context(
            arrow.memory_map(str(path)) if is_mapped else path.open("rb")
        )
        self._mapped = file.read_buffer() if is_mapped else None
        file.seek(0)
        self._parquet = None
        if path.suffix == ".parquet":
            self._parquet = import_extra("pyarrow.parquet", "datasets", "Parquet").ParquetFile(file)
            self.schema = self._parquet.schema_arrow
            self.group_count = self._parquet.num_row_groups
            return
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        table = (arrow.ipc.open_stream if is_stream else arrow.ipc.open_file)(file).read_all()
        self._batches = table.to_batches()
        self.schema = table.schema
        self.group_count = len(self._batches)

    def group(self, number: int, columns: list[str]) -> Any:
        if self._parquet:
            return self._parquet.read_row_group(number, columns, use_threads=False)
        return self._batches[number].select(columns)

    def places_of(self, cells: Any) -> list[tuple[int, int]] | None:
        """The start and size of each cell's bytes in an Arrow file, unless that is compressed."""
        if self._mapped is None:
            return None
        values = cells.field("bytes") if "bytes" in field_names(cells.type) else cells
        offset_type = {"binary": np.int32, "large_binary": np.int64}.get(str(values.type))
        if not offset_type:
            return None
        _, offsets, data = values.buffers()
        start = data.address - self._mapped.address if data else -1
        if not 0 <= start < self._mapped.size:
            return None
        bounds = np.frombuffer(offsets, offset_type)[values.offset :][: len(values) + 1].tolist()
        return [(start + first, after - first) for first, after in itertools.pairwise(bounds)]

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        """What `datasets` says of each column."""
        stored = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features") or {}
        return {name: x for name, x in features.items() if isinstance(x, dict)}

    def rows(self, number: int, columns: list[str]) -> list[dict[str, Any]]:
        """A class comes by its name, and one that is not known as None."""
        rows = self.group(number, columns).to_pylist()
        for column, feature in self.features.items():
            names = dict(enumerate(feature.get("names") or ()))
            for row in rows if names and column in columns else ():
                row[column] = names.get(row[column])
            members = feature.get("feature")
            names = dict(enumerate(members.get("names", ()))) if isinstance(members, dict) else {}
            for row in rows if names and column in columns else ():
                row[column] = row[column] and list(map(names.get, row[column]))
        return rows


@contextlib.contextmanager
def opened_table(path: Path) -> Iterator[Table]:
    arrow = import_extra("pyarrow", "datasets", f"Reading {path}")
    try:
        with contextlib.ExitStack() as stack:
            yield Table(path, stack)
    except (arrow.ArrowException, json.JSONDecodeError, OSError) as error:
        if getattr(error, "errno", None):  # the storage's fault, and not the file's
            raise
        raise ElocuteError(f"{path} is not a whole table ({gist(error)}); copy it again") from None


def recording_in(cell: Any) -> bytes | None:
    """The audio file that a cell holds. None if it holds only a path, or nothing."""
    if not isinstance(cell, Mapping):
        return cell if isinstance(cell, bytes) else None
    if cell.get("bytes") or cell.get("array") is None:
        return cell.get("bytes")
    return wav_bytes(cell["array"], cell.get("sampling_rate"))


def recordings_in_group(path: Path, group: int, column: int) -> list[bytes]:
    with opened_table(path) as table:
        cells = table.group(group, [table.schema.names[column]]).column(0).to_pylist()
    recordings = []
    for cell in cells:
        with contextlib.suppress(ValueError):  # the index has left this row out
            recordings.append(recording_in(cell) or b"")
    return recordings
