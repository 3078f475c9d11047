"""A Lingvo `params.txt`: lines of `dotted.key : value`."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from elocute.compat.flags import want_summaries
from elocute.compat.lingvo.names import OUR_KEYS
from elocute.compat.lingvo.optimizer import Params, optimizer_settings
from elocute.config.draft import Draft
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log

_QUOTED = re.compile(r"""(['"])((?:\\.|(?!\1)[^\\])*)\1""", re.DOTALL)
_PROVENANCE = re.compile(r"model|build_data(\..*)?")
_WORKER_KEYS = ("replicas", "gpus_per_replica", "tpus_per_replica")
_CLUSTER = ("cluster.mode", *(f"cluster.worker.{key}" for key in _WORKER_KEYS))
# What every layer of Lingvo's has, and what says how TensorFlow should go about things.
_BOILERPLATE = re.compile(
    r"(.*\.)?(vn\..*|params_init\..*|name|dtype|logging_interval|verbose|minimize|\w*async\w*"
    r"|add_summary_in_apply|learner_use_variable_scope|colocate\w+|grad_aggregation_method"
    r"|scale_gradients|early_stop\.cls)"
)
_METRICS = {"log_pplx": "loss", "norm_wer": "wer"}
_SAME_NAME = (
    *OUR_KEYS,
    "reporting_job",
    "train.max_steps",
    "train.ema_decay",
    "train.ema_decay_moving_vars",
    "train.init_from_checkpoint_rules",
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


def _smallest(limits: Any) -> int | None:
    are_sizes = isinstance(limits, list) and all(isinstance(limit, int) for limit in limits)
    return min(limits, default=None) if are_sizes else None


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
    "cluster.reporting_job": ("reporting_job", _same),
    "train.save_interval_steps": ("checkpoint.every_steps", lambda steps: steps or None),
    "train.summary_interval_steps": ("train.summary_interval_steps", _same),
    "input.bucket_batch_limit": ("data.batch_size", _smallest),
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


def _name_unused(path: Path, unused: dict[str, Any]) -> None:
    """Those that would change the training are named, and the others counted."""
    telling = [
        f"{key} : {value}"
        for key, value in unused.items()
        if value
        and re.match(r"(task\.)?train\.|input\..*file_pattern$", key)
        and not _BOILERPLATE.fullmatch(key)
    ]
    sections = Counter(key.partition(".")[0] for key in unused if "." in key)
    counts = ", ".join(f"{count} under {section}" for section, count in sections.most_common(3))
    log.warning(
        "%s: %d keys have no counterpart here, and no effect (%s; run.json lists them all)%s",
        path,
        len(unused),
        counts,
        f". Among them:{listing(telling, most=20)}" if telling else "",
    )


def _apply_optimizer(draft: Draft, path: Path, values: dict[str, Any]) -> set[str]:
    """Returns the keys that it has used."""
    used: set[str] = set()
    if not values.get("task.train.learning_rate"):
        return used
    if settings := optimizer_settings(Params(values, used, "task.train.")):
        draft.set("optim", settings, str(path))
        return used
    log.warning(
        "%s: its optimizer or its schedule has no counterpart here, so the rate and the warm-up "
        "are not its own; set optim.lr, optim.schedule and optim.warmup_steps",
        path,
    )
    return set()


def apply_params(draft: Draft, path: Path) -> None:
    # A single task has a copy of the `train.*` keys, which wins.
    entries = sorted(parse_params(path), key=lambda entry: entry[0].startswith("task.train."))
    if not entries:
        raise ElocuteError(f"{path}:1: it is empty; a params.txt has lines of `key : value`")
    values = {key: value for key, value, _ in entries}
    parallel = _parallel(values)
    used = _apply_optimizer(draft, path, values)
    unused = {}
    for key, value, line in entries:
        name, origin = re.sub(r"^task\.(?=train\.)", "", key), f"{path}:{line}"
        ours, translate = KEYS.get(name, (None, _same))
        if _PROVENANCE.fullmatch(key):
            draft.notes.setdefault("lingvo", {})[key] = value
        elif value is None and ours == "train.save_max_to_keep":
            draft.set(ours, 0, origin)
        elif value is None or key in _CLUSTER or key in used:
            continue
        elif not ours or (translated := translate(value)) is None:
            unused[key] = value
        elif name == "train.summary_interval_steps":
            want_summaries(draft, translated, origin)
        elif name == "input.bucket_batch_limit":  # which is for each replica
            draft.set(ours, translated * parallel.get("dp", 1), origin)
        else:
            draft.set(ours, translated, origin, path.parent)
    if values.get("task.train.save_interval_steps") or values.get("train.save_interval_steps"):
        draft.set("checkpoint.every_seconds", None, str(path))
    draft.set("parallel", parallel, str(path))
    if unused:
        draft.notes["lingvo_unused"] = list(unused)
        _name_unused(path, unused)
