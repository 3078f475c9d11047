"""The page's sections on scores and examples. All of users' text passes through `escape`."""

from collections.abc import Iterable, Sequence
from html import escape

from rapidfuzz.distance import Levenshtein

from elocute.run.comparison import Comparison, Disagreement
from elocute.run.report import tables
from elocute.run.report.players import player
from elocute.run.results import Result, Scores
from elocute.task.evaluation import Sample, format_scores

_LEGEND = "Words <del>missed</del> and <ins>added</ins>"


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
    return f"{player(example.audio) if audio else ''}<small>{escape(example.name)}</small>"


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


def _scores(scores: Scores, audio: bool) -> str:
    summary = escape(format_scores(scores.metrics))
    if scores.interval:
        summary += "; the WER's 95% interval is {:.1%} to {:.1%}".format(*scores.interval)
    groups = _text_table(tables.group_table(scores.by, scores.groups)) if scores.by else ""
    worst = f"<details><summary>Worst examples</summary>{worst_examples(scores.worst, audio)}"
    return f"<p>{summary}.</p>{groups}{worst}</details>"


def _comparison(comparison: Comparison, audio: bool) -> str:
    first, second = map(escape, comparison.names)
    rows = (
        (
            mark_errors(x.reference, x.first),
            mark_errors(x.reference, x.second),
            _example(x, audio),
        )
        for x in comparison.disagreements
    )
    return (
        f"<p>First: {first}<br>Second: {second}</p>"
        f"{_text_table(tables.difference_table(comparison))}<p>{escape(tables.verdict(comparison))}</p>"
        "<details><summary>Commonest confusions</summary>"
        f"{_text_table(tables.confusion_table(comparison))}</details>"
        f"<details><summary>Where they differ most</summary><p>{_LEGEND}.</p>"
        f"{html_table(('First', 'Second', 'Example'), rows)}</details>"
    )


def result_section(result: Result, model: str, audio: bool) -> str:
    """`model` is HTML already."""
    steps = ", ".join(f"{step:,}" for step in result.steps)
    remarks = filter(None, [result.task, steps and f"step {steps}", result.options])
    place = escape(" | ".join([f"on {result.data or 'validation data'}", *remarks]))
    if result.comparison:
        return f"<h2>Comparison {place}</h2>{_comparison(result.comparison, audio)}"
    return (
        f"<h2>Evaluation of {model} {place}</h2>{_scores(result.scores, audio)}"
        if result.scores
        else ""
    )
