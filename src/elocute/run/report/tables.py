"""An evaluation's groups and a comparison, as cells of text for a terminal or a page."""

from collections.abc import Mapping

from elocute.runtime.messages import printable
from elocute.scoring.comparison import Comparison, Difference
from elocute.task.evaluation import format_scores

Table = list[list[str]]  # its head is the first row


def as_text(table: Table) -> str:
    rows = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def group_table(field: str, groups: Mapping[str, Mapping[str, float]]) -> Table:
    table = [[field, "examples", "score"]]
    for name, scores in groups.items():
        rates = {key: x for key, x in scores.items() if key != "examples"}
        table.append([name, f"{scores['examples']:,.0f}", format_scores(rates)])
    return table


def _cells(x: Difference) -> list[str]:
    low, high = (f"{100 * end:+.1f}" for end in x.interval)
    return [
        f"{x.examples:,}",
        f"{x.first:.1%}",
        f"{x.second:.1%}",
        f"{100 * x.difference:+.1f}",
        f"{low} to {high}" if x.examples > 1 else "",
        f"{x.p_value:.2g} *" if x.significant else f"{x.p_value:.2g}",
    ]


def difference_table(comparison: Comparison) -> Table:
    head = [comparison.by or "", "examples", "first", "second", "difference", "95% interval", "p"]
    rows = ([name, *_cells(x)] for name, x in comparison.groups.items())
    return [head, ["all", *_cells(comparison)], *rows]


def confusion_table(comparison: Comparison) -> Table:
    rows = (
        [x.reference or "(nothing)", x.output or "(nothing)", f"{x.first:,}", f"{x.second:,}"]
        for x in comparison.confusions
    )
    return [["reference", "taken for", "first", "second"], *rows]


def verdict(comparison: Comparison) -> str:
    metric = "WER" if comparison.metric == "wer" else "error rate"
    finding = f"The difference in {metric} may be chance"
    if comparison.significant:
        better = "second" if comparison.difference < 0 else "first"
        finding = f"The {better} has a significantly lower {metric}"
    return f"{finding}, by a paired bootstrap over {comparison.resampled}."


def describe_comparison(comparison: Comparison) -> str:
    names = as_text([["first", comparison.names[0]], ["second", comparison.names[1]]])
    parts = [names, as_text(difference_table(comparison)), verdict(comparison)]
    if comparison.confusions:
        parts.append(as_text(confusion_table(comparison)))
    return "\n\n".join(parts)
