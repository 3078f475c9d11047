"""Time, peak extra memory and error of forward + backward, joiner included.

Contenders take turns, so that a machine whose speed drifts treats them alike.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.loss import contenders, shapes, worker
from benchmarks.loss.contenders import CONTENDERS
from elocute.loss import measure_skipping

Row = dict[str, Any]


def _obstacle(name: str, inputs: shapes.Inputs) -> str | None:
    contender = CONTENDERS[name]
    if importlib.util.find_spec(contender.needs) is None:
        return f"{contender.needs} is not installed"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    padded_nodes = inputs.enc.shape[:2].numel() * inputs.pred.shape[1]
    needed = 4 * padded_nodes * (3 * len(inputs.weight) + inputs.weight.shape[1])
    if contender.builds_logits and inputs.enc.is_cpu and needed > memory:
        return f"would need about {needed / 2**30:.0f} GiB"
    return None


def _errors(actual: list[np.ndarray], expected: list[np.ndarray]) -> Row:
    errors = [
        float(np.linalg.norm(a - b) / np.linalg.norm(b))
        for a, b in zip(actual, expected, strict=False)
    ]
    return {"loss_error": errors[0], "gradient_error": max(errors[1:], default=None)}


def measure(shape: str, names: list[str], rounds: int, trained: Path | None) -> list[Row]:
    inputs = shapes.build(shape, trained)
    expected = [x.cpu().numpy() for x in contenders.float64(replace(inputs, dropout=0.0))()]
    torch.cuda.empty_cache()
    rows = {name: {"shape": shape, "name": name, "note": _obstacle(name, inputs)} for name in names}
    with ExitStack() as stack:
        pools = {}

        def ask(name: str, function: Any, *arguments: Any) -> Any:
            try:
                return pools[name].submit(function, *arguments).result()
            except RuntimeError as error:  # a peer that crashes or runs out of memory
                if "elocute" in name:
                    raise
                rows[name]["note"] = f"failed: {str(error).splitlines()[0][:80]}"
                pools.pop(name).shutdown()
                return None

        for name in (name for name in names if not rows[name]["note"]):
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            pools[name] = stack.enter_context(pool)
            pool.submit(worker.ready)  # the imports run side by side
        for name in list(pools):
            ask(name, worker.start, name, shape, trained)
            if name in pools:
                rows[name]["bytes"] = ask(name, worker.call, "peak_bytes")
                rows[name]["times"] = []
            values = ask(name, worker.call, "values") if name in pools else None
            if values and CONTENDERS[name].exact:
                rows[name] |= _errors(values, expected)
        for _ in range(rounds):
            for name in list(pools):
                rows[name]["times"].append(ask(name, worker.call, "seconds"))
        for name in pools:
            rows[name]["seconds"] = statistics.median(rows[name]["times"])
    return list(rows.values())


def table(rows: list[Row]) -> str:
    floor = next((row["seconds"] for row in rows if row["name"] == "floor"), float("nan"))
    lines = [
        f"| `{rows[0]['shape']}` | ms | x floor | extra MiB | loss error | gradient error |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        cells = [row["note"], "", "", "", ""]
        if not row["note"]:
            errors = (row.get(key) for key in ("loss_error", "gradient_error"))
            milliseconds = row["seconds"] * 1e3
            cells = [
                f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}",
                f"{row['seconds'] / floor:.2f}",
                "" if row["name"] == "floor" else f"{row['bytes'] / 2**20:,.0f}",
                *("" if error is None else f"{error:.0e}" for error in errors),
            ]
        lines.append(f"| {' | '.join([row['name'], *cells])} |")
    return "\n".join(lines)


def skipping(inputs: shapes.Inputs) -> str:
    report = measure_skipping(*inputs.arguments)
    return (
        f"{report.loss.sum() / inputs.lengths.sum():.1f} nats a label; {report.scored.mean():.0%} "
        f"of the nodes are scored, and {report.differentiated.mean():.0%} get a gradient."
    )


def disagreements(rows: list[Row]) -> list[str]:
    """elocute's results must be as near float64 as its docs say."""
    return [
        f"{row['name']} on {row['shape']}: {key} is {row[key]:.1e}"
        for row in rows
        for key, limit in (("loss_error", 1e-5), ("gradient_error", 1e-4))
        if "elocute" in row["name"] and row.get(key) is not None
        if not row[key] < limit * (20 if row["shape"] in shapes.GPU_SHAPES else 1)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loss", description=__doc__)
    every_shape = shapes.CPU_SHAPES + shapes.GPU_SHAPES
    parser.add_argument("--shapes", nargs="+", choices=every_shape, default=shapes.CPU_SHAPES)
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trained", type=Path, help="the folder of benchmarks.loss.trained")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    options = parser.parse_args()

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    rows = []
    for shape in options.shapes:
        if shape in shapes.TRAINED_SHAPES and not options.trained:
            print(f"`{shape}` is left out: give --trained\n")
            continue
        measured = measure(shape, options.only, options.rounds, options.trained)
        print(table(measured), end="\n\n", flush=True)
        if shape in shapes.TRAINED_SHAPES:
            print(skipping(shapes.build(shape, options.trained)), end="\n\n")
        rows += measured
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    sys.exit("\n".join(disagreements(rows)) or 0)


if __name__ == "__main__":
    main()
