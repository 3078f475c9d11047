"""What a run has achieved, as its last lines, `info`, the report and the model card all tell it."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel

from elocute.data.languages import language_code
from elocute.run.report.sharing import distinct_names
from elocute.run.report.tables import Table
from elocute.run.resolve.task_configs import prefix_of
from elocute.runtime.messages import counted, printable
from elocute.scoring.evaluation import format_scores, is_of_a_part
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.metrics_log import Record
from elocute.task.origin import Origin

NOT_STATED = "not stated"
Kind = Literal["validation", "corpus", "language", "general"]
_PART = re.compile(r"valid_(?:(.+)/)?(?:(corpus|language)\.(.+)\.|(general)_)(\w+)")
_COUNT = "examples"
_MODEL_LABELLED = "model_labelled"


class PartScores(BaseModel):
    """Of the validation data, or of some of it."""

    kind: Kind
    name: str = ""  # of the corpus or the language
    task: str | None = None
    examples: int | None = None
    before: dict[str, float | None] = {}  # the source's
    after: dict[str, float | None] = {}
    model_labelled: float = 0.0  # the share of the references that the source wrote

    def title(self) -> str:
        titles = {
            "validation": "the validation data",
            "corpus": f"the corpus {self.name}",
            "language": f"the language {self.name}",
            "general": "the general data",
        }
        return titles[self.kind] + (f" of the task {self.task}" if self.task else "")

    def repeats(self, other: "PartScores") -> bool:
        """Whether this is a language whose utterances are just those of that corpus."""
        apart = {"kind", "name"}
        is_pair = (self.kind, other.kind) == ("language", "corpus")
        return is_pair and self.model_dump(exclude=apart) == other.model_dump(exclude=apart)

    def texts(self) -> tuple[str, str]:
        """Before and after. Against its own transcripts, the source has no error rate."""
        before, after = _as_text(self.before), _as_text(self.after)
        if self.model_labelled < 1:
            return before, after
        units = {"wer": "words", "cer": "characters"}
        shares = (f"{x:.1%} of {units[key]}" for key, x in self.after.items() if x is not None)
        return "", f"differs from the source in {' and '.join(shares)}" if self.after else ""


class Outcome(BaseModel):
    step: int | None = None  # whose weights were scored
    scores: list[PartScores] = []
    blend: float | None = None
    languages: list[str] = []
    source_license: str | None = None  # None if there is no source
    notes: list[str] = []

    def _titled_scores(self) -> Iterator[tuple[str, PartScores]]:
        """A language that repeats a corpus shares its title."""
        for part in self.scores:
            if not any(map(part.repeats, self.scores)):
                repeats = [x.title() for x in self.scores if x.repeats(part)]
                yield " and ".join([part.title(), *repeats]), part

    def table(self) -> Table | None:
        if not self.scores:
            return None
        table = [["Data", "Examples", "Before", "After"]]
        for whole_title, part in self._titled_scores():
            title = whole_title.removeprefix("the ")
            count = f"{part.examples:,}" if part.examples else ""
            table.append([title[0].upper() + title[1:], count, *part.texts()])
        return table

    def facts(self) -> Iterator[tuple[str, str]]:
        if self.languages:
            yield "Languages", ", ".join(self.languages)
        if self.source_license:
            yield "The source's licence", self.source_license

    def lines(self) -> list[str]:
        """For a terminal."""
        lines = []
        for title, part in self._titled_scores():
            count = f", {counted(part.examples, 'examples')}" if part.examples else ""
            lines.append(f"On {title}{count}:")
            texts = zip(("before", "after"), part.texts(), strict=True)
            lines += [f"  {when:<6}  {text}" for when, text in texts if text]
        lines += [*self.notes, *(f"{name}: {value}" for name, value in self.facts())]
        return list(map(printable, lines))


def _as_text(scores: Mapping[str, float | None]) -> str:
    return format_scores({key: math.nan if x is None else x for key, x in scores.items()})


def _setting(settings: Mapping[str, Any], task: str | None, key: str) -> Any:
    """A task has the top level's unless it has its own."""
    return settings.get(prefix_of(task) + key, settings.get(key))


def _whole(baseline: Record, record: Record, task: str | None) -> PartScores:
    prefix = f"valid_{task}/" if task else "valid_"

    def of_whole(scores: Record) -> Record:
        own = (key for key in scores if key.startswith(prefix) and not is_of_a_part(key))
        return {key.removeprefix(prefix): scores[key] for key in own}

    before, after = of_whole(baseline), of_whole(record)
    examples = before.pop(_COUNT, None)
    if before:  # two models' losses cannot be compared
        after = {key: x for key, x in after.items() if key in before or key == "language_accuracy"}
    return PartScores(kind="validation", examples=examples, before=before, after=after)


def _parts(baseline: Record, record: Record, settings: Mapping[str, Any]) -> list[PartScores]:
    found: dict[tuple[str | None, str, str], dict[str, Any]] = {}
    for when, scores in (("before", baseline), ("after", record)):
        for key, value in scores.items():
            if not (match := _PART.fullmatch(key)):
                continue
            task, kind, name, general, score = match.groups()
            fields = found.setdefault((task, kind or general, name or ""), {})
            if score in (_COUNT, _MODEL_LABELLED):
                fields[score] = value
            elif score in ("wer", "cer") or kind:
                fields.setdefault(when, {})[score] = value
    parts = []
    for (task, kind, name), fields in found.items():
        if kind == "corpus":
            paths = _setting(settings, task, "data.valid") or _setting(settings, task, "data.train")
            names = dict(enumerate(distinct_names(dict.fromkeys(paths or ())), 1))
            name = names.get(int(name), name)
        parts.append(PartScores.model_validate({"task": task, "kind": kind, "name": name} | fields))
    return sorted(parts, key=lambda part: part.kind == "general")


def _notes(outcome: Outcome, tunes_a_recognizer: bool, has_general_data: bool) -> Iterator[str]:
    if outcome.blend is not None:
        yield f"The weights are {outcome.blend:.0%} of the way from the source to the trained ones."
    general = [part for part in outcome.scores if part.kind == "general"]
    for part in general:
        if 0 < part.model_labelled < 1:
            yield (
                f"Of {part.title()}, {part.model_labelled:.0%} is model-labelled by the source, "
                "which the scores thus favour."
            )
        elif part.model_labelled:
            yield f"The source wrote the references of {part.title()}, so they are model-labelled."
    if tunes_a_recognizer and not any(part.after for part in general):
        finding = "How well the model does on general speech was not measured"
        cure = "data.general=PATH names recordings that it must stay good at, and scores it on them"
        yield f"{finding}." if has_general_data else f"{finding}; {cure}."


def _languages(job: Mapping[str, Any], settings: Mapping[str, Any], task: str | None) -> list[str]:
    """Those of the training data or, if it names none, those that the config states."""
    of_data = job.get("languages") or _setting(settings, task, "data.languages")
    stated = of_data or [_setting(settings, task, "model.head.language")]
    return sorted(set(filter(None, map(language_code, stated))))


def read_outcome(folder: RunFolder, step: int | None = None, task: str | None = None) -> Outcome:
    """Of the weights at `step`, or at the last validation; of one `task`, or of all.

    A run with no source has scores here only if its data has several parts.
    """
    job = folder.last_job()
    settings = folder.draft().values()
    baseline = folder.baseline() or {}
    records = (x for x in reversed(folder.scores(TRAINER_JOB)) if step in (None, x["step"]))
    record = next(records, {})
    parts = [part for part in _parts(baseline, record, settings) if task in (None, part.task)]
    whole = _whole(baseline, record, task)
    has_source = bool(_setting(settings, task, "model.init"))
    is_derived = has_source or "source_license" in job
    outcome = Outcome(
        step=record.get("step"),
        scores=[whole, *parts] if whole.before or parts else [],
        blend=record.get(f"valid_{task}/blend", record.get("valid_blend")),
        languages=_languages(job, settings, task),
        source_license=job.get("source_license") or (NOT_STATED if is_derived else None),
    )
    tunes_a_recognizer = has_source and _setting(settings, task, "task") == "asr"
    has_general_data = bool(_setting(settings, task, "data.general"))
    outcome.notes = list(_notes(outcome, tunes_a_recognizer, has_general_data))
    return outcome


def outcome_of(origin: Origin) -> Outcome:
    """Of a loaded model. The mean of several checkpoints was never validated."""
    folder = RunFolder(origin.run)
    if not folder.exists():
        return Outcome(source_license=origin.license or NOT_STATED)
    return read_outcome(folder, origin.steps[0] if len(origin.steps) == 1 else -1, origin.task)
