"""What an evaluation found beside its scores, as plain text."""

from collections.abc import Mapping
from typing import Any


def format_details(details: Mapping[str, Any]) -> str:
    """`8 utterances, 12 words, ...`, and then a line for each interval."""
    counts = [f"{x:,} {key.replace('_', ' ')}" for key, x in details.items() if isinstance(x, int)]
    lines = [", ".join(counts)]
    if interval := details.get("wer_interval"):
        lines.append(f"WER's 95% bootstrap interval: {interval[0]:.1%} to {interval[1]:.1%}")
    if classes := details.get("classes"):
        width = max(map(len, classes))
        lines.append(f"{'':{width}}  precision  recall     F1  taken for each class, in this order")
        lines += [
            f"{name:{width}}  {x['precision']:9.3f}  {x['recall']:6.3f}  {x['f1']:.3f} "
            + "".join(f"{count:6}" for count in row)
            for (name, x), row in zip(classes.items(), details["confusion"], strict=True)
        ]
    return "\n".join(lines)
