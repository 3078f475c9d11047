"""JSON-lines files of figures, which other processes read while they grow."""

import json
import math
import os
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def to_json(record: Record) -> str:
    """NaN and infinity become null: JSON has neither."""
    return json.dumps(
        {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
    )


def read_records(path: Path) -> list[Record]:
    """Passes over a line that is still being written, or that a crash cut short."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            records.append(json.loads(line))
        except ValueError:
            continue
    return [record for record in records if isinstance(record, dict) and "step" in record]


def drop_records_after(path: Path, step: int) -> None:
    """Forgets the steps that are about to be taken again, and a last line that was cut short."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        kept = 0
        for line in file:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                    file.truncate(kept)
                    return
            except (ValueError, KeyError, TypeError):
                pass  # not ours, so not ours to remove
            kept += len(line)


def append_record(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(to_json(record) + "\n")


def sync(path: Path) -> None:
    with path.open("a") as file:
        os.fsync(file.fileno())
