"""What an evaluation found beside its scores, as plain text."""

from collections.abc import Mapping
from typing import Any

from elocute.run.report.tables import as_text, group_table
from elocute.runtime.messages import printable
from elocute.task.evaluation import MOST_CLASSES_SHOWN, commonest_mistakes, has_width


def format_details(details: Mapping[str, Any]) -> str:
    """`8 utterances, 12 words, ...`, and then a line for each interval."""
    counts = [f"{x:,} {key.replace('_', ' ')}" for key, x in details.items() if isinstance(x, int)]
    lines = [", ".join(counts)]
    if (interval := details.get("wer_interval")) and has_width(interval):
        lines.append(f"WER's 95% bootstrap interval: {interval[0]:.1%} to {interval[1]:.1%}")
    if classes := details.get("classes"):
        lines += _class_lines(classes, details.get("confusion"))
    if groups := details.get("groups"):
        lines.append(as_text(group_table(details["by"], groups)))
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
