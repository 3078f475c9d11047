"""Parquet and Arrow files, as Hugging Face's `datasets` writes them."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from elocute.io.urls import Url
from elocute.runtime.errors import ElocuteError, gist, import_extra

SUFFIXES = (".parquet", ".arrow")


def field_names(kind: Any) -> set[str]:
    return {field.name for field in kind} if str(kind).startswith("struct") else set()


class Table:
    """Its rows come in groups, which are read whole."""

    def __init__(self, path: Path, arrow: ModuleType, stack: contextlib.ExitStack) -> None:
        is_mapped = path.suffix == ".arrow" and not isinstance(path, Url)
        source = arrow.memory_map(str(path)) if is_mapped else path.open("rb")
        file: Any = stack.enter_context(source)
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

    def byte_ranges(self, cells: Any) -> list[tuple[int, int]] | None:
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
        """Class numbers become names, and unknown numbers become None."""
        rows = self.group(number, columns).to_pylist()
        for column, feature in self.features.items():
            is_list = isinstance(feature.get("feature"), dict)
            classes = (feature["feature"] if is_list else feature).get("names")
            if not classes or column not in columns:
                continue
            names = dict(enumerate(classes))
            for row in rows:
                if not is_list:
                    row[column] = names.get(row[column])
                elif row[column]:
                    row[column] = list(map(names.get, row[column]))
        return rows


@contextlib.contextmanager
def open_table(path: Path) -> Iterator[Table]:
    arrow = import_extra("pyarrow", "datasets", f"Reading {path}")
    try:
        with contextlib.ExitStack() as stack:
            yield Table(path, arrow, stack)
    except (arrow.ArrowException, json.JSONDecodeError, OSError) as error:
        if getattr(error, "errno", None):  # the storage's fault, and not the file's
            raise
        raise ElocuteError(f"{path} is not a whole table ({gist(error)}); copy it again") from None
