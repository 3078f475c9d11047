"""Label Studio's exports: JSON, JSON-MIN, CSV and TSV. Only what people submitted is read.

Each region that has a text is an utterance. A text without a region is the whole recording's.
Prefer the full JSON: the other exports drop a text's times, so they pair texts with regions by
their order.

- Of a task's annotations, the one marked as ground truth is read, or else the latest. JSON-MIN and
  CSV give their last.
- A task with only predictions, drafts or cancelled annotations is left out, with a warning.
- Of several text areas, the one with a usual name is read, or the one that `data.columns.text`
  names.
- The labels `Noise`, `Music` and `Silence` leave a region out. A label such as `Speaker 1` is its
  speaker. A classifier learns the labels or the choices.
- Audio at `/data/upload/...` or `/data/local-files/...` is looked for under `data.root` and beside
  the export, with or without its folders and the prefix that uploading gave its name.
"""

import contextlib
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from elocute.data.corpus.problems import OddEntry, problem_of
from elocute.data.corpus.readers.base import CorpusPath, Reader
from elocute.data.corpus.readers.columns import Columns
from elocute.data.corpus.readers.entries import Entries, Locator, ReadOptions
from elocute.data.corpus.readers.transcripts.markup import is_speech
from elocute.data.example import Example, Problem
from elocute.data.formats.json_entries import Entry, read_json_entries
from elocute.data.formats.tables import column_name, read_table
from elocute.data.formats.values import is_null, is_true, number_in
from elocute.data.listing import is_recording
from elocute.io.text import read_blocks
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

Task = dict[str, Any]
_SAMPLE = '{"data": {"audio": "a.wav"}, "annotations": []}'
_FULL = re.compile(r'"(annotations|completions)"\s*:\s*\[\s*(\]|\{.*?"result")', re.DOTALL)
_TABLES = (".csv", ".tsv")
_MINIMAL = ("annotation_id", "lead_time")
_BOOKKEEPING = (*_MINIMAL, "id", "annotator", "created_at", "updated_at", "agreement")
_NOT_SPEECH = re.compile(r"(background )?noise|music|silence|(non|not|no)[ _-]?speech", re.I)
_SPEAKER = re.compile("speaker|spk", re.I)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_NOT_WHOLE = "this is not a whole task of Label Studio's; export it again"
_USUAL_FOLDERS = ("audio", "upload", "media/upload")


class _Answer(NamedTuple):
    """What one control of the labelling page was given, for a region or for the whole recording."""

    control: str
    kind: str  # text, labels or choices
    values: list[str]
    span: tuple[float, float, int] | None  # start, end and channel


def _answer(control: str, value: dict[str, Any]) -> _Answer | None:
    kind = next((key for key in ("text", "labels", "choices") if key in value), None)
    if kind is None:
        return None
    values = value[kind] if isinstance(value[kind], list) else [value[kind]]
    span = None
    if "start" in value:
        span = number_in(value["start"]), number_in(value["end"]), int(value.get("channel") or 0)
    return _Answer(column_name(control), kind, list(map(str, values)), span)


def _full_answers(task: Task) -> list[_Answer]:
    """Of the annotation that is marked as the truth, or else of the latest."""
    annotations = task.get("annotations") or task.get("completions") or []
    submitted = [x for x in annotations if x["result"] and not is_true(x.get("was_cancelled"))]
    if not submitted:
        return []
    *_, best = sorted(
        submitted, key=lambda x: (is_true(x.get("ground_truth")), str(x.get("updated_at") or ""))
    )
    answers = (_answer(x.get("from_name", ""), x.get("value", {})) for x in best["result"])
    return list(filter(None, answers))


def _is_of_speech(answer: _Answer) -> bool:
    return answer.kind == "text" or not any(map(_NOT_SPEECH.fullmatch, answer.values))


def _cell(value: Any) -> Any:
    """A table holds lists as JSON."""
    if isinstance(value, str) and value.startswith(('["', "[{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _minimal_answers(task: Task, columns: Columns) -> list[_Answer]:
    """These exports drop the times of a region's text, so only the order pairs the two."""
    cells = {key: _cell(x) for key, x in task.items() if key not in _BOOKKEEPING and not is_null(x)}
    lists = {key: x if isinstance(x, list) else [x] for key, x in cells.items()}
    named = columns.keys_in(tuple(lists))["text"]
    objects = [(key, x) for key, items in lists.items() for x in items if isinstance(x, dict)]
    answers = list(filter(None, (_answer(key, x) for key, x in objects)))
    if not named or all(isinstance(x, dict) for x in lists[named[0]]):
        return answers
    control, texts = named[0], lists[named[0]]
    regions = [x for x in answers if x.span and x.control != control]
    kind = "choices" if columns.options.wants_labels else "text"
    for chosen in (regions, list(filter(_is_of_speech, regions))):
        spans = list(dict.fromkeys(x.span for x in chosen)) or [None]
        if len(spans) == len(texts):
            bare = (
                (x, span) for x, span in zip(texts, spans, strict=True) if not isinstance(x, dict)
            )
            return answers + [_Answer(control, kind, [str(x)], span) for x, span in bare]
    raise OddEntry("its texts cannot be paired with its regions; export the project as JSON")


def _control_with_text(answers: list[_Answer], columns: Columns) -> str | None:
    wants_labels = columns.options.wants_labels
    controls = tuple(
        dict.fromkeys(x.control for x in answers if (x.kind != "text") == wants_labels)
    )
    if named := columns.keys_in(controls)["text"]:
        return named[0]
    if len(controls) > 1 and not columns.options.columns["text"]:
        raise ValueError(
            f"it has {' and '.join(controls)}; name the one to read, as data.columns.text=NAME"
        )
    return None if columns.options.columns["text"] else next(iter(controls), None)


def _entries(answers: list[_Answer], columns: Columns) -> Iterator[dict[str, Any]]:
    """One for each region that has a text, or for the whole recording."""
    control = _control_with_text(answers, columns)
    texts = [x for x in answers if x.control == control]
    # Every region is said to be on channel 0, unless the page showed the channels apart.
    has_channels = any(x.span and x.span[2] for x in answers)
    for answer in sorted(texts, key=lambda x: x.span or (0,)):
        tags = [x for x in answers if x.span == answer.span and x.kind != "text" and x != answer]
        text = " ".join(answer.values)
        entry: dict[str, Any] = {tag.control: ", ".join(tag.values) for tag in tags}
        speakers = [x for key, x in entry.items() if _SPEAKER.search(f"{key} {x}")]
        entry |= {"speaker": speakers[0]} if speakers else {}
        if answer.span:
            if answer.kind == "text" and not (all(map(_is_of_speech, tags)) and is_speech(text)):
                continue
            start, end, channel = answer.span
            entry |= {"start": start, "end": end, "channel": channel if has_channels else None}
        yield entry | {columns.names["text"][0]: text}


class _Uploads:
    """Finds a task's audio, which an export names by its address on Label Studio's server."""

    def __init__(self, export: Path, options: ReadOptions) -> None:
        folders = filter(None, (options.root, export.absolute().parent))
        others = [folder / name for folder in folders for name in _USUAL_FOLDERS]
        self._locate = Locator(export, options, others)
        self._addresses: dict[str, str] = {}  # by the file that each has led to

    def __call__(self, address: str) -> str:
        url = urlsplit(address)
        if url.path.startswith("/data/local-files"):
            path = parse_qs(url.query).get("d", [""])[0]
        elif url.path.startswith(("/data/upload/", "upload/")):
            path = unquote(url.path).removeprefix("/data/")
        else:
            return self._locate(address)
        steps = path.split("/")
        tails = ["/".join(steps[first:]) for first in range(len(steps))]
        for name in (*tails, _UPLOAD_PREFIX.sub("", steps[-1])):
            with contextlib.suppress(ValueError):
                file = self._locate(name)
                if self._addresses.setdefault(file, path) == path:  # two may have had one name
                    return file
        raise ValueError(
            f"there is no audio file for {address}; set data.root to Label Studio's media folder, "
            "or to a folder with the recordings"
        )


def _address(data: Task, task: Task, columns: Columns) -> str:
    for entry in (data, task):
        if columns.has(entry, "audio"):
            return columns.string(entry, "audio")
    addresses = [x for x in data.values() if isinstance(x, str) and is_recording(x)]
    return addresses[0] if len(addresses) == 1 else columns.string(data, "audio")


def _tasks(path: Path) -> list[Entry | Problem]:
    """A minimal export lists a task once for each annotation, of which the last is kept."""
    items: Iterator[Entry | Problem]
    if path.suffix.lower() in _TABLES:
        items = read_table(path, [["annotation_id"]], (), "export the project again")
    else:
        items = read_json_entries(path, _SAMPLE)
    tasks: dict[object, Entry | Problem] = {}
    for number, item in enumerate(items):
        task = {} if isinstance(item, Problem) else item[1]
        tasks[str(task["id"]) if task.keys() >= {"id", "annotation_id"} else number] = item
    return list(tasks.values())


def _task_examples(task: Task, origin: str, columns: Columns, uploads: _Uploads) -> list[Example]:
    is_full = isinstance(task.get("data"), dict)
    if is_full:
        data = task["data"]
        entries = list(_entries(_full_answers(task), columns))
    elif is_null(task.get("annotation_id")):
        return []
    else:
        data = {key: x for key, x in task.items() if key not in _BOOKKEEPING}
        entries = list(_entries(_minimal_answers(data, columns), columns))
    if not entries and columns.options.columns["text"] and is_full and columns.has(task, "text"):
        entries = [{columns.names["text"][0]: columns.string(task, "text")}]  # a dotted name
    if not entries:
        return []
    audio = uploads(_address(data, task, columns))
    replaced = columns.keys_in(tuple(data))
    rest = {key: x for key, x in data.items() if key not in replaced["text"] + replaced["audio"]}
    return [columns.example(rest | entry, origin, audio) for entry in entries]


class Submission(NamedTuple):
    """What a person has submitted for a task."""

    origin: str
    data: Task
    answers: dict[str, list[str]]  # by the name of their control


def _submitted(task: Task, controls: Collection[str]) -> dict[str, list[str]]:
    if isinstance(task.get("data"), dict):
        return {x.control: x.values for x in _full_answers(task) if x.control in controls}
    cells = {key: _cell(task[key]) for key in controls if not is_null(task.get(key))}
    return {key: list(map(str, x if isinstance(x, list) else [x])) for key, x in cells.items()}


def submissions_in(path: Path, controls: Collection[str]) -> list[Submission]:
    """Of the tasks that have an answer in one of those controls."""
    submissions = []
    for item in _tasks(path):
        if isinstance(item, Problem):
            raise ElocuteError(str(item))
        origin, task = item
        try:
            answers = _submitted(task, controls)
        except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
            raise ElocuteError(f"{origin}: {_NOT_WHOLE}") from None
        if answers:
            data = task["data"] if isinstance(task.get("data"), dict) else task
            submissions.append(Submission(origin, data, answers))
    return submissions


def _is_export(head: str) -> bool:
    if _FULL.search(head):
        return '"data"' in head or '"from_name"' in head
    names = set(map(column_name, re.split(r'[",;|\t\n]', head)))
    return names.issuperset(_MINIMAL)


class LabelStudioReader(Reader):
    """Each region with a text is an utterance; or else the task's whole recording is one."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        is_text = corpus.path.suffix.lower() in (".json", ".jsonl", *_TABLES)
        return is_text and not corpus.is_folder and _is_export(next(read_blocks(corpus.path), ""))

    def read(self, corpus: CorpusPath) -> Entries:
        path = corpus.path
        columns, uploads = Columns(path, corpus.options), _Uploads(path, corpus.options)
        tasks = _tasks(path)
        empty = []
        for item in tasks:
            if isinstance(item, Problem):
                yield item
                continue
            origin, task = item
            try:
                examples = _task_examples(task, origin, columns, uploads)
            except ValueError as error:
                yield problem_of(origin, error)
            except (KeyError, TypeError, AttributeError, OverflowError):
                yield Problem(origin, _NOT_WHOLE)
            else:
                yield from examples
                empty += [] if examples else [origin]
        if empty and len(empty) == len(tasks):
            raise ElocuteError(
                f"{path}: no task has a submitted transcript; if it is under a name of your own, "
                "set data.columns.text=NAME"
            )
        if empty:
            message = "%s: it has no submitted transcript; %s such task(s) are left out"
            log.warning(message, empty[0], f"{len(empty):,}")
