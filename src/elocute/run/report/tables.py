"""Evaluations and comparisons, as tables and text for a terminal or a page."""

from collections.abc import Mapping
from typing import Any

from elocute.runtime.messages import counted, printable
from elocute.scoring.comparison import Comparison, Difference
from elocute.scoring.evaluation import (
    MOST_CLASSES_SHOWN,
    PARTS,
    commonest_mistakes,
    format_scores,
    has_width,
)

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


def term_table(terms: Mapping[str, Mapping[str, Any]]) -> Table:
    """The most missed come first. A term that is neither said nor written has no row."""
    table = [["term", "said", "written", "right", "recall", "precision"]]
    for term, x in sorted(terms.items(), key=lambda item: item[1]["right"] - item[1]["said"]):
        if x["said"] or x["written"]:
            counts = [f"{x[key]:,}" for key in ("said", "written", "right")]
            rates = ["" if x[key] is None else f"{x[key]:.0%}" for key in ("recall", "precision")]
            table.append([term, *counts, *rates])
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


def format_details(details: Mapping[str, Any]) -> str:
    """`8 utterances, 12 words, ...`, and then a line for each interval."""
    counts = [counted(x, key.replace("_", " ")) for key, x in details.items() if isinstance(x, int)]
    lines = [", ".join(counts)]
    if (interval := details.get("wer_interval")) and has_width(interval):
        lines.append(f"WER's 95% bootstrap interval: {interval[0]:.1%} to {interval[1]:.1%}")
    if classes := details.get("classes"):
        lines += _class_lines(classes, details.get("confusion"))
    for key, kind in PARTS.items():
        if key in details:
            lines.append(as_text(group_table(kind, details[key])))
    if groups := details.get("groups"):
        lines.append(as_text(group_table(details["by"], groups)))
    if terms := details.get("terms"):
        lines.append(as_text(term_table(terms)))
        if absent := sum(not x["said"] for x in terms.values()):
            lines.append(f"Terms that are in no reference: {absent:,} of {len(terms):,}")
    return "\n".join(lines)


def _class_lines(classes: Mapping[str, Any], confusion: list[list[int]] | None) -> list[str]:
    names = list(map(printable, classes))
    width = max(map(len, names))
    head = f"{'':{width}}  precision  recall     F1"
    scores = [
        f"{name:{width}}  {x['precision']:9.3f}  {x['recall']:6.3f}  {x['f1']:.3f}"
        for name, x in zip(names, classes.values(), strict=True)
    ]
    if confusion is None:
        return [head, *scores]
    if len(names) > MOST_CLASSES_SHOWN:
        mistakes = (
            f"{count:6}  {names[truth]} taken for {names[guess]}"
            for count, truth, guess in commonest_mistakes(confusion)
        )
        return [head, *scores, "The commonest mistakes:", *mistakes]
    rows = ("".join(f"{count:6}" for count in row) for row in confusion)
    head += "  taken for each class, in this order"
    return [head, *map(" ".join, zip(scores, rows, strict=True))]
