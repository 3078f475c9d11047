"""A Lingvo `params.txt`: lines of `dotted.key : value`."""

import ast
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from elocute.config.draft import Draft
from elocute.config.released import LINGVO_ALIASES
from elocute.errors import ElocuteError, listing
from elocute.files import read_lines
from elocute.messages import log

_QUOTED = re.compile(r"""(['"])((?:\\.|(?!\1)[^\\])*)\1""", re.DOTALL)
_PROVENANCE = re.compile(r"model|build_data(\..*)?")
_WORKER_KEYS = ("replicas", "gpus_per_replica", "tpus_per_replica")
_CLUSTER = ("cluster.mode", *(f"cluster.worker.{key}" for key in _WORKER_KEYS))
_METRICS = {"log_pplx": "loss", "norm_wer": "wer"}
_SAME_NAME = (
    *LINGVO_ALIASES,
    "reporting_job",
    "train.max_steps",
    "train.ema_decay",
    "train.ema_decay_moving_vars",
    "train.init_from_checkpoint_rules",
    "train.summary_interval_steps",
    "train.early_stop.window",
    "train.early_stop.tolerance",
    "train.early_stop.min_steps",
)


def _same(value: Any) -> Any:
    return value


def _order_mode(value: Any) -> str:
    modes = {"0": "auto", "1": "ring", "2": "mesh"}
    return modes.get(str(value), str(value).rpartition(".")[2])


def _parallel(values: dict[str, Any]) -> dict[str, Any]:
    """The `cluster` keys decide this together."""
    replicas, gpus, tpus = (
        count if isinstance(count := values.get(f"cluster.worker.{key}"), int) else 0
        for key in _WORKER_KEYS
    )
    if tpus:
        return {"strategy": "tpu"}
    if replicas > 1 and values.get("cluster.mode") == "async":
        return {"strategy": "parameter_server", "dp": replicas}
    processes = max(replicas, 1) * max(gpus, 1)
    return {"dp": processes} if processes > 1 else {}


def _manifest(pattern: Any) -> str | None:
    path = re.sub(r"^\w{2,}:", "", str(pattern))
    return path if path.endswith((".jsonl", ".jsonl.gz", ".json")) else None


# Lingvo's key -> ours, and the value's translation, which gives None if there is none.
KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **{key: (key, _same) for key in _SAME_NAME},
    "train.early_stop.metric_history.metric": (
        "train.early_stop.metric",
        lambda name: _METRICS.get(str(name), name),
    ),
    "train.early_stop.metric_history.jobname": (
        "train.early_stop.job",
        lambda folder: re.sub(r"^eval_", "evaler_", str(folder)),
    ),
    "train.tpu_device_order_mode": ("parallel.tpu_device_order_mode", _order_mode),
    "input.file_pattern": ("data.train", _manifest),
    "input.batch_size": ("data.batch_size", lambda size: size or None),
    "input.bucket_upper_bound": (
        "data.buckets",
        lambda bounds: len(bounds) if isinstance(bounds, list) and bounds else None,
    ),
    "input.num_batcher_threads": ("data.workers", _same),
    "input.file_random_seed": ("train.seed", lambda seed: seed or None),
}


def _value(text: str) -> Any:
    if quoted := _QUOTED.fullmatch(text):
        return re.sub(r"\\(.)", r"\1", quoted[2], flags=re.DOTALL)
    try:
        return None if text == "NoneType" else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text  # a class, an enum or a proto


def parse_params(path: Path) -> Iterator[tuple[str, Any, int]]:
    """Each key, its value and its line. A quoted string may run over several lines."""
    lines = read_lines(path)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        key, colon, text = line.partition(":")
        if not colon:
            raise ElocuteError(f"{path}:{number}: a line of a params.txt reads `key : value`")
        text = text.lstrip()
        while text[:1] in ("'", '"') and not _QUOTED.match(text):
            _, more = next(lines, (0, None))
            if more is None:
                raise ElocuteError(f"{path}:{number}: the quote that opens here is never closed")
            text += f"\n{more}"
        yield key.strip(), _value(text.strip()), number


def apply_params(draft: Draft, path: Path) -> None:
    # A single task has a copy of the `train.*` keys, which wins.
    entries = sorted(parse_params(path), key=lambda entry: entry[0].startswith("task.train."))
    if not entries:
        raise ElocuteError(f"{path}:1: it is empty; a params.txt has lines of `key : value`")
    unused = []
    for key, value, line in entries:
        ours, translate = KEYS.get(re.sub(r"^task\.(?=train\.)", "", key), (None, _same))
        if _PROVENANCE.fullmatch(key):
            draft.notes.setdefault("lingvo", {})[key] = value
        elif value is None and ours == "train.save_max_to_keep":
            draft.set(ours, 0, f"{path}:{line}")
        elif value is None or key in _CLUSTER:
            continue
        elif ours and (translated := translate(value)) is not None:
            draft.set(ours, translated, f"{path}:{line}", path.parent)
        else:
            unused.append(key)
    draft.set("parallel", _parallel({key: value for key, value, _ in entries}), str(path))
    if unused:
        draft.notes["lingvo_unused"] = unused
        log.warning(
            "%s: these keys have no counterpart here, and no effect (run.json lists them all):%s",
            *(path, listing(unused, most=20)),
        )
