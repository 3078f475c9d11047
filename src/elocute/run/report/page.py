"""The report's sections. All text from a run passes through `escape`."""

import datetime
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from elocute.data.cache.members import file_of
from elocute.io.outputs import Outputs
from elocute.run.inputs import model_files
from elocute.run.report.charts import Series, colour, line_chart
from elocute.run.report.examples import Shown, html_table, result_section, worst_examples
from elocute.run.report.results import Result, kept_results
from elocute.run.report.sharing import last_name, shareable
from elocute.runtime.credentials import each_string, redacted
from elocute.runtime.errors import ElocuteError
from elocute.scoring.comparison import Disagreement
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import Record, read_records
from elocute.task.evaluation import (
    MOST_CLASSES_SHOWN,
    Sample,
    commonest_mistakes,
    format_scores,
    is_rate,
)

_NOT_CHARTED = {"step", "epoch", "data_seconds", "compute_seconds", "skipped_steps"}


class _Run(NamedTuple):
    folder: RunFolder
    name: str
    colour: str
    settings: dict[str, Any]
    records: list[Record]
    evaluators: dict[str, list[Record]]

    @property
    def heading(self) -> str:
        return f'<span style="color:{self.colour}">&#9632;</span> {escape(self.name)}'


def _read(folder: RunFolder, name: str, index: int) -> _Run:
    config = each_string(redacted, folder.draft().values())
    evaluators = {f.stem: read_records(f) for f in sorted(folder.evaluations.glob("*.jsonl"))}
    return _Run(folder, name, colour(index), config, read_records(folder.metrics), evaluators)


def _overview(runs: list[_Run]) -> str:
    def row(run: _Run) -> list[str]:
        data, compute, skipped = (
            sum(record.get(key) or 0 for record in run.records)
            for key in ("data_seconds", "compute_seconds", "skipped_steps")
        )
        scored = (
            {key: x for key, x in record.items() if key.startswith("valid_") and x is not None}
            for record in reversed(run.records)
        )
        return [
            run.heading,
            f"{max((record['step'] for record in run.records), default=0):,}",
            escape(format_scores(next(filter(None, scored), {}))),
            str(datetime.timedelta(seconds=round(data + compute))),
            f"{data / (data + compute):.1%}" if compute else "",
            f"{skipped:,}",
        ]

    head = ("Run", "Steps", "Last validation", "Time in steps", "Waiting for data", "Skipped steps")
    return html_table(head, map(row, runs))


def _curves(runs: list[_Run]) -> str:
    charts: dict[str, list[Series]] = {}
    for run in runs:
        for job, records in [("", run.records), *run.evaluators.items()]:
            points: dict[str, list[tuple[float, float]]] = {}
            for record in records:
                for key, value in record.items():
                    if key not in _NOT_CHARTED and isinstance(value, int | float):
                        points.setdefault(key, []).append((record["step"], value))
            for key, curve in points.items():
                line = Series(f"{run.name} {job}".strip(), run.colour, curve, dashed=bool(job))
                charts.setdefault(key, []).append(line)
    order = sorted(charts, key=lambda key: not key.startswith("valid_"))
    figures = (line_chart(key, charts[key], is_rate(key)) for key in order)
    note = "<p>Dashed lines are evaluators'.</p>" if any(run.evaluators for run in runs) else ""
    return f'<h2>Curves, by step</h2>{note}<div class="charts">{"".join(figures)}</div>'


def _configs(runs: list[_Run]) -> str:
    def cell(run: _Run, key: str) -> str:
        return json.dumps(shareable(key, run.settings.get(key)), ensure_ascii=False)

    def table(keys: Iterable[str]) -> str:
        rows = ([key, *(cell(run, key) for run in runs)] for key in keys)
        return html_table(
            ["Key", *(run.heading for run in runs)], (map(escape, row) for row in rows)
        )

    keys = list(dict.fromkeys(key for run in runs for key in run.settings))
    differing = [k for k in keys if any(r.settings.get(k) != runs[0].settings.get(k) for r in runs)]
    differences = table(differing) if differing else "<p>The runs' settings are the same.</p>"
    return (
        f"<h2>Settings</h2>{differences if len(runs) > 1 else ''}"
        f"<details><summary>All settings</summary>{table(keys)}</details>"
    )


def _classes(run: _Run) -> str:
    last = run.folder.last_validation()
    classes = last.details.classes
    if not classes:
        return ""
    names = list(map(escape, classes))
    head = ["Class", "Precision", "Recall", "F1"]
    rows = [
        [name, *(f"{x:.3f}" for x in (scores.precision, scores.recall, scores.f1))]
        for name, scores in zip(names, classes.values(), strict=True)
    ]
    title = f"<h2>Classes of {run.heading} at step {last.step:,}</h2>"
    if not (last.details.confusion or last.details.mistakes):
        return title + html_table(head, rows)
    if len(classes) > MOST_CLASSES_SHOWN:
        name_of = dict(enumerate(names))
        mistakes = (
            (f"{count:,}", name_of.get(truth, ""), name_of.get(guess, ""))
            for count, truth, guess in last.details.mistakes
            or commonest_mistakes(last.details.confusion)
        )
        every = f"<details><summary>All classes</summary>{html_table(head, rows)}</details>"
        return title + html_table(("Times", "Class", "Taken for"), mistakes) + every
    for truth, (row, counts) in enumerate(zip(rows, last.details.confusion, strict=False)):
        row += [f"<b>{x}</b>" if guess == truth else str(x) for guess, x in enumerate(counts)]
    return title + html_table([*head, *(f"Taken for {name}" for name in names)], rows)


def _worst(run: _Run, shown: Shown) -> str:
    last = run.folder.last_validation()
    if not (shown.examples and last.samples):
        return ""
    title = f"<h2>Worst examples of {run.heading} at step {last.step:,}</h2>"
    return title + worst_examples(last.samples, shown.audio)


def _results(runs: list[_Run], shown: Shown) -> str:
    sections = (
        result_section(x, run.heading, shown) for run in runs for x in kept_results(run.folder)
    )
    return "".join(dict.fromkeys(sections))  # a comparison is kept in both of its runs


def _page(body: str) -> str:
    style = Path(__file__).with_name("style.css").read_text()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
        """style-src 'unsafe-inline'; media-src data:">"""
        f"<title>elocute report</title><style>{style}</style><h1>elocute report</h1>{body}</html>\n"
    )


def _names(folders: list[RunFolder]) -> list[str]:
    """Runs of one name are numbered."""
    names = [last_name(folder.path.resolve()) for folder in folders]
    return [f"{x} ({number})" if names.count(x) > 1 else x for number, x in enumerate(names, 1)]


def render(folders: list[RunFolder], shown: Shown) -> str:
    runs = list(map(_read, folders, _names(folders), range(len(folders))))
    return _page(
        f"{_overview(runs)}{_curves(runs)}{_configs(runs)}{_results(runs, shown)}"
        f"{''.join(_classes(run) + _worst(run, shown) for run in runs)}"
    )


def result_page(result: Result, model: str = "", *, audio: bool = False) -> str:
    return _page(result_section(result, escape(model), Shown(audio=audio)))


def _recordings(folders: list[RunFolder]) -> Iterator[Path]:
    """Those that the page may play."""
    for folder in folders:
        examples: list[Sample | Disagreement] = [*folder.last_validation().samples]
        for result in kept_results(folder):
            examples += result.scores.worst if result.scores else []
            examples += result.comparison.disagreements if result.comparison else []
        yield from (Path(file_of(x.audio.path)) for x in examples if x.audio)


def report(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    audio: bool = False,
    examples: bool = True,
    overwrite: bool = False,
) -> Path:
    """Writes one self-contained HTML page about a run, or several side by side; returns its path.

    Args:
        out: by default, `report.html` in the first run.
        audio: put the sound of the worst examples in the page.
        examples: if false, the page has only figures and settings, and no text of the data.
        overwrite: replace `out` even if elocute did not write it, or it has been changed.
    """
    folders = [RunFolder(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    if not folders:
        raise ValueError("give at least one run")
    if audio and not examples:
        raise ElocuteError("--audio plays the examples, so it does not go with --no-examples")
    page = render(folders, Shown(examples, audio))
    path = Path(out) if out else folders[0].path / "report.html"
    reads = itertools.chain(model_files(*(x.path for x in folders)), _recordings(folders))
    Outputs([path], reads, overwrite).write({path: page})
    return path
