"""The page's sections on scores and examples. All of users' text passes through `escape`."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from elocute.run.report import tables
from elocute.run.report.players import player
from elocute.run.report.results import Result, Scores
from elocute.run.report.sharing import example_name, last_name
from elocute.scoring.comparison import Comparison, Disagreement
from elocute.task.evaluation import Sample, format_scores, has_width

_LEGEND = "Words <del>missed</del> and <ins>added</ins>"


class Shown(NamedTuple):
    """How much of the users' data a page holds."""

    examples: bool = True
    audio: bool = False


def html_table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are HTML already."""
    lines = ["".join(f"<th>{cell}</th>" for cell in head)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _text_table(table: tables.Table) -> str:
    head, *rows = (map(escape, row) for row in table)
    return html_table(head, rows)


def mark_errors(reference: str, output: str) -> str:
    """The words, with what was missed struck out and what was added underlined."""
    said = reference.split()
    heard = output.split()
    parts = []
    for edit in Levenshtein.opcodes(said, heard):
        missed = escape(" ".join(said[edit.src_start : edit.src_end]))
        added = escape(" ".join(heard[edit.dest_start : edit.dest_end]))
        if edit.tag == "equal":
            parts.append(missed)
        else:
            parts += [
                f"<{tag}>{text}</{tag}>" for tag, text in (("del", missed), ("ins", added)) if text
            ]
    return " ".join(parts)


def _example(example: Sample | Disagreement, audio: bool) -> str:
    name = example_name(example.name, example.audio.path if example.audio else None)
    return f"{player(example.audio) if audio else ''}<small>{escape(name)}</small>"


def worst_examples(samples: Sequence[Sample], audio: bool) -> str:
    rows = [
        (
            str(x.errors),
            mark_errors(x.reference, x.output),
            _example(x, audio),
        )
        for x in samples
        if x.errors
    ]
    return html_table(("Errors", _LEGEND, "Example"), rows) if rows else "<p>No errors.</p>"


def _scores(scores: Scores, shown: Shown) -> str:
    summary = escape(format_scores(scores.metrics))
    if scores.interval and has_width(scores.interval):
        summary += "; the WER's 95% interval is {:.1%} to {:.1%}".format(*scores.interval)
    groups = _text_table(tables.group_table(scores.by, scores.groups)) if scores.by else ""
    if not shown.examples:
        return f"<p>{summary}.</p>{groups}"
    worst = worst_examples(scores.worst, shown.audio)
    return f"<p>{summary}.</p>{groups}<details><summary>Worst examples</summary>{worst}</details>"


def _comparison(comparison: Comparison, shown: Shown) -> str:
    first, second = (escape(last_name(name)) for name in comparison.names)
    figures = (
        f"<p>First: {first}<br>Second: {second}</p>"
        f"{_text_table(tables.difference_table(comparison))}<p>{escape(tables.verdict(comparison))}</p>"
    )
    if not shown.examples:
        return figures
    rows = (
        (
            mark_errors(x.reference, x.first),
            mark_errors(x.reference, x.second),
            _example(x, shown.audio),
        )
        for x in comparison.disagreements
    )
    return (
        f"{figures}<details><summary>Commonest confusions</summary>"
        f"{_text_table(tables.confusion_table(comparison))}</details>"
        f"<details><summary>Where they differ most</summary><p>{_LEGEND}.</p>"
        f"{html_table(('First', 'Second', 'Example'), rows)}</details>"
    )


def result_section(result: Result, model: str, shown: Shown) -> str:
    """`model` is HTML already."""
    steps = ", ".join(f"{step:,}" for step in result.steps)
    remarks = filter(None, [result.task, steps and f"step {steps}", result.options])
    place = escape(" | ".join([f"on {result.data or 'validation data'}", *remarks]))
    if result.comparison:
        return f"<h2>Comparison {place}</h2>{_comparison(result.comparison, shown)}"
    return (
        f"<h2>Evaluation of {model} {place}</h2>{_scores(result.scores, shown)}"
        if result.scores
        else ""
    )
