"""Parquet and Arrow files, as Hugging Face's `datasets` writes them."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from elocute.data.formats.tables import column_name
from elocute.io.inflating import HIGHEST_RATIO, table_allowance
from elocute.io.urls import Url
from elocute.runtime.errors import ElocuteError, gist, import_extra, memory_advice

SUFFIXES = (".parquet", ".arrow")
_FILE_START = b"ARROW1"
_FILE_START_BYTES = 8  # with padding; the messages of a stream follow
_USUAL_BATCH_BYTES = 2**24  # in the worst case


def field_names(kind: Any) -> set[str]:
    return {field.name for field in kind} if str(kind).startswith("struct") else set()


class Table:
    """Its rows come in groups, which are read whole. It is refused once too much has been read."""

    def __init__(self, path: Path, arrow: ModuleType, stack: contextlib.ExitStack) -> None:
        from elocute.data.formats import arrow_sizes  # it imports pyarrow, which is an extra

        self._path, self._arrow, self._sizes = path, arrow, arrow_sizes
        is_mapped = path.suffix == ".arrow" and not isinstance(path, Url)
        source: Any = arrow.memory_map(str(path)) if is_mapped else path.open("rb")
        self._file: Any = stack.enter_context(source)
        size = self._file.seek(0, os.SEEK_END)
        self._allowance = table_allowance(size)
        self._batch_bytes = min(max(HIGHEST_RATIO * size, _USUAL_BATCH_BYTES), self._allowance)
        self._file.seek(0)
        self._taken_bytes = 0
        self._mapped = self._file.read_buffer() if is_mapped else None
        self._parquet: Any = None
        if path.suffix == ".parquet":
            self._open_parquet()
        else:
            self._open_arrow(self._mapped if is_mapped else arrow.py_buffer(self._file.read()))

    def _open_parquet(self) -> None:
        parquet = import_extra("pyarrow.parquet", "datasets", "Parquet")
        self._parquet = parquet.ParquetFile(self._file)
        self.schema = self._parquet.schema_arrow
        self.group_count = self._parquet.num_row_groups

    def _open_arrow(self, data: Any) -> None:
        is_stream = data[: len(_FILE_START)].to_pybytes() != _FILE_START
        messages = data if is_stream else data[_FILE_START_BYTES:]
        self._check(self._sizes.unpacked_arrow_bytes(messages))
        ipc = self._arrow.ipc
        table = (ipc.open_stream if is_stream else ipc.open_file)(data).read_all()
        self._check(self._sizes.ROW_BYTES * table.num_rows)
        self._batches = table.to_batches()
        self.schema = table.schema
        self.group_count = len(self._batches)

    def _check(self, size: int) -> None:
        if size > self._allowance:
            raise ElocuteError(
                f"{self._path} unpacks to over {self._allowance >> 20:,} MiB, the most for a table "
                "of its size; if you trust it, write it as JSON lines"
            )

    def _counted(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            self._taken_bytes += sum(map(self._sizes.value_bytes, batch.columns))
            self._check(self._taken_bytes)
            yield batch

    def _parquet_batches(self, number: int, columns: list[str]) -> Iterator[Any]:
        rows = self._sizes.safe_batch_rows(
            self._parquet, self._file, number, columns, self._batch_bytes, self._check
        )
        return self._parquet.iter_batches(rows, [number], columns, use_threads=False)

    def group(self, number: int, columns: list[str]) -> Any:
        if not self._parquet:
            return next(self._counted([self._batches[number].select(columns)]))
        batches = list(self._counted(self._parquet_batches(number, columns)))
        if not batches:
            return self.schema.empty_table().select(columns)
        return self._arrow.Table.from_batches(batches)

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
        if self._parquet and number == 0:  # so that a refusal does not wait for many groups
            groups = map(self._parquet.metadata.row_group, range(self.group_count))
            self._check(sum(map(self._sizes.stated_bytes, groups)))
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
        with (
            memory_advice(f"reading {path}", "write it again in smaller groups of rows"),
            contextlib.ExitStack() as stack,
        ):
            yield Table(path, arrow, stack)
    except (arrow.ArrowException, json.JSONDecodeError, UnicodeDecodeError, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):  # not the file's fault
            raise
        raise ElocuteError(f"{path} is not a whole table ({gist(error)}); copy it again") from None


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's origin, and its cells by their columns' names."""
    with open_table(path) as table:
        groups = (table.rows(group, table.schema.names) for group in range(table.group_count))
        for number, row in enumerate(itertools.chain.from_iterable(groups), 1):
            yield f"{path}: row {number}", {column_name(key): x for key, x in row.items()}
