"""Draws elocute beside its peers: python -m benchmarks.loss.plot ROWS.json OUT.svg"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

SHAPES = ["late", "random", "characters"]
NAMES = ["elocute", "torchaudio", "torchaudio, by utterance", "fast_rnnt", "pruned: fast_rnnt"]
COLOURS = ["#0072b2", "#999999", "#bbbbbb", "#777777", "#dddddd"]


def main(source: Path, out: Path) -> None:
    rows = {(row["shape"], row["name"]): row for row in json.loads(source.read_text())}
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 9})
    figure, grid = pyplot.subplots(2, len(SHAPES), figsize=(9, 3.8), sharey=True, layout="tight")
    measures = (("seconds", 1e3, "ms"), ("bytes", 2**-20, "extra MiB"))
    for line, (key, scale, unit) in zip(grid, measures, strict=True):
        for axes, shape in zip(line, SHAPES, strict=True):
            values = [rows[shape, name][key] * scale for name in NAMES]
            axes.bar_label(axes.barh(NAMES, values, color=COLOURS), fmt="{:,.0f}", padding=3)
            axes.set(title=f"{shape}: {unit}", xticks=[], xlim=(0, 1.3 * max(values)))
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    grid[0, 0].invert_yaxis()
    figure.savefig(out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
